//! The bounds of ragged segments.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Segments;
use super::tasks::{self, Task};
use crate::memory::{Footprint, Tally};
use crate::pointwise::{self, formulas};
use crate::threads::Disjoint;
use crate::{
    Array, DType, Device, Extent, Indices, MAX_ENTRIES, Result, ensure, is_sorted, threads,
};

/// Where each of `count` consecutive segments starts, and where the last one ends. Cheap to clone.
///
/// The bounds start at 0 and never fall. Kernels rest on that.
#[derive(Clone)]
pub struct Offsets(Arc<(Indices, OnceLock<Vec<Task>>, OnceLock<usize>)>);

impl Offsets {
    pub(crate) fn new(bounds: Indices) -> Self {
        Self(Arc::new((bounds, OnceLock::new(), OnceLock::new())))
    }

    /// The offsets with `bound(0)` to `bound(count)`. Fails unless they start at 0 and never fall.
    pub fn from_fn(count: usize, bound: impl Fn(usize) -> usize + Sync) -> Result<Self> {
        Indices::check_len(bound(count))?;
        let bounds = Indices::from_fn(count.saturating_add(1), MAX_ENTRIES + 1, bound)?;
        let rise = bounds.ints().at(0) == 0 && is_sorted(&[&bounds], bounds.len(), false);
        ensure!(rise, Index, "offsets must start at 0 and never fall");
        Ok(Self::new(bounds))
    }

    /// Segments of these lengths.
    pub fn from_lengths(lengths: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let mut total = 0usize;
        let bounds = Indices::build(lengths.len().saturating_add(1), |bounds| {
            bounds[0] = 0;
            for (bound, len) in bounds[1..].iter_mut().zip(lengths) {
                total = total.saturating_add(len);
                *bound = total as i32;
            }
        })?;
        Indices::check_len(total)?;
        Ok(Self::new(bounds))
    }

    /// A segment for each run of entries that agree in all `lists`, and its first entry.
    pub fn of_runs(lists: &[Indices], len: usize) -> Result<(Self, Indices)> {
        let ints: Vec<_> = lists.iter().map(Indices::ints).collect();
        let starts = Indices::filter(len, |entry| {
            entry == 0 || ints.iter().any(|list| list.at(entry - 1) != list.at(entry))
        })?;
        let (count, bounds) = (starts.len(), starts.ints());
        Ok((Self::from_fn(count, |run| if run < count { bounds.at(run) } else { len })?, starts))
    }

    /// A segment for each number below `count`, as long as that number is frequent in `keys`.
    pub fn counting(keys: &Indices, count: usize) -> Result<Self> {
        let bounds = Indices::build(count.saturating_add(1), |bounds| {
            bounds.fill(0);
            keys.iter().for_each(|key| bounds[key + 1] += 1);
            (0..count).for_each(|segment| bounds[segment + 1] += bounds[segment]);
        });
        bounds.map(Self::new)
    }

    /// Like [`counting`](Self::counting), for sorted keys.
    pub(crate) fn of_sorted(keys: &Indices, count: usize) -> Result<Self> {
        let (len, keys) = (keys.len(), keys.ints());
        let bounds = Indices::build(count.saturating_add(1), |bounds| {
            bounds[0] = 0;
            let keys_per_task = (count / len.div_ceil(2 * threads::GRAIN).max(1)).max(1);
            threads::for_each_chunk(&mut bounds[1..], keys_per_task, |first, ends| {
                let entries = keys.rank_of(first)..keys.rank_of(first + ends.len());
                let mut end_so_far = entries.start as i32;
                ends.fill(0);
                // The last entry of each key writes its end. No branch or sum waits for the one before.
                entries.for_each(|entry| ends[keys.at(entry) - first] = entry as i32 + 1);
                for end in ends {
                    end_so_far = end_so_far.max(*end);
                    *end = end_so_far;
                }
            });
        });
        bounds.map(Self::new)
    }

    /// Like [`counting`](Self::counting), for sorted keys on a GPU, where the offsets then live.
    pub(crate) fn counting_sorted(keys: &Array, count: usize) -> Result<Self> {
        let bounds = super::cuda::count_sorted(keys, count)?;
        // SAFETY: the bounds count keys, so they rise from 0 to at most the number of those.
        Ok(Self::new(unsafe { Indices::adopt(bounds, Extent::Below(keys.numel() + 1)) }))
    }

    /// The length of the longest segment, unless only a GPU knows it.
    pub fn longest(&self) -> Option<usize> {
        let find = || (0..self.count()).map(|segment| self.span(segment).len()).max().unwrap_or(0);
        (self.list().home() == Device::Cpu).then(|| *self.0.2.get_or_init(find))
    }

    /// The number of segments.
    #[inline]
    pub fn count(&self) -> usize {
        self.list().len() - 1
    }

    /// The entries in all segments together.
    pub fn total(&self) -> usize {
        self.bounds()[self.count()] as usize
    }

    /// The `count + 1` bounds.
    pub fn list(&self) -> &Indices {
        &self.0.0
    }

    /// The `count + 1` bounds, for a loop.
    #[inline]
    pub fn bounds(&self) -> &[i32] {
        self.list().narrow()
    }

    /// The entries of one segment.
    #[inline]
    pub fn span(&self, segment: usize) -> Range<usize> {
        self.list().ints().span(segment)
    }

    /// The number of entries in each segment, as `I32`.
    pub fn lengths(&self, device: Device) -> Result<Array> {
        let bounds = self.list().on(device)?;
        let [ends, starts] = [1, 0].map(|first| bounds.narrow(0, first, self.count()));
        pointwise::map(&formulas::SUB, &[(&ends).into(), (&starts).into()], DType::I32)
    }

    /// The work split of kernels over these segments.
    pub fn tasks(&self) -> &[Task] {
        self.0.1.get_or_init(|| tasks::split_ragged(self.bounds()))
    }

    /// A list with an element per entry; `write` gets each segment's number and its part.
    pub fn build_list(&self, write: impl Fn(usize, &mut [i32]) + Sync) -> Result<Indices> {
        let bounds = self.list().ints();
        Indices::build(self.total(), |out| {
            let out = Disjoint::new(out);
            threads::for_each_range(self.count(), threads::GRAIN / 8, |segments| {
                // SAFETY: segments don't overlap.
                segments
                    .for_each(|segment| write(segment, unsafe { out.part(bounds.span(segment)) }));
            });
        })
    }

    /// The segment of each entry.
    pub fn segment_of_each_entry(&self) -> Result<Indices> {
        // Whole windows are written, since a loop that ends with its segment is mispredicted.
        const WINDOW: usize = 16;
        let segments = Segments::Ragged(self.clone());
        Indices::build(self.total(), |out| {
            let out = Disjoint::new(out);
            segments.for_each_task(1, |task| {
                // SAFETY: each entry belongs to one task.
                let out = unsafe { out.part(task.entries.clone()) };
                for (segment, span) in task.segments.clone().zip(segments.spans(task)) {
                    let rest = &mut out[span.start - task.entries.start..];
                    match rest.first_chunk_mut::<WINDOW>().filter(|_| span.len() <= WINDOW) {
                        Some(window) => *window = [segment as i32; WINDOW],
                        None => rest[..span.len()].fill(segment as i32),
                    }
                }
            });
        })
    }
}

impl Footprint for Offsets {
    fn tally(&self, tally: &mut Tally) {
        tally.shared(&self.0, |(bounds, tasks, _), tally| {
            bounds.tally(tally);
            tally.add(tasks.get().map_or(0, |tasks| size_of_val(&tasks[..])));
        });
    }
}

impl PartialEq for Offsets {
    fn eq(&self, other: &Self) -> bool {
        self.list() == other.list()
    }
}
