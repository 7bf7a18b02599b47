//! Launches the kernels that take a joint norm and scale by it.

use super::NORM_EPS;
use crate::cuda::{BLOCK, Launch};
use crate::{Array, DType, Device, Result};

const SOURCE: &str = include_str!("clip.cu");

/// The arrays of one launch, whose parameters must fit in 4 KB.
const BATCH: usize = 128;

/// The elements of a block on a GPU, as in `clip.cu`.
const CHUNK: usize = 16 * BLOCK;

pub(super) fn joint_norm(arrays: &[Array], device: Device) -> Result<Array> {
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

pub(super) fn clip_to_norm(mut arrays: Vec<&mut Array>, norm: &Array, max_norm: f64) -> Result<()> {
    arrays.iter_mut().try_for_each(|x| x.make_writable())?;
    arrays.sort_by_key(|x| x.dtype() as usize);
    let mut batches =
        arrays.chunk_by_mut(|a, b| a.dtype() == b.dtype()).flat_map(|run| run.chunks_mut(BATCH));
    batches.try_for_each(|batch| scale(batch, norm, max_norm))
}

fn scale(batch: &mut [&mut Array], norm: &Array, max_norm: f64) -> Result<()> {
    let mut launch = Launch::new(SOURCE, "clip").input(norm).real(max_norm).real(NORM_EPS);
    let blocks: usize = batch.iter().map(|x| x.numel().div_ceil(CHUNK)).sum();
    for x in batch {
        let len = x.numel();
        launch = launch.group("Span", |fields| fields.output(x).int(len));
    }
    // SAFETY: a block has one chunk to itself.
    unsafe { launch.run(blocks * BLOCK) }
}
