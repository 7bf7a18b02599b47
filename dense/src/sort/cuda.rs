//! A stable radix sort on a GPU, and what rests on it. Nothing here waits for the GPU.

use super::bits_below;
use crate::cuda::{BLOCK, Launch};
use crate::index::spans;
use crate::{Array, Compute, DType, Extent, Indices, Result, rule, shape};

const SOURCE: &str = include_str!("sort.cu");

/// The most bits of one pass, as in `sort.cu`.
const DIGIT_BITS: usize = 8;

/// Up to this many blocks each add up all counts for themselves, which saves a launch.
const FEW_BLOCKS: usize = 16;

/// Up to this length, comparing all pairs of a row in one launch beats a radix sort's many.
const SHORT_ROW: usize = 256;

/// The fewest elements from which a block selects. Fewer keep more blocks busy, and leave more.
const SELECTED_FROM: usize = 1 << 14;

/// Sorts the vector `keys` by its low `bits`, and `order` along with it, which counts up if absent.
fn sort(mut keys: Array, bits: u32, mut order: Option<Indices>) -> Result<(Array, Indices)> {
    let (len, device) = (keys.numel(), keys.device());
    let [span, blocks] = spans(len);
    // The passes share the bits evenly, since keys leave a tile in longer runs for fewer digits.
    let bits = bits.max(1) as usize;
    let width = bits.div_ceil(bits.div_ceil(DIGIT_BITS));
    let mask = (1 << width) - 1;
    for shift in (0..bits).step_by(width) {
        let counts = (blocks > 1).then(|| count_digits(&keys, shift, mask)).transpose()?;
        let old_order = order.map(|order| order.on(device)).transpose()?;
        let mut sorted = Array::empty(&[len], keys.dtype(), device)?;
        let mut positions = Array::empty(&[len], DType::I32, device)?;
        let launch =
            Launch::new(SOURCE, "move_by_digit").output(&mut sorted).output(&mut positions);
        let launch = launch.input(&keys).optional(old_order.as_ref()).optional(counts.as_ref());
        // SAFETY: the counts give each key a place of its own, so the order stays a permutation.
        order = unsafe {
            launch
                .int((blocks > FEW_BLOCKS).into())
                .int(len)
                .int(span)
                .int(shift)
                .int(mask)
                .run(blocks * BLOCK)?;
            Some(Indices::adopt(positions, Extent::Below(len)).known_distinct())
        };
        keys = sorted;
    }
    Ok((keys, order.expect("there was a pass")))
}

/// For each digit and each block, how many keys it has; of many blocks, the running sums of that.
fn count_digits(keys: &Array, shift: usize, mask: usize) -> Result<Array> {
    let (len, [span, blocks]) = (keys.numel(), spans(keys.numel()));
    let mut counts = Array::empty(&[blocks << DIGIT_BITS], DType::I32, keys.device())?;
    let launch = Launch::new(SOURCE, "count_digits").output(&mut counts).input(keys);
    // SAFETY: a block writes its own counts.
    unsafe { launch.int(len).int(span).int(shift).int(mask).run(blocks * BLOCK) }?;
    if blocks <= FEW_BLOCKS {
        return Ok(counts);
    }
    let counts = Indices::from_array(counts);
    let count = rule!([counts], |nth| counts.at(nth));
    count.code.running_sums(counts.len(), Some(len))?.0.on(keys.device())
}

/// The order that sorts entries by `keys`, of which the first counts most and one is a GPU's.
pub(super) fn order_by(keys: &[(&Indices, usize)]) -> Result<Indices> {
    Ok(sort_by(keys)?.0)
}

/// That order, and the keys in it.
pub(super) fn sorted_by(keys: &[(&Indices, usize)]) -> Result<(Vec<Indices>, Indices)> {
    let (order, word, joined) = sort_by(keys)?;
    // Taking a word apart reads in order, where picking would read at random.
    let key = |(nth, &(list, size)): (usize, &(&Indices, usize))| {
        if nth >= joined {
            return list.pick(&order);
        }
        if joined == 1 {
            return Ok(list.rearranged(word.clone()));
        }
        let stride: usize = keys[nth + 1..joined].iter().map(|key| key.1).product();
        let word = Indices::from_array(word.clone());
        Indices::map(
            list.len(),
            Extent::Below(size),
            rule!([word, stride, size], |entry| word.at(entry) / stride % size),
        )
    };
    Ok((keys.iter().enumerate().map(key).collect::<Result<_>>()?, order))
}

/// The order, the last word that was sorted, and how many of the first keys that one joins.
fn sort_by(mut keys: &[(&Indices, usize)]) -> Result<(Indices, Array, usize)> {
    let device = Indices::home_of(keys.iter().map(|&(list, _)| list));
    // A stable sort leaves ties in their order.
    while let [rest @ .., (last, _)] = keys
        && !rest.is_empty()
        && last.is_known_sorted()
    {
        keys = rest;
    }
    let mut order = None;
    loop {
        let left = keys.len();
        // As many of the last keys as fit become one.
        let (mut word, mut bound) = (keys[keys.len() - 1].0.clone(), keys[keys.len() - 1].1);
        keys = &keys[..keys.len() - 1];
        while let [rest @ .., (list, size)] = keys
            && let Some(joined) = size.checked_mul(bound).filter(|&it| it <= shape::MAX_SIZE)
        {
            let join = rule!([list, bound, word], |entry| list.at(entry) * bound + word.at(entry));
            let both = Indices::map(list.len(), Extent::Below(joined), join.near(device))?;
            (word, bound, keys) = (both, joined, rest);
        }
        let word = word.reordered(order.as_ref())?.on(device)?;
        let (sorted, next) = sort(word, bits_below(bound), order)?;
        if keys.is_empty() {
            return Ok((next, sorted, left));
        }
        order = Some(next);
    }
}

/// `keys` in order, with "no position" last, and that order.
pub(super) fn sorted_with_none(keys: &Indices, bound: usize) -> Result<(Indices, Indices)> {
    // "No position" has all bits set, so with room for one more number it sorts last.
    let (sorted, order) = sort(keys.on(keys.home())?, bits_below(bound + 1), None)?;
    Ok((keys.rearranged(sorted), order))
}

/// [`Array::top_positions`], for a result that is not empty.
pub(super) fn top_positions(x: &Array, k: usize, descending: bool) -> Result<Array> {
    let (x, device, last) = (x.contiguous()?, x.device(), x.rank() - 1);
    let (total, len, shape) = (x.numel(), x.shape()[last], shape::resized(x.shape(), last, k));
    if len <= SHORT_ROW {
        let mut out = Array::empty(&shape, DType::I64, device)?;
        let launch = Launch::new(SOURCE, "rank_by_counting").output(&mut out).input(&x);
        // SAFETY: the ranks within a row differ, and only those below `k` are written.
        unsafe { launch.int(total).int(len).int(k).int(descending.into()).run(total) }?;
        return Ok(out);
    }
    Indices::check_len(total)?;
    let (x, count) = (x.reshape(&[total])?, total / len * k);
    let top = if len < 2 * k {
        let order = sort_rows(&x, len, descending)?;
        let top = rule!([order, k, len], |nth| order.at(nth / k * len + nth % k) % len);
        Indices::map(count, Extent::Below(len), top)?
    } else {
        let (kept, width) = candidates(&x, len, k, descending)?;
        let values = kept.gather_rows(&x)?.reshape(&[total / len, width])?;
        let best = Indices::from_array(top_positions(&values, k, descending)?.reshape(&[count])?);
        let top =
            rule!([kept, best, k, width, len], |nth| kept.at(nth / k * width + best.at(nth)) % len);
        Indices::map(count, Extent::Below(len), top)?
    };
    top.on(device)?.to_dtype(DType::I64)?.reshape(&shape)
}

/// The order that sorts each row of `len` elements of the vector `x`.
fn sort_rows(x: &Array, len: usize, descending: bool) -> Result<Indices> {
    let (total, device) = (x.numel(), x.device());
    let dtype = match x.dtype().compute() {
        Compute::F32 => DType::I32,
        Compute::F64 | Compute::I64 => DType::I64,
    };
    let mut keys = Array::empty(&[total], dtype, device)?;
    let launch = Launch::new(SOURCE, "rank_keys").output(&mut keys).input(x);
    // SAFETY: a thread writes its own key.
    unsafe { launch.int(total).int(descending.into()).run(total) }?;
    let order = sort(keys, 8 * dtype.size_in_bytes() as u32, None)?.1;
    if total == len {
        return Ok(order);
    }
    let row = rule!([order, len], |nth| order.at(nth) / len);
    let rows = Indices::map(total, Extent::Below(total / len), row)?;
    Ok(sort(rows.on(device)?, bits_below(total / len), Some(order))?.1)
}

/// The rising positions of at most half of each row, among which are its first `k` in the order,
/// and how many a row has.
fn candidates(x: &Array, len: usize, k: usize, descending: bool) -> Result<(Indices, usize)> {
    let parts = (len / SELECTED_FROM.max(8 * k)).max(1);
    let blocks = x.numel() / len * parts;
    let mut kept = Array::empty(&[blocks * k], DType::I32, x.device())?;
    let launch = Launch::new(SOURCE, "keep_lowest").output(&mut kept).input(x);
    // SAFETY: each part has at least `k` elements, and its block lists just so many of them.
    unsafe {
        launch.int(len).int(parts).int(k).int(descending.into()).run(blocks * BLOCK)?;
        Ok((Indices::adopt(kept, Extent::Below(x.numel())), parts * k))
    }
}
