//! The bounds of ragged segments.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Segments;
use super::tasks::{self, Task};
use crate::memory::{Footprint, Tally};
use crate::pointwise::{self, formulas};
use crate::threads::Disjoint;
use crate::{
    Answer, Argument, Array, Backend, DType, Device, Extent, Indices, Ints, MAX_ENTRIES, Result,
    Rule, RuleOperand, ensure, is_sorted, rule, threads,
};

/// Where each of `count` consecutive segments starts, and where the last one ends. Cheap to clone.
///
/// The bounds start at 0 and never fall. Kernels rest on that.
#[derive(Clone)]
pub struct Offsets(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) bounds: Indices,
    total: usize,
    tasks: OnceLock<Vec<Task>>,
    pub(super) longest: OnceLock<usize>,
}

impl Offsets {
    /// From bounds on the host.
    pub(crate) fn new(bounds: Indices) -> Self {
        let total = bounds.ints().at(bounds.len() - 1);
        Self::with_total(bounds, total)
    }

    /// From bounds that the host need not read.
    pub(crate) fn with_total(bounds: Indices, total: usize) -> Self {
        let (bounds, (tasks, longest)) = (bounds.assume_sorted(), Default::default());
        Self(Arc::new(Inner { bounds, total, tasks, longest }))
    }

    /// The same offsets, at home on `device`.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.list().home() {
            return Ok(self.clone());
        }
        let moved = match self.list().to_device(device)? {
            bounds if device == Device::Cpu => Self::new(bounds),
            bounds => Self::with_total(bounds, self.total()),
        };
        self.longest().inspect(|&longest| _ = moved.0.longest.set(longest));
        Ok(moved)
    }

    /// [`from_fn`](Self::from_fn) for a rule, which must end at `total`.
    pub fn map<F: Fn(usize) -> usize + Sync>(
        count: usize,
        total: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        Indices::check_len(total)?;
        Self::checked(Indices::map(count.saturating_add(1), Extent::Below(total + 1), rule)?, total)
    }

    fn checked(bounds: Indices, total: usize) -> Result<Self> {
        let count = bounds.len() - 1;
        let falls = match is_sorted(&[&bounds], count + 1, false) {
            true => Answer::known(count),
            false => {
                Answer::first(count, rule!([bounds], |nth| bounds.at(nth) > bounds.at(nth + 1)))?
            }
        };
        let [first, last] = [0, count].map(|position| Answer::element(&bounds, position));
        let rise = Answer::get_each([first, last, falls])? == [0, total, count];
        ensure!(rise, Index, "offsets must start at 0 and never fall");
        Ok(Self::with_total(bounds, total))
    }

    /// The offsets with `bound(0)` to `bound(count)`. Fails unless they start at 0 and never fall.
    pub fn from_fn(count: usize, bound: impl Fn(usize) -> usize + Sync) -> Result<Self> {
        let total = bound(count);
        Indices::check_len(total)?;
        Self::checked(Indices::from_fn(count.saturating_add(1), MAX_ENTRIES + 1, bound)?, total)
    }

    /// `count` segments, whose lengths `rule` gives.
    pub(crate) fn scan<F: Fn(usize) -> usize + Sync>(
        count: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device.backend() {
            Backend::Cpu => Self::from_lengths((0..count).map((rule.bind)())),
            Backend::Cuda => {
                let (bounds, total) = rule.code.running_sums(count, None)?;
                Ok(Self::with_total(bounds, total))
            }
        }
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

    /// A segment for each run of equal entries of the sorted `keys`, and its first entry.
    pub fn of_runs(keys: &[Indices], len: usize) -> Result<(Self, Indices)> {
        let starts = Indices::compact(len, rule!([keys], |entry| keys.rises(entry)))?;
        let count = starts.len();
        let bound =
            rule!([starts, count, len], |run| if run < count { starts.at(run) } else { len });
        Ok((Self::with_total(Indices::map(count + 1, Extent::Below(len + 1), bound)?, len), starts))
    }

    /// The segments that have entries, and their old numbers.
    pub fn without_empty(&self) -> Result<(Self, Indices)> {
        let (bounds, total) = (self, self.total());
        let kept = Indices::compact(
            self.count(),
            rule!([bounds], |nth| bounds.at(nth) < bounds.at(nth + 1)),
        )?;
        let count = kept.len();
        let bound = rule!([bounds, kept, count, total], |nth| if nth < count {
            bounds.at(kept.at(nth))
        } else {
            total
        });
        Ok((
            Self::with_total(Indices::map(count + 1, Extent::Below(total + 1), bound)?, total),
            kept,
        ))
    }

    /// The `segments` by themselves, and their entries.
    pub fn slice(&self, segments: Range<usize>) -> Result<(Self, Range<usize>)> {
        if segments == (0..self.count()) {
            return Ok((self.clone(), 0..self.total()));
        }
        let (bounds, first) = (self, segments.start);
        let [start, end] =
            Answer::get_each([first, segments.end].map(|at| Answer::element(self.list(), at)))?;
        let bound = rule!([bounds, first, start], |nth| bounds.at(first + nth) - start);
        let bounds = Indices::map(segments.len() + 1, Extent::Below(end - start + 1), bound)?;
        Ok((Self::with_total(bounds, end - start), start..end))
    }

    /// The `chosen` segments side by side, and the old number of each of their entries. "No
    /// position" gives an empty one.
    pub fn select(&self, chosen: &Indices) -> Result<(Self, Indices)> {
        let bounds = self;
        let length = rule!([bounds, chosen], |nth| {
            let segment = chosen.at(nth);
            if segment == NONE { 0 } else { bounds.at(segment + 1) - bounds.at(segment) }
        });
        let offsets = Self::scan(chosen.len(), length)?;
        let entries = match offsets.list().home().backend() {
            Backend::Cpu => {
                let (bounds, chosen) = (self.list().ints(), chosen.ints());
                offsets.build_list(|nth, out| {
                    let first = if out.is_empty() { 0 } else { bounds.at(chosen.at(nth)) };
                    out.iter_mut().zip(first..).for_each(|(out, at)| *out = at as i32);
                })?
            }
            Backend::Cuda => {
                let offsets = &offsets;
                let old = rule!([bounds, chosen, offsets], |entry| {
                    let nth = offsets.segment_of(entry);
                    bounds.at(chosen.at(nth)) + entry - offsets.at(nth)
                });
                Indices::map(offsets.total(), Extent::Below(self.total()), old)?
            }
        };
        Ok((offsets, entries))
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

    /// Like [`counting`](Self::counting), for sorted keys. A GPU's may end with "no position".
    pub(crate) fn of_sorted(keys: &Indices, count: usize) -> Result<Self> {
        match keys.home().backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                // A search never ends earlier for a larger key, so the bounds rise whatever the keys are.
                let len = keys.len();
                let bound = rule!([keys, len], |key| keys.search(0, len, key));
                let bounds = Indices::map(count.saturating_add(1), Extent::Below(len + 1), bound)?;
                return Ok(Self::with_total(bounds, len));
            }
        }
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

    /// The number of segments.
    #[inline]
    pub fn count(&self) -> usize {
        self.list().len() - 1
    }

    /// The entries in all segments together. On a GPU, those without a key count too.
    pub fn total(&self) -> usize {
        self.0.total
    }

    /// The `count + 1` bounds.
    pub fn list(&self) -> &Indices {
        &self.0.bounds
    }

    /// The `count + 1` bounds of offsets that are at home on the host, for a loop.
    #[inline]
    #[track_caller]
    pub fn bounds(&self) -> &[i32] {
        self.list().narrow()
    }

    /// The entries of one segment, on the host.
    #[inline]
    #[track_caller]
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
    pub(crate) fn tasks(&self) -> &[Task] {
        self.0.tasks.get_or_init(|| tasks::split_ragged(self.bounds()))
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
        match self.list().home().backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                let (bounds, count) = (self, self.count());
                let segment = rule!([bounds], |entry| bounds.segment_of(entry));
                return Indices::map(self.total(), Extent::Below(count), segment)
                    .map(Indices::assume_sorted);
            }
        }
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
        // SAFETY: each element is the number of a segment.
        .map(|list| unsafe { list.assume_within(Extent::Below(self.count())) }.assume_sorted())
    }
}

impl RuleOperand for Offsets {
    type OnHost<'a> = Ints<'a>;

    #[inline]
    fn argument(&self) -> Argument<'_> {
        self.list().argument()
    }

    #[inline]
    fn on_host(&self) -> Ints<'_> {
        self.list().ints()
    }
}

impl Footprint for Offsets {
    fn tally(&self, tally: &mut Tally) {
        tally.shared(&self.0, |Inner { bounds, tasks, .. }, tally| {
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
