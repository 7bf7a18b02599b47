//! A stable, parallel sort of entries by their coordinates.
//!
//! An item is one `u64`: key bits above the entry's position. One pass over memory spreads the
//! items into buckets that fit the cache, and each bucket is then sorted by itself.

use std::ops::Range;

use super::{bits_below, cuda};
use crate::simd::prefetch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Backend, DType, Device, Extent, Indices, Result, is_sorted};

/// The most bits of one counting pass. More take fewer passes but write to more lines at once.
const DIGIT_BITS: u32 = 10;

/// Items per bucket to aim for: two copies of a bucket should stay in the L2 cache.
const BUCKET: usize = 4096;

/// Below this many items, comparing is faster than counting.
const FEW: usize = 256;

/// The order that sorts `len` entries by `keys`, or `None` if they are sorted already.
///
/// Each key is a list with an element per entry, and its bound. The first key counts most.
/// A GPU sorts whatever is not known to be in order.
pub fn sort_order(keys: &[(&Indices, usize)], len: usize) -> Result<Option<Indices>> {
    for &(list, bound) in keys {
        assert_eq!(list.len(), len);
        list.assert_within(Extent::Below(bound));
    }
    if is_sorted(&keys.iter().map(|&(list, _)| list).collect::<Vec<_>>(), len, false) {
        return Ok(None);
    }
    match Indices::home_of(keys.iter().map(|&(list, _)| list)).backend() {
        Backend::Cpu => {}
        Backend::Cuda => return cuda::order_by(keys).map(Some),
    }

    // The keys form one string of bits. If that is too long for an item, its words are sorted by
    // in turn, the least significant first.
    let position_bits = bits_below(len);
    let total: u32 = keys.iter().map(|&(_, bound)| bits_below(bound)).sum();
    let mut order: Option<Indices> = None;
    for low in (0..total).step_by((u64::BITS - position_bits) as usize) {
        let word = low..total.min(low + u64::BITS - position_bits);
        let mut items = pack(keys, order.as_ref(), &word, position_bits, len)?;
        let key_bits = position_bits..position_bits + word.len() as u32;
        let next = sort_items(items.as_mut_slice(), key_bits)?;
        order = Some(order.map_or(Ok(next.clone()), |order| order.pick(&next))?);
    }
    Ok(order.map(Indices::known_permutation))
}

/// The `keys` in the order of [`sort_order`], and that order.
pub fn sort_keys(
    keys: &[(&Indices, usize)],
    len: usize,
) -> Result<(Vec<Indices>, Option<Indices>)> {
    let lists: Vec<_> = keys.iter().map(|&(list, _)| list).collect();
    match Indices::home_of(lists.iter().copied()).backend() {
        Backend::Cuda if !is_sorted(&lists, len, false) => {
            keys.iter().for_each(|&(list, bound)| list.assert_within(Extent::Below(bound)));
            cuda::sorted_by(keys).map(|(sorted, order)| (sorted, Some(order)))
        }
        Backend::Cpu | Backend::Cuda => {
            let order = sort_order(keys, len)?;
            Ok((
                lists.iter().map(|list| list.reordered(order.as_ref())).collect::<Result<_>>()?,
                order,
            ))
        }
    }
}

/// How many leading bits of their keys choose the bucket of `len` items.
pub(super) fn bucket_bits(len: usize) -> u32 {
    if len < GRAIN / 2 { 0 } else { bits_below(len / BUCKET).min(DIGIT_BITS) }
}

pub(super) fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

/// An item for each entry in `order`, with the bits in `word` of its joined keys.
fn pack(
    keys: &[(&Indices, usize)],
    order: Option<&Indices>,
    word: &Range<u32>,
    position_bits: u32,
    len: usize,
) -> Result<Array> {
    let mut fields = Vec::new();
    let mut start = 0;
    for &(list, bound) in keys.iter().rev() {
        let (low, high) = (start.max(word.start), word.end.min(start + bits_below(bound)));
        if low < high {
            let place = low - word.start + position_bits;
            fields.push((list.reordered(order)?, low - start, mask(high - low), place));
        }
        start += bits_below(bound);
    }
    let mut items = Array::empty(&[len], DType::I64, Device::Cpu)?;
    threads::for_each_chunk(items.as_mut_slice::<u64>(), GRAIN, |start, items| {
        (start..).zip(&mut *items).for_each(|(position, item)| *item = position as u64);
        for (list, skipped, mask, place) in &fields {
            let list = list.ints();
            for (position, item) in (start..).zip(&mut *items) {
                *item |= ((list.at(position) as u64 >> skipped) & mask) << place;
            }
        }
    });
    Ok(items)
}

/// The positions held in the low bits of `items`, in the order of their `key_bits`.
fn sort_items(items: &mut [u64], key_bits: Range<u32>) -> Result<Indices> {
    let len = items.len();
    let top_bits = bucket_bits(len).max(1).min(key_bits.len() as u32);
    let shift = key_bits.end - top_bits;
    let mut buckets = Array::empty(&[len], DType::I64, Device::Cpu)?;
    let item = |position: usize| ((items[position] >> shift) as usize, items[position]);
    let bounds = spread(buckets.as_mut_slice(), 1 << top_bits, item);

    let (spread, spare) = (Disjoint::new(buckets.as_mut_slice()), Disjoint::new(items));
    Indices::build(len, |order| {
        let order = Disjoint::new(order);
        threads::for_each_sized(1 << top_bits, len * 8, |bucket| {
            let range = || bounds[bucket]..bounds[bucket + 1];
            // SAFETY: buckets don't overlap.
            let (items, spare, order) =
                unsafe { (spread.part(range()), spare.part(range()), order.part(range())) };
            let sorted = sort_bucket(items, spare, key_bits.start..shift);
            for (position, item) in order.iter_mut().zip(sorted) {
                *position = (item & mask(key_bits.start)) as i32;
            }
        });
    })
}

/// Fills `out` with the items, grouped by their buckets. Returns the groups' bounds.
///
/// `item` gives the bucket and the item of each position.
pub(super) fn spread(
    out: &mut [u64],
    buckets: usize,
    item: impl Fn(usize) -> (usize, u64) + Sync + Copy,
) -> Vec<usize> {
    let len = out.len();
    if buckets == 1 {
        (0..).zip(out).for_each(|(position, out)| *out = item(position).1);
        return vec![0, len];
    }
    let grain = GRAIN.max(len / 256).max(256 * buckets);
    let mut places = threads::map_ranges(len, grain, |range| {
        // Neighbours often share a bucket. With counters of their own they don't wait for each other.
        let mut counts = vec![[0u32; 4]; buckets];
        range.for_each(|position| counts[item(position).0][position % 4] += 1);
        counts.iter().map(|counts| counts.iter().sum::<u32>() as usize).collect::<Vec<_>>()
    });
    let (mut bounds, mut total) = (vec![0], 0);
    for bucket in 0..buckets {
        for chunk in &mut places {
            (chunk[bucket], total) = (total, total + chunk[bucket]);
        }
        bounds.push(total);
    }
    let out = Disjoint::new(out);
    threads::for_each_range(len, grain, |range| {
        let (mut places, item) = (places[range.start / grain].clone(), item);
        let out = out.as_mut_ptr();
        for (bucket, item) in range.map(item) {
            let place = &mut places[bucket];
            prefetch(out.wrapping_add(*place + 16));
            // SAFETY: each chunk has its own stretch of each bucket, as long as it has counted.
            unsafe { *out.add(*place) = item };
            *place += 1;
        }
    });
    bounds
}

/// Sorts `items` by `bits`, or by all of theirs. The result lies in `items` or in `spare`.
pub(super) fn sort_bucket<'a>(
    mut items: &'a mut [u64],
    mut spare: &'a mut [u64],
    bits: Range<u32>,
) -> &'a [u64] {
    if items.len() < FEW {
        // Positions break the ties, so this is stable too.
        items.sort_unstable();
        return items;
    }
    let passes = (bits.len() as u32).div_ceil(DIGIT_BITS);
    for pass in 0..passes {
        let width = (bits.len() as u32).div_ceil(passes);
        let digit = |item: u64| ((item >> (bits.start + pass * width)) & mask(width)) as usize;
        let mut places = [0u32; 1 << DIGIT_BITS];
        items.iter().for_each(|&item| places[digit(item)] += 1);
        let mut total = 0;
        for place in &mut places[..1 << width] {
            (*place, total) = (total, total + *place);
        }
        for &item in &*items {
            let place = &mut places[digit(item)];
            spare[*place as usize] = item;
            *place += 1;
        }
        std::mem::swap(&mut items, &mut spare);
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_stable_comparison_sort() -> Result<()> {
        let huge = 1 << 62;
        for (len, bounds) in [(3, [2, 1, 5]), (300_000, [1000, 3, 77]), (20_000, [5, huge, huge])] {
            let key = |dim: usize, entry: usize| {
                (entry + dim + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) % bounds[dim]
            };
            let lists = [0, 1, 2].map(|dim| Indices::from_fn(len, bounds[dim], |e| key(dim, e)));
            let lists = lists.into_iter().collect::<Result<Vec<_>>>()?;
            let order = sort_order(&lists.iter().zip(bounds).collect::<Vec<_>>(), len)?;

            let mut expected: Vec<usize> = (0..len).collect();
            expected.sort_by_key(|&entry| [0, 1, 2].map(|dim| key(dim, entry)));
            let got = order.map_or((0..len).collect(), |order| order.iter().collect::<Vec<_>>());
            assert_eq!(got, expected);
        }
        Ok(())
    }
}
