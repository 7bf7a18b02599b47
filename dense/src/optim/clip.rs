//! The norm of many arrays as one vector, and scaling them all, each in one pass.

use std::ops::Range;

use crate::cuda::{BLOCK, Launch};
use crate::pointwise::formulas;
use crate::simd::{opaque, vectorized};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Real, Result, with_real};

const SOURCE: &str = include_str!("clip.cu");

/// Keeps the factor finite when all arrays are zero. PyTorch adds the same.
const NORM_EPS: f64 = 1e-6;

/// Squares of `f64` that overflow or vanish are added up in this unit or its inverse, as in `clip.cu`.
const LARGE_UNIT: f64 = 4.149515568880993e180;

/// The arrays of one launch, whose parameters must fit in 4 KB.
const BATCH: usize = 128;

/// The elements of a block on a GPU, as in `clip.cu`.
const CHUNK: usize = 16 * BLOCK;

/// The Euclidean norm of all elements of the floating-point `arrays` on `device`, as an `F64` scalar.
pub fn joint_norm(arrays: &[Array], device: Device) -> Result<Array> {
    if device != Device::Cpu {
        return norm_on_gpu(arrays, device);
    }
    let arrays =
        arrays.iter().map(|x| x.packed(x.dtype().widened())).collect::<Result<Vec<_>>>()?;
    let pieces = pieces(arrays.iter().map(|x| x.numel()));
    let squares = |unit: f64| -> f64 {
        let sums = threads::map_ranges(pieces.len(), 1, |piece| {
            let (nth, range) = pieces[piece.start].clone();
            with_real!(arrays[nth].dtype(), T => sum_of_squares(&arrays[nth].as_slice::<T>()[range], unit))
        });
        sums.into_iter().sum()
    };
    let norm = match squares(1.) {
        f64::INFINITY => squares(1. / LARGE_UNIT).sqrt() * LARGE_UNIT,
        ..1e-200 => squares(LARGE_UNIT).sqrt() / LARGE_UNIT,
        sum => sum.sqrt(),
    };
    Array::full(&[], norm.abs().into(), DType::F64, device)
}

/// Scales the `arrays` so that their `norm`, an `F64` scalar on their device, is at most `max_norm`.
/// If it fails for lack of memory, no number has changed.
pub fn clip_to_norm(mut arrays: Vec<&mut Array>, norm: &Array, max_norm: f64) -> Result<()> {
    if norm.device() != Device::Cpu {
        arrays.iter_mut().try_for_each(|x| x.make_writable())?;
        arrays.sort_by_key(|x| x.dtype() as usize);
        let mut batches = arrays
            .chunk_by_mut(|a, b| a.dtype() == b.dtype())
            .flat_map(|run| run.chunks_mut(BATCH));
        return batches.try_for_each(|batch| scale_on_gpu(batch, norm, max_norm));
    }
    let factor = max_norm / (norm.as_slice::<f64>()[0] + NORM_EPS);
    if factor >= 1. {
        return Ok(());
    }
    arrays.iter_mut().try_for_each(|x| x.make_writable())?;
    let (mut singles, mut doubles) = (Vec::new(), Vec::new());
    for x in arrays {
        match x.dtype() {
            DType::F32 => singles.push(x.as_mut_slice::<f32>()),
            DType::F64 => doubles.push(x.as_mut_slice::<f64>()),
            _ => x.update(&formulas::MUL, &[factor.into()])?,
        }
    }
    scale(singles, factor as f32);
    scale(doubles, factor);
    Ok(())
}

/// A task for each piece of arrays of these lengths: the array's number and its elements.
fn pieces(lengths: impl Iterator<Item = usize>) -> Vec<(usize, Range<usize>)> {
    let cut = |(nth, len): (usize, usize)| {
        (0..len).step_by(GRAIN).map(move |start| (nth, start..len.min(start + GRAIN)))
    };
    lengths.enumerate().flat_map(cut).collect()
}

fn sum_of_squares<T: Real + Into<f64>>(x: &[T], unit: f64) -> f64 {
    let square = move |x: T| (Into::<f64>::into(x) * unit).powi(2);
    let (chunks, rest) = x.as_chunks::<16>();
    let lanes = vectorized(
        #[inline(always)]
        move || {
            let (mut lanes, mut next) = ([0.; 16], 0);
            while let Some(chunk) = chunks.get(next) {
                for lane in 0..16 {
                    lanes[lane] += square(chunk[lane]);
                }
                next = opaque(next + 1);
            }
            lanes
        },
    );
    lanes.into_iter().chain(rest.iter().map(|&x| square(x))).sum()
}

fn scale<T: Real>(arrays: Vec<&mut [T]>, factor: T) {
    let pieces = pieces(arrays.iter().map(|x| x.len()));
    let arrays: Vec<_> = arrays.into_iter().map(Disjoint::new).collect();
    threads::for_each(pieces.len(), |piece| {
        let (nth, range) = pieces[piece].clone();
        // SAFETY: pieces don't overlap.
        let x = unsafe { arrays[nth].part(range) };
        vectorized(
            #[inline(always)]
            move || x.iter_mut().for_each(|x| *x = *x * factor),
        );
    });
}

fn norm_on_gpu(arrays: &[Array], device: Device) -> Result<Array> {
    let mut arrays = arrays.iter().map(Array::contiguous).collect::<Result<Vec<_>>>()?;
    arrays.sort_by_key(|x| x.dtype() as usize);
    let blocks = |arrays: &[Array]| arrays.iter().map(|x| x.numel().div_ceil(CHUNK)).sum::<usize>();
    let (mut partial, mut first) = (Array::empty(&[blocks(&arrays), 3], DType::F64, device)?, 0);
    for batch in arrays.chunk_by(|a, b| a.dtype() == b.dtype()).flat_map(|run| run.chunks(BATCH)) {
        let launch = Launch::new(SOURCE, "sum_squares").output(&mut partial).int(first);
        let launch = batch
            .iter()
            .fold(launch, |launch, x| launch.group("Span", |it| it.input(x).int(x.numel())));
        // SAFETY: a block reads one chunk, and writes its own row.
        unsafe { launch.run(blocks(batch) * BLOCK) }?;
        first += blocks(batch);
    }
    let mut norm = Array::empty(&[], DType::F64, device)?;
    // SAFETY: the one block reads the rows that were written.
    unsafe {
        Launch::new(SOURCE, "root_of_sums").output(&mut norm).input(&partial).int(first).run(BLOCK)
    }?;
    Ok(norm)
}

fn scale_on_gpu(batch: &mut [&mut Array], norm: &Array, max_norm: f64) -> Result<()> {
    let mut launch = Launch::new(SOURCE, "clip").input(norm).real(max_norm).real(NORM_EPS);
    let blocks: usize = batch.iter().map(|x| x.numel().div_ceil(CHUNK)).sum();
    for x in batch {
        let len = x.numel();
        launch = launch.group("Span", |fields| fields.output(x).int(len));
    }
    // SAFETY: a block has one chunk to itself.
    unsafe { launch.run(blocks * BLOCK) }
}
