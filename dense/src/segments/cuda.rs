//! Launches the kernels over segments.

use super::{Fold, Segments, Softmax, row_width};
use crate::cuda::{Launch, Split, pack_len};
use crate::{Array, DType, Indices, Result, shape};

const SOURCE: &str = include_str!("segments.cu");

/// Rows that one thread of a scan sums. More take fewer levels; fewer keep more threads busy.
const SCAN_CHUNK: usize = 32;

pub(super) fn fold(
    segments: &Segments,
    x: &Array,
    members: Option<&Indices>,
    fold: Fold,
) -> Result<Array> {
    let (device, shape) = (x.device(), shape::resized(x.shape(), 0, segments.count()));
    let (x, mut out) = (x.contiguous()?, Array::empty(&shape, x.dtype().widened(), device)?);
    let entries = members.map_or(x.shape()[0], Indices::len);
    let members = members.map(|members| members.on(device)).transpose()?;
    let pack = pack_len(row_width(&x), &[&x, &out]);
    let split = Split::new(segments, entries, row_width(&x) / pack, device)?;
    let launch = Launch::new(SOURCE, "fold").constant(fold as usize).constant(pack);
    // SAFETY: entries and members are rows of `x`, and `out` has a row for each segment.
    unsafe { split.reduce(launch.output(&mut out).input(&x).optional(members.as_ref())) }?;
    Ok(out)
}

pub(super) fn find_extremes(segments: &Segments, x: &Array, fold: Fold) -> Result<Array> {
    let shape = shape::resized(x.shape(), 0, segments.count());
    let (x, mut out) = (x.contiguous()?, Array::empty(&shape, DType::I64, x.device())?);
    let split = Split::new(segments, x.shape()[0], row_width(&x), x.device())?;
    let launch = Launch::new(SOURCE, "find_extremes").output(&mut out).input(&x);
    // SAFETY: entries are rows of `x`, and `out` has a row for each segment.
    unsafe { split.reduce(launch.int((fold == Fold::Max).into())) }?;
    Ok(out)
}

/// The softmax of one input, or its gradient from two.
pub(super) fn softmax(segments: &Segments, inputs: &[&Array], kind: Softmax) -> Result<Array> {
    let first = inputs[0];
    let mut out = Array::empty(first.shape(), first.dtype(), first.device())?;
    let inputs: Vec<_> = inputs.iter().map(|x| x.packed(first.dtype())).collect::<Result<_>>()?;
    let split = Split::new(segments, first.shape()[0], row_width(first), first.device())?;
    let function = if inputs.len() == 1 { "softmax" } else { "softmax_gradient" };
    let launch = Launch::new(SOURCE, function).constant(kind == Softmax::Log).output(&mut out);
    // SAFETY: all arrays have a row for each entry.
    unsafe { split.spread(inputs.iter().fold(launch, |launch, x| launch.input(x))) }?;
    Ok(out)
}

/// Sums chunks of rows, takes the running sum of those totals, and continues each chunk from it.
pub(super) fn cumsum(x: &Array, dim: usize, reverse: bool) -> Result<Array> {
    let (x, mut out) = (x.contiguous()?, Array::empty(x.shape(), x.dtype().widened(), x.device())?);
    let [outer, len, width] = shape::around(x.shape(), dim);
    let (chunks, total) =
        (len.div_ceil(SCAN_CHUNK), if x.dtype().is_float() { DType::F64 } else { DType::I64 });
    let scan = |all: bool, out: &mut Array, carried: Option<&Array>| {
        let launch = Launch::new(SOURCE, "scan").constant(all).dtype(total);
        let launch = launch.output(out).input(&x).optional(carried);
        let launch = launch.int(outer).int(len).int(width).int(SCAN_CHUNK).int(reverse.into());
        // SAFETY: a thread has its own chunk of `x`, and of `out` or its own element there.
        unsafe { launch.run(outer * chunks * width) }
    };
    let mut carried = None;
    if chunks > 1 {
        let mut totals = Array::empty(&[outer, chunks, width], total, x.device())?;
        scan(false, &mut totals, None)?;
        carried = Some(cumsum(&totals, 1, false)?);
    }
    scan(true, &mut out, carried.as_ref())?;
    Ok(out)
}

/// The bounds of a segment for each number below `count` in the sorted `keys`.
pub(super) fn count_sorted(keys: &Array, count: usize) -> Result<Array> {
    Indices::check_len(count.saturating_add(1))?;
    let mut bounds = Array::empty(&[count + 1], DType::I32, keys.device())?;
    let launch = Launch::new(SOURCE, "count_sorted").output(&mut bounds).int(count);
    // SAFETY: a thread writes its own bound.
    unsafe { launch.input(keys).int(keys.numel()).run(count + 1) }?;
    Ok(bounds)
}
