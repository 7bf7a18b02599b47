//! Groups entries by a key.

use super::radix::{self, mask};
use super::{bits_below, cuda, sort_order};
use crate::memory::{FirstError, try_filled};
use crate::threads::{self, Disjoint};
use crate::{Array, Backend, DType, Device, Extent, Indices, Ints, Offsets, Result, is_sorted};

/// If an entry's group has about this many on average, sorting each group beats a radix sort.
const SHORT_GROUP: usize = 16;

/// The entries of each key, in their order.
#[derive(Clone)]
pub struct Groups {
    /// Where each key's entries lie in `members`.
    pub offsets: Offsets,
    /// The entries, sorted by key. `None` if they are in that order already.
    pub members: Option<Indices>,
}

crate::footprint!(Groups: offsets, members);

impl Groups {
    /// [`by`](Self::by) one list of `keys`, in which "no position" belongs to no group.
    pub(crate) fn by_partial(keys: &Indices, count: usize) -> Result<Self> {
        match keys.home().backend() {
            Backend::Cpu => {
                let kept = keys.present()?;
                let (Self { offsets, members }, _) = Self::by(&keys.pick(&kept)?, count, None)?;
                Ok(Self { offsets, members: Some(kept.reordered(members.as_ref())?) })
            }
            Backend::Cuda => {
                let (sorted, order) = cuda::sorted_with_none(keys, count)?;
                Ok(Self { offsets: Offsets::of_sorted(&sorted, count)?, members: Some(order) })
            }
        }
    }

    /// The entries grouped by `major`, whose values are below `count`, and sorted within each group
    /// by `minor` and then by their number. Also gives `minor` in that order.
    pub fn by(
        major: &Indices,
        count: usize,
        minor: Option<(&Indices, usize)>,
    ) -> Result<(Self, Option<Indices>)> {
        let (keys, len) = (Vec::from_iter([(major, count)].into_iter().chain(minor)), major.len());
        keys.iter().for_each(|&(list, bound)| list.assert_within(Extent::Below(bound)));
        let lists: Vec<_> = keys.iter().map(|&(list, _)| list).collect();
        if is_sorted(&lists, len, false) {
            let offsets = Offsets::of_sorted(major, count)?;
            return Ok((Self { offsets, members: None }, minor.map(|(list, _)| list.clone())));
        }
        match Indices::home_of(lists.iter().copied()).backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                let (sorted, members) = cuda::sorted_by(&keys)?;
                let offsets = Offsets::of_sorted(&sorted[0], count)?;
                return Ok((Self { offsets, members: Some(members) }, sorted.get(1).cloned()));
            }
        }
        if minor.is_none()
            && let Some((offsets, places)) = Offsets::placing(major, count)?
        {
            return Ok((Self { offsets, members: Some(places.inverse()?) }, None));
        }
        let is_plain = |list: &&Indices| matches!(list.ints(), Ints::Narrow(_));
        if lists.iter().all(is_plain)
            && let Some(grouped) = by_buckets(major.narrow(), count, minor)?
        {
            return Ok(grouped);
        }
        let members = sort_order(&keys, len)?;
        let minor = minor.map(|(list, _)| list.reordered(members.as_ref())).transpose()?;
        Ok((Self { offsets: Offsets::counting(major, count)?, members }, minor))
    }
}

/// Groups in two steps, each of which stays in the cache and shares no line between threads: the
/// entries are spread into buckets by the high bits of `major`, and each bucket is then counted out.
///
/// An item is the low bits of `major`, above `minor`, above the entry's number. Gives `None` if
/// those don't fit in one word.
fn by_buckets(
    major: &[i32],
    count: usize,
    minor: Option<(&Indices, usize)>,
) -> Result<Option<(Groups, Option<Indices>)>> {
    let len = major.len();
    let low_bits = bits_below(count).saturating_sub(radix::bucket_bits(len));
    let minor_bits =
        bits_below(len)..bits_below(len) + minor.map_or(0, |minor| bits_below(minor.1));
    let (minor_shift, major_shift) = (minor_bits.start, minor_bits.end);
    if major_shift + low_bits >= u64::BITS {
        return Ok(None);
    }
    let (minor, buckets) = (minor.map(|(list, _)| list), count.div_ceil(1 << low_bits));
    let unsorted_bits = minor.filter(|minor| !is_sorted(&[minor], len, false)).map(|_| minor_bits);
    let minor_keys = minor.map(Indices::narrow);

    let mut items = Array::empty(&[len], DType::I64, Device::Cpu)?;
    let starts = radix::spread(items.as_mut_slice(), buckets, move |entry| {
        let (key, minor) = (major[entry] as u64, minor_keys.map_or(0, |keys| keys[entry] as u64));
        let item = (key & mask(low_bits)) << major_shift | minor << minor_shift | entry as u64;
        ((key >> low_bits) as usize, item)
    });

    Indices::check_len(count.saturating_add(1))?;
    let list = |len: usize| Array::empty(&[len], DType::I32, Device::Cpu);
    let mut lists = [list(count + 1)?, list(len)?, list(if minor.is_some() { len } else { 0 })?];
    lists[0].as_mut_slice()[0] = 0;
    let [bounds, members, minors] =
        lists.each_mut().map(|list| Disjoint::new(list.as_mut_slice::<i32>()));
    let items = Disjoint::new(items.as_mut_slice::<u64>());
    let failure = FirstError::default();
    threads::for_each_sized(buckets, 16 * len, |bucket| {
        let (span, first) = (starts[bucket]..starts[bucket + 1], bucket << low_bits);
        // SAFETY: buckets share no entry and no key.
        let (items, ends, members, minors) = unsafe {
            (
                items.part(span.clone()),
                bounds.part(first + 1..count.min(first + (1 << low_bits)) + 1),
                members.part(span.clone()),
                minors.part(if minor.is_some() { span.clone() } else { 0..0 }),
            )
        };
        ends.fill(0);
        items.iter().for_each(|item| ends[(item >> major_shift) as usize] += 1);
        let squares = || ends.iter().map(|&len| (len as usize).pow(2)).sum::<usize>();
        let sorts_groups = unsorted_bits.is_some() && squares() <= SHORT_GROUP * items.len();
        let bits = unsorted_bits.clone().filter(|_| !sorts_groups);
        let spare = try_filled(0, if bits.is_some() { items.len() } else { 0 });
        let Some(mut spare) = failure.note(spare) else { return };
        let items = match bits {
            Some(bits) => radix::sort_bucket(items, &mut spare, bits),
            None => items,
        };
        let mut total = span.start as i32;
        for end in &mut *ends {
            (*end, total) = (total, total + *end);
        }
        // In order first, so that their lines are in the cache for the writes at random.
        members.fill(0);
        minors.fill(0);
        let [entry_mask, key_mask] = [mask(minor_shift), mask(major_shift)];
        for &item in items {
            let end = &mut ends[(item >> major_shift) as usize];
            let place = *end as usize - span.start;
            *end += 1;
            members[place] = (item & entry_mask) as i32;
            if let Some(minor) = minors.get_mut(place) {
                *minor = ((item & key_mask) >> minor_shift) as i32;
            }
        }
        if sorts_groups {
            insertion_sort(ends.iter().map(|&end| end as usize - span.start), minors, members);
        }
    });
    failure.check()?;
    let [bounds, members, minors] = lists;
    let [bounds, members] = [bounds, members].map(Indices::from_array);
    Ok(Some((
        Groups { offsets: Offsets::new(bounds), members: Some(members.known_permutation()) },
        minor.map(|list| list.rearranged(minors)),
    )))
}

/// Sorts each of the groups that have these `ends` by `keys`, stably, and `members` with them.
fn insertion_sort(ends: impl Iterator<Item = usize>, keys: &mut [i32], members: &mut [i32]) {
    let mut start = 0;
    for end in ends {
        for next in start + 1..end {
            let (key, member, mut place) = (keys[next], members[next], next);
            while place > start && keys[place - 1] > key {
                (keys[place], members[place]) = (keys[place - 1], members[place - 1]);
                place -= 1;
            }
            (keys[place], members[place]) = (key, member);
        }
        start = end;
    }
}
