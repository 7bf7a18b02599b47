//! Launches the kernels that move rows by a list.

use super::Indices;
use crate::cuda::{Launch, pack_len};
use crate::{Array, Result, shape};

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
