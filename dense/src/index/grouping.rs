//! Groups entries by a key with few values, by counting. Other keys go to the radix sort.

use super::{Groups, Indices, Ints, sort_order};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Offsets, Result};

/// Counting writes to one place per key value at once. Beyond this many, those miss the cache and
/// the radix sort is faster.
const MAX_VALUES: usize = 1 << 19;

/// Whether the entries are in the order of their keys; if `strictly`, also without equal ones.
pub fn is_sorted(keys: &[&Indices], len: usize, strictly: bool) -> bool {
    let lists: Vec<_> = keys.iter().map(|list| list.ints()).collect();
    let (pairs, step) = (len.saturating_sub(1), i64::from(strictly));
    // Without early exits within a block, so that the common cases are vectorised.
    let is_broken = |block: usize| {
        let (start, end) = (block * 1024, pairs.min(block * 1024 + 1024));
        match lists[..] {
            [Ints::Narrow(only)] => {
                let pairs = only[start..end].iter().zip(&only[start + 1..]);
                pairs.fold(false, |broken, (&this, &next)| broken | (next - this < step as i32))
            }
            [Ints::Narrow(major), Ints::Narrow(minor)] => {
                let rises = |list: &[i32], entry: usize| list[entry + 1] - list[entry];
                let (major, minor) = (&major[start..=end], &minor[start..=end]);
                (0..end - start).fold(false, |broken, entry| {
                    broken | (rises(major, entry) < i32::from(rises(minor, entry) < step as i32))
                })
            }
            _ => (start..end).any(|entry| {
                let mut rises =
                    lists.iter().map(|list| list.signed(entry + 1) - list.signed(entry));
                rises.find(|&rise| rise != 0).unwrap_or(0) < step
            }),
        }
    };
    !(0..pairs.div_ceil(1024)).any(is_broken)
}

impl Groups {
    /// The entries grouped by `major`, whose values are below `count`, and sorted within each group
    /// by `minor` and then by their number. Also gives `minor` in that order.
    pub fn by(
        major: &Indices,
        count: usize,
        minor: Option<(&Indices, usize)>,
    ) -> Result<(Self, Option<Indices>)> {
        let (keys, len) = (Vec::from_iter([(major, count)].into_iter().chain(minor)), major.len());
        let lists: Vec<_> = keys.iter().map(|&(list, _)| list).collect();
        if is_sorted(&lists, len, false) {
            let offsets = Offsets::of_sorted(major, count)?;
            return Ok((Self { offsets, members: None }, minor.map(|(list, _)| list.clone())));
        }
        let is_plain =
            |list: &&Indices| list.gpu().is_none() && matches!(list.ints(), Ints::Narrow(_));
        if count <= MAX_VALUES && lists.iter().all(is_plain) {
            return by_counting(major.narrow(), count, minor.map(|(list, _)| list));
        }
        let members = sort_order(&keys, len)?;
        let minor = minor.map(|(list, _)| list.reordered(members.as_ref())).transpose()?;
        Ok((Self { offsets: Offsets::counting(major, count)?, members }, minor))
    }
}

fn by_counting(
    major: &[i32],
    count: usize,
    minor: Option<&Indices>,
) -> Result<(Groups, Option<Indices>)> {
    // A stable sort has one result however it is cut, so here the threads may decide.
    let len = major.len();
    let grain = len.div_ceil(rayon::current_num_threads()).max(GRAIN).max(2 * count);
    let mut places = threads::map_ranges(len, grain, |range| {
        let mut counts = vec![0i32; count];
        major[range].iter().for_each(|&key| counts[key as usize] += 1);
        counts
    });
    let mut total = 0;
    let offsets = Offsets::from_lengths((0..count).map(|key| {
        let start = total;
        for part in &mut places {
            (part[key], total) = (total, total + part[key]);
        }
        (total - start) as usize
    }))?;

    // An item is the minor key above the entry's number.
    let mut items = crate::Array::empty(&[len], crate::DType::I64, crate::Device::Cpu)?;
    let (out, keys) = (Disjoint::new(items.as_mut_slice::<u64>()), minor.map(Indices::narrow));
    let places: Vec<_> = places.into_iter().map(parking_lot::Mutex::new).collect();
    threads::for_each_range(len, grain, |range| {
        let places = &mut places[range.start / grain].lock()[..];
        for (entry, &key) in range.clone().zip(&major[range.clone()]) {
            if let Some(&later) = major[..range.end].get(entry + 16) {
                crate::simd::prefetch(
                    out.as_mut_ptr().wrapping_add(places[later as usize] as usize),
                );
            }
            let place = &mut places[key as usize];
            // SAFETY: each part has its own stretch of each group.
            unsafe {
                out.set(
                    *place as usize,
                    keys.map_or(0, |keys| keys[entry] as u64) << 32 | entry as u64,
                )
            };
            *place += 1;
        }
    });
    if minor.is_some_and(|minor| !is_sorted(&[minor], len, false)) {
        let groups = offsets.list().ints();
        crate::Segments::Ragged(offsets.clone()).for_each_whole(16, |task| {
            // SAFETY: groups don't overlap.
            task.segments
                .clone()
                .for_each(|group| unsafe { out.part(groups.span(group)) }.sort_unstable());
        });
    }

    let items = items.as_slice::<u64>();
    let half =
        |shift: u32| Indices::from_fn(len, 0, |place| (items[place] >> shift) as u32 as usize);
    Ok((Groups { offsets, members: Some(half(0)?) }, minor.map(|_| half(32)).transpose()?))
}
