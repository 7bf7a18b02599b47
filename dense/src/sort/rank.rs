//! The positions of the lowest or highest elements of each row, in order.

use std::ops::BitXor;

use crate::memory::{FirstError, try_filled, try_with_capacity};
use crate::simd::{bits_of, opaque, vectorized};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Indices, MAX_ENTRIES, Number, Result, sort_order, with_number};

/// The keys that are compared with a threshold at once.
const LANES: usize = 16;

/// The fewest candidates to collect between two selections. More select less often, and pass
/// over fewer elements at a glance.
const MIN_CANDIDATES: usize = 1024;

/// From this length on, all threads sort a row together, by its digits.
const LONG: usize = 1 << 17;

/// A number as an unsigned key that sorts as it does. NaN is the highest, and the two zeros tie.
trait Ranked: Number {
    type Key: Copy + Ord + Default + Sync + Into<u64> + BitXor<Output = Self::Key>;
    /// A key above a position.
    type Item: Copy + Ord;
    const LAST: Self::Key;

    fn key(self) -> Self::Key;
    fn item(key: Self::Key, position: usize) -> Self::Item;
    fn parts(item: Self::Item) -> (Self::Key, i64);
}

macro_rules! ranked {
    ($($type:ty as $key:ty, $item:ty: |$x:ident| $bits:expr;)*) => {$(
        impl Ranked for $type {
            type Key = $key;
            type Item = $item;
            const LAST: $key = <$key>::MAX;

            #[inline(always)]
            fn key(self) -> $key {
                let $x = self;
                $bits as $key ^ !(Self::LAST >> 1)
            }

            #[inline(always)]
            fn item(key: $key, position: usize) -> $item {
                <$item>::from(key) << <$key>::BITS | position as $item
            }

            #[inline(always)]
            fn parts(item: $item) -> ($key, i64) {
                ((item >> <$key>::BITS) as $key, item as $key as i64)
            }
        }
    )*};
}

/// A float as a signed integer that sorts as it does, by integer arithmetic, which vectorises.
macro_rules! signed_bits {
    ($x:ident: $float:ty as $signed:ty) => {{
        let bits = $x.to_bits() as $signed;
        let (size, sign) = (bits & <$signed>::MAX, bits >> (<$signed>::BITS - 1));
        let (is_nan, signed) =
            (size > <$float>::INFINITY.to_bits() as $signed, (size ^ sign) - sign);
        if is_nan { <$signed>::MAX } else { signed }
    }};
}

ranked! {
    f32 as u32, u64: |x| signed_bits!(x: f32 as i32);
    f64 as u64, u128: |x| signed_bits!(x: f64 as i64);
    i64 as u64, u128: |x| x;
}

/// [`Array::top_positions`], into a result that is not empty.
pub(super) fn top_positions(x: &Array, mut out: Array, descending: bool) -> Result<Array> {
    let (len, k) = (x.shape()[x.rank() - 1], out.shape()[x.rank() - 1]);
    // An item of `f32` has 32 bits for its position.
    let is_endless = x.dtype().is_float() && u32::try_from(len).is_err();
    let x = x.packed(if is_endless { DType::F64 } else { x.dtype().widened() })?;
    with_number!(x.dtype(), T => rank_rows::<T>(x.as_slice(), [len, k], descending, out.as_mut_slice()))?;
    Ok(out)
}

fn rank_rows<T: Ranked>(
    x: &[T],
    [len, k]: [usize; 2],
    descending: bool,
    out: &mut [i64],
) -> Result<()> {
    let flip = if descending { T::LAST } else { T::Key::default() };
    if k > len / 2 && (LONG..=MAX_ENTRIES).contains(&len) {
        let mut rows = x.chunks_exact(len).zip(out.chunks_exact_mut(k));
        return rows.try_for_each(|(row, out)| sort_long(row, flip, out));
    }
    let (groups, failure) = ((2 * k).next_multiple_of(LANES), FirstError::default());
    let is_sifted = 2 * groups <= len;
    let room = if is_sifted { len.min(k + k.max(MIN_CANDIDATES)) } else { len };
    threads::for_each_chunk(out, (GRAIN / 4 / len).max(1) * k, |start, out| {
        let Some(mut items) = failure.note(try_with_capacity(room)) else { return };
        let leaders = try_filled(T::LAST, if is_sifted { groups } else { 0 });
        let Some(mut leaders) = failure.note(leaders) else { return };
        for (row, out) in x[start / k * len..].chunks_exact(len).zip(out.chunks_exact_mut(k)) {
            items.clear();
            let (found, leaders) = (&mut items, &mut leaders[..]);
            vectorized(
                #[inline(always)]
                move || match is_sifted {
                    true => sift(row, flip, threshold(row, flip, k, leaders), [k, room], found),
                    false => {
                        found.extend(
                            (0..len).zip(row).map(move |(at, x)| T::item(x.key() ^ flip, at)),
                        );
                    }
                },
            );
            if items.len() > k.max(2 * LANES) {
                keep_lowest(&mut items, k);
            }
            // With a key, a debug build can't swap in a dependency's unoptimised copy of the sort.
            items.sort_unstable_by_key(|&item| item);
            out.iter_mut().zip(&items).for_each(|(out, &item)| *out = T::parts(item).1);
        }
    });
    failure.check()
}

/// Drops all but the `k` lowest, and gives the highest of those.
fn keep_lowest<I: Copy + Ord>(items: &mut Vec<I>, k: usize) -> I {
    let highest = *items.select_nth_unstable_by_key(k - 1, |&item| item).1;
    items.truncate(k);
    highest
}

/// A key that `k` of the row reach, and seldom many more: the `k`-th lowest among the `leaders` of
/// its groups.
#[inline(always)]
fn threshold<T: Ranked>(row: &[T], flip: T::Key, k: usize, leaders: &mut [T::Key]) -> T::Key {
    let (runs, blocks) = (row.as_chunks::<LANES>().0, leaders.as_chunks_mut::<LANES>().0);
    for (block, leaders) in runs.chunks_exact(runs.len() / blocks.len()).zip(blocks) {
        let (mut lanes, mut next) = ([T::LAST; LANES], 0);
        while let Some(&run) = block.get(next) {
            for lane in 0..LANES {
                let key = run[lane].key() ^ flip;
                lanes[lane] = if key < lanes[lane] { key } else { lanes[lane] };
            }
            next = opaque(next + 1);
        }
        *leaders = lanes;
    }
    *leaders.select_nth_unstable_by_key(k - 1, |&key| key).1
}

/// Collects the `k` lowest items and some others up to the key `threshold`, never more than `room`.
#[inline(always)]
fn sift<T: Ranked>(
    row: &[T],
    flip: T::Key,
    mut threshold: T::Key,
    [k, room]: [usize; 2],
    items: &mut Vec<T::Item>,
) {
    // Once `k` are known to reach the threshold, a later one that only ties with it has lost.
    let mut is_met = false;
    for (first, run) in (0..).step_by(64).zip(row.chunks(64)) {
        let mut flags = [0; 64];
        for (flag, x) in flags.iter_mut().zip(run) {
            let key = x.key() ^ flip;
            *flag = u8::from((key < threshold) | (key == threshold) & !is_met);
        }
        let mut hits = bits_of(&flags);
        while hits != 0 {
            if items.len() == room {
                (threshold, is_met) = (T::parts(keep_lowest(items, k)).0, true);
            }
            let at = hits.trailing_zeros() as usize;
            items.push(T::item(run[at].key() ^ flip, first + at));
            hits &= hits - 1;
        }
    }
}

fn sort_long<T: Ranked>(row: &[T], flip: T::Key, out: &mut [i64]) -> Result<()> {
    let key = |x: T| -> u64 { (x.key() ^ flip).into() };
    let join = |[low, high]: [u64; 2], [a, b]: [u64; 2]| [low.min(a), high.max(b)];
    let ranges = threads::map_ranges(row.len(), GRAIN, |range| {
        row[range].iter().map(|&x| [key(x); 2]).fold([u64::MAX, 0], join)
    });
    let [low, high] = ranges.into_iter().fold([u64::MAX, 0], join);
    // A list holds less than 64 bits, so a wide range takes two.
    let dropped = if (high - low) >> 62 == 0 { 0 } else { 2 };
    let digits = |shift: u32, most: u64| {
        let mask = if shift < dropped { most } else { u64::MAX };
        let digit = |at: usize| ((key(row[at]) - low) >> shift & mask) as usize;
        Indices::from_fn(row.len(), most as usize + 1, digit).map(|list| (list, most as usize + 1))
    };
    let mut keys = vec![digits(dropped, (high - low) >> dropped)?];
    keys.extend((dropped > 0).then(|| digits(0, 3)).transpose()?);
    let order =
        sort_order(&Vec::from_iter(keys.iter().map(|(list, bound)| (list, *bound))), row.len())?;
    threads::for_each_chunk(out, GRAIN, |start, out| match &order {
        Some(order) => {
            out.iter_mut().zip(&order.narrow()[start..]).for_each(|(out, &at)| *out = at.into())
        }
        None => (start..).zip(out).for_each(|(at, out)| *out = at as i64),
    });
    Ok(())
}
