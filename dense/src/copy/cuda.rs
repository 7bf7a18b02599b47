//! Launches the kernels that copy.

use crate::array::walk;
use crate::cuda::{BLOCK, Launch, Packs, WARP, reads_packs};
use crate::{Array, Dims, Result, shape};

const SOURCE: &str = include_str!("copy.cu");

/// A matrix with a shorter side would leave most of a square's threads idle.
const MIN_SIDE: usize = 8;

/// Copies `source` into the box of its shape that begins at the element `start` of `out`.
pub(super) fn write_at(out: &mut Array, start: usize, source: &Array) -> Result<()> {
    if let Some(down) = transposed_run(&source.runs()).filter(|_| source.numel() == out.numel()) {
        return write_transposed(out, source, down);
    }
    let places = walk::runs(source.shape(), &shape::row_major_strides(out.shape()));
    let packs = Packs::of(source.shape(), [source].into_iter());
    let packs = packs.provided(|len| reads_packs(out.offset() + start, &places, len));
    let launch = Launch::new(SOURCE, "write_rows").output(out).int(start).runs(&places);
    // SAFETY: each source element has its own place within the box.
    unsafe { launch.broadcast(source, source.shape()).packs(packs).run(packs.threads()) }
}

/// The run that is contiguous in memory, if it and another, last run make matrices worth turning.
pub(super) fn transposed_run(runs: &[(usize, usize)]) -> Option<usize> {
    let (&(width, stride), outer) = runs.split_last()?;
    let down = outer.iter().position(|&(height, stride)| stride == 1 && height >= MIN_SIDE);
    down.filter(|_| width >= MIN_SIDE && stride > 1)
}

fn write_transposed(out: &mut Array, source: &Array, down: usize) -> Result<()> {
    let (sizes, strides): (Dims, Dims) = source.runs().into_iter().unzip();
    let (last, out_strides) = (sizes.len() - 1, shape::row_major_strides(&sizes));
    let batch = shape::others(sizes.len(), &[down, last]);
    let [out_batch, source_batch] = [&out_strides, &strides]
        .map(|strides| walk::runs(&shape::pick(&sizes, &batch), &shape::pick(strides, &batch)));
    let squares = walk::count(&out_batch) * sizes[down].div_ceil(WARP) * sizes[last].div_ceil(WARP);
    let launch = Launch::new(SOURCE, "write_transposed");
    let launch = launch.output(out).runs(&out_batch).int(out_strides[down]);
    let launch = launch.strided(source).runs(&source_batch).int(strides[last]);
    // SAFETY: the squares cover each element once, and the kernel stops at the matrices' edges.
    unsafe { launch.int(sizes[down]).int(sizes[last]).run(squares * BLOCK) }
}
