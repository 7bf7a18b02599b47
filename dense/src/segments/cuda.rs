//! Launches the kernels over segments.

use super::{Segments, Softmax, Split, row_width};
use crate::cuda::{BLOCK, Launch, pack_len};
use crate::index::spans;
use crate::{Array, DType, Fold, Indices, Result, shape};

const SOURCE: &str = include_str!("segments.cu");

/// Rows that one thread of a scan sums. More take fewer levels; fewer keep more threads busy.
const SCAN_CHUNK: usize = 32;

/// From this length on, a whole block scans a row, and so reads neighbours together.
const LONG_SCAN: usize = 128;

/// A fold whose threads read packs: across the columns, or along the segments of a single column.
pub(crate) struct PackedFold {
    pub(crate) split: Split,
    /// The elements in a pack.
    pub(crate) len: usize,
    is_within: bool,
}

impl PackedFold {
    /// The fold of `entries` rows of `width` in packs that suit all `arrays`.
    pub(crate) fn new(
        segments: &Segments,
        entries: usize,
        width: usize,
        arrays: &[&Array],
    ) -> Result<Self> {
        let device = arrays[0].device();
        let (&Segments::Even { count, len: size }, 1) = (segments, width) else {
            let len = pack_len(width, arrays);
            let split = Split::new(segments, entries, width / len, device)?;
            return Ok(Self { split, len, is_within: false });
        };
        let len = pack_len(size, arrays);
        let split =
            Split::new(&Segments::Even { count, len: size / len }, entries / len, 1, device)?;
        Ok(Self { split, len, is_within: true })
    }

    /// Adds the template arguments of `fold_packs`.
    pub(crate) fn constants<'a>(&self, launch: Launch<'a>, fold: Fold) -> Launch<'a> {
        launch.constant(fold as usize).constant(self.len).constant(self.is_within)
    }
}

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
    assert!(members.is_none() || matches!(segments, Segments::Ragged(_)));
    let packed = PackedFold::new(segments, entries, row_width(&x), &[&x, &out])?;
    let launch = packed.constants(Launch::new(SOURCE, "fold"), fold);
    // SAFETY: entries and members are rows of `x`, and `out` has a row for each segment.
    unsafe { packed.split.reduce(launch.output(&mut out).input(&x).optional(members.as_ref())) }?;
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
    if width == 1 && len >= LONG_SCAN {
        let [span, spans] = spans(len);
        let scan = |all: bool, out: &mut Array, parts: Option<&Array>| {
            let launch = Launch::new(SOURCE, "scan_spans").constant(all).dtype(total);
            let launch = launch.output(out).input(&x).optional(parts);
            // SAFETY: a block has its own span of `x`, and of `out` or its own element there.
            unsafe { launch.int(len).int(span).int(reverse.into()).run(outer * spans * BLOCK) }
        };
        let mut parts =
            (spans > 1).then(|| Array::empty(&[outer, spans], total, x.device())).transpose()?;
        parts.as_mut().map(|parts| scan(false, parts, None)).transpose()?;
        return scan(true, &mut out, parts.as_ref()).map(|()| out);
    }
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
