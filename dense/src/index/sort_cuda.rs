//! A stable radix sort on a GPU, and what rests on it. Nothing here waits for the GPU.

use super::Extent;
use super::Indices;
use super::radix::bits_below;
use crate::cuda::{Launch, WARP};
use crate::pointwise::{self, formulas};
use crate::{Array, DType, Device, Groups, Offsets, Result, Scalar};

const SOURCE: &str = include_str!("sort.cu");

/// The bits of one pass, and the keys that one warp takes, as in `sort.cu`.
const DIGIT_BITS: u32 = 8;
const TILE: usize = 1024;

/// Up to this length, comparing all pairs of a row in one launch beats a radix sort's many.
const SHORT_ROW: usize = 256;

/// Sorts the vector `keys` by its low `bits`, and `order` along with it, which counts up if absent.
fn sort(mut keys: Array, bits: u32, mut order: Option<Indices>) -> Result<(Array, Indices)> {
    let (len, device) = (keys.numel(), keys.device());
    let tiles = len.div_ceil(TILE);
    let mut shift = 0;
    loop {
        let mut counts = Array::empty(&[tiles << DIGIT_BITS], DType::I32, device)?;
        let launch = Launch::new(SOURCE, "count_digits").output(&mut counts).input(&keys);
        // SAFETY: a warp writes its own tile's counts.
        unsafe { launch.int(len).int(shift as usize).run(tiles * WARP) }?;

        let (ends, old_order) = (counts.cumsum(0, false)?, order.map(|order| order.on(device)));
        let old_order = old_order.transpose()?;
        let mut sorted = Array::empty(&[len], keys.dtype(), device)?;
        let mut positions = Array::empty(&[len], DType::I32, device)?;
        let launch =
            Launch::new(SOURCE, "move_by_digit").output(&mut sorted).output(&mut positions);
        let launch = launch.input(&keys).optional(old_order.as_ref()).input(&ends);
        // SAFETY: the counts give each key a place of its own, so the order stays a permutation.
        let positions = unsafe {
            launch.int(len).int(shift as usize).run(tiles * WARP)?;
            Indices::adopt(positions, Extent::Below(len)).known_distinct()
        };
        shift += DIGIT_BITS;
        if shift >= bits {
            return Ok((sorted, positions));
        }
        (keys, order) = (sorted, Some(positions));
    }
}

/// The order that sorts entries by `keys`, of which the first counts most, copied to the host.
pub(super) fn order_by(keys: &[(&Indices, usize)], device: Device) -> Result<Option<Indices>> {
    let mut order: Option<Indices> = None;
    for &(list, bound) in keys.iter().rev() {
        let list = list.on(device)?;
        let list = order.as_ref().map_or(Ok(list.clone()), |order| order.gather_rows(&list))?;
        order = Some(sort(list, bits_below(bound), order)?.1);
    }
    order.map(|order| order.to_host()).transpose()
}

/// The targets of each source. Those without one come after the last group.
pub(super) fn group(sources: &Indices, bound: usize) -> Result<Groups> {
    // "No position" has all bits set, so with room for one more number it sorts last.
    let (sorted, order) = sort(sources.on(sources.home())?, bits_below(bound + 1), None)?;
    Ok(Groups { offsets: Offsets::counting_sorted(&sorted, bound)?, members: Some(order) })
}

/// [`Array::top_positions`], for a result that is not empty.
pub(super) fn top_positions(x: &Array, mut out: Array, descending: bool) -> Result<Array> {
    let (x, device, last) = (x.contiguous()?, x.device(), x.rank() - 1);
    let (total, len, k) = (x.numel(), x.shape()[last], out.shape()[last]);
    if len <= SHORT_ROW {
        let launch = Launch::new(SOURCE, "rank_by_counting").output(&mut out).input(&x);
        // SAFETY: the ranks within a row differ, and only those below `k` are written.
        unsafe { launch.int(total).int(len).int(k).int(descending.into()).run(total) }?;
        return Ok(out);
    }

    Indices::check_len(total)?;
    let dtype = if x.dtype().widened() == DType::F32 { DType::I32 } else { DType::I64 };
    let mut keys = Array::empty(&[total], dtype, device)?;
    let launch = Launch::new(SOURCE, "rank_keys").output(&mut keys).input(&x);
    // SAFETY: a thread writes its own key.
    unsafe { launch.int(total).int(descending.into()).run(total) }?;
    let mut order = sort(keys, 8 * dtype.size_in_bytes() as u32, None)?.1;
    if total > len {
        let (positions, mut rows) =
            (order.on(device)?, Array::empty(&[total], DType::I32, device)?);
        let launch = Launch::new(SOURCE, "rows_of_positions").output(&mut rows).input(&positions);
        // SAFETY: a thread writes its own row.
        unsafe { launch.int(total).int(len).run(total) }?;
        order = sort(rows, bits_below(total / len), Some(order))?.1;
    }
    let top = order.on(device)?.reshape(x.shape())?.narrow(last, 0, k);
    pointwise::fill(
        out,
        &formulas::REMAINDER,
        &[(&top).into(), Scalar::from(len).into()],
        DType::I64,
    )
}
