//! Launches the kernels that check an index and move rows by it.

use super::{Extent, Indices};
use crate::cuda::{Launch, fault, pack_len};
use crate::{Array, Result, ensure, shape};

const SOURCE: &str = include_str!("index.cu");

/// Fills `out` with the slices of the contiguous `x` along `dim` that `list` names.
pub(super) fn gather(x: &Array, dim: usize, list: &Indices, out: &mut Array) -> Result<()> {
    let ([_, rows, width], list) = (shape::around(x.shape(), dim), list.on(x.device())?);
    let pack = pack_len(width, &[x, out]);
    let packs = out.numel() / pack;
    let launch =
        Launch::new(SOURCE, "gather_rows").constant(pack).output(out).input(x).input(&list);
    // SAFETY: the list names rows of `x`, and a thread writes its own pack.
    unsafe { launch.int(list.numel()).int(rows).int(width / pack).int(packs).run(packs) }
}

/// Writes the rows of the contiguous `x` to the rows of `out` that `list` names.
pub(super) fn scatter(x: &Array, list: &Indices, out: &mut Array) -> Result<()> {
    let (width, list) = (x.numel() / list.len(), list.on(x.device())?);
    let pack = pack_len(width, &[x, out]);
    let packs = x.numel() / pack;
    let launch =
        Launch::new(SOURCE, "scatter_rows").constant(pack).output(out).input(x).input(&list);
    // SAFETY: the list names rows of `out`, none of them twice.
    unsafe { launch.int(width / pack).int(packs).run(packs) }
}

/// For each element of a user's `index`, a position below `bound`: its offset in `starts`, plus
/// `step` times its value, which should be below `size`. If it isn't, the next read fails.
/// The value `ignored` gives "no position".
pub(super) fn checked_sources(
    index: &Array,
    size: usize,
    starts: &[(usize, usize)],
    step: usize,
    bound: usize,
    ignored: Option<i64>,
) -> Result<Indices> {
    let (len, device) = (index.numel(), index.device());
    // There would be no valid position to go on with.
    ensure!(size > 0 || len == 0, Index, "every index is out of range for size 0");
    let mut sources = Array::empty(&[len], Indices::dtype_for(bound), device)?;
    let launch = Launch::new(SOURCE, "check_index").output(&mut sources);
    let launch = launch.broadcast(index, index.shape()).runs(starts).int(step).int(size).int(len);
    let launch = launch.int(ignored.is_some().into()).bits(ignored.unwrap_or(0) as u64);
    // SAFETY: a thread writes its own source, and a valid one whatever the index holds.
    unsafe {
        fault::run_checking(launch, device, len)?;
        Ok(Indices::adopt(sources, Extent::new(bound, ignored.is_some())))
    }
}
