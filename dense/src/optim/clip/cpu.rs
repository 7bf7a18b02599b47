//! A joint norm, and scaling by it, in tasks that cover all arrays.

use std::ops::Range;

use super::NORM_EPS;
use crate::pointwise::formulas;
use crate::simd::{opaque, vectorized};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Real, Result, with_real};

/// Squares of `f64` that overflow or vanish are added up in this unit or its inverse, as in `clip.cu`.
const LARGE_UNIT: f64 = 4.149515568880993e180;

pub(super) fn joint_norm(arrays: &[Array]) -> Result<Array> {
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
    Array::full(&[], norm.abs().into(), DType::F64, Device::Cpu)
}

pub(super) fn clip_to_norm(mut arrays: Vec<&mut Array>, norm: &Array, max_norm: f64) -> Result<()> {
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
            DType::F16 | DType::BF16 | DType::Bool | DType::U8 | DType::I32 | DType::I64 => {
                x.update(&formulas::MUL, &[factor.into()])?
            }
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
