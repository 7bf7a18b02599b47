//! Map, compact, scan and fold of a [`Rule`], on the device that its lists call for.
//!
//! With sorting, and the searches within rules, these are all that pattern algebra needs. A result
//! whose size depends on the data reads that size from a GPU, and nothing else.

use std::ops::Range;

use super::rule::Code;
use super::{Answer, Extent, Indices, Rule};
use crate::cuda::{BLOCK, Launch};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Device, Fold, Offsets, Result, ensure, rule};

pub(super) const SOURCE: &str = include_str!("primitives.cu");

/// The fewest positions for a block. Up to so many, one launch does the work of two.
const MIN_SPAN: usize = 4096;

/// About as many blocks as a card runs at once. Each of them adds up the sums of those before it.
const MAX_SPANS: usize = 1024;

/// The positions that a block takes of `len`, and the number of blocks.
pub(crate) fn spans(len: usize) -> [usize; 2] {
    let span = len.div_ceil(MAX_SPANS).max(1).next_multiple_of(MIN_SPAN);
    [span, len.div_ceil(span).max(1)]
}

impl Indices {
    /// The list of `rule(0)` to `rule(len - 1)`, which must be within `extent`.
    pub fn map<F: Fn(usize) -> usize + Sync>(
        len: usize,
        extent: Extent,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device {
            Device::Cpu => Self::from_fn(len, extent.bound(), (rule.bind)()),
            _ => rule.code.map(len, extent),
        }
    }

    /// The numbers of `range`, at home on `device`.
    pub fn range(range: Range<usize>, device: Device) -> Result<Self> {
        let (first, extent) = (range.start, Extent::Below(range.end));
        let list = Self::map(range.len(), extent, rule!([first], |nth| first + nth).near(device))?;
        Ok(list.known_distinct().assume_sorted())
    }

    /// The list with `amount` added to each element, which stays below `bound`.
    pub fn shifted(&self, amount: usize, bound: usize) -> Result<Self> {
        let list = self;
        Self::map(
            self.len(),
            Extent::Below(bound),
            rule!([list, amount], |nth| list.at(nth) + amount),
        )
    }

    /// So many zeros, at home on `device`.
    pub fn zeros(len: usize, device: Device) -> Result<Self> {
        let zeros = rule!([], |_nth| 0).near(device);
        Self::map(len, Extent::Below(len.min(1)), zeros).map(Self::assume_sorted)
    }

    /// The positions below `len` at which `rule` holds, in order.
    pub fn compact<F: Fn(usize) -> bool + Sync>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        Self::compact_to(None, len, rule)
    }

    /// [`compact`](Self::compact), which need not wait for a GPU if the `count` is known.
    pub fn compact_to<F: Fn(usize) -> bool + Sync>(
        count: Option<usize>,
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device {
            Device::Cpu => Self::filter(len, (rule.bind)()),
            _ => rule.code.compact(count, len),
        }
    }
}

impl Offsets {
    /// `count` segments, whose lengths `rule` gives.
    pub fn scan<F: Fn(usize) -> usize + Sync>(
        count: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device {
            Device::Cpu => Self::from_lengths((0..count).map((rule.bind)())),
            _ => rule.code.offsets(count),
        }
    }

    /// For each segment, as many numbers as it has entries, counting up from `rule(segment)`. All
    /// of them must be below `bound`, which fits in 32 bits.
    pub fn counting_from<F: Fn(usize) -> usize + Sync>(
        &self,
        bound: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Indices> {
        let Rule { code, bind } = rule.near(self.list().home());
        if code.device == Device::Cpu {
            let first = bind();
            return self.build_list(|segment, out| {
                out.iter_mut().zip(first(segment)..).for_each(|(out, at)| *out = at as i32);
            });
        }
        let (bounds, count) = (self, self.count());
        let firsts = code.map(count, Extent::Below(bound + 1))?;
        let number = rule!([bounds, count, firsts], |entry| {
            let segment = bounds.search(1, count, entry + 1) - 1;
            firsts.at(segment) + entry - bounds.at(segment)
        });
        Indices::map(self.total(), Extent::Below(bound), number)
    }
}

impl Answer {
    /// The first position below `len` at which `rule` holds, or else `len`.
    pub fn first<F: Fn(usize) -> bool + Sync>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device {
            _ if len == 0 => Ok(Self::known(0)),
            Device::Cpu => Ok(Self::known(threads::position(len, (rule.bind)()).unwrap_or(len))),
            _ => Ok(Self::of_parts(rule.code.fold(len, Fold::Min, true)?, Fold::Min)),
        }
    }

    /// [`first`](Self::first) among the bools of `mask`.
    pub(crate) fn first_set(mask: &Array) -> Result<Self> {
        if mask.device() == Device::Cpu {
            return Ok(Self::known(
                mask.nonzero_positions()?.iter().next().unwrap_or(mask.numel()),
            ));
        }
        let mask = as_list(mask)?;
        Self::first(mask.len(), rule!([mask], |position| mask.at(position) != 0))
    }

    /// The sum of `rule` over the positions below `len`, in which a truth counts 1. It saturates.
    pub fn sum<T: Into<usize>, F: Fn(usize) -> T + Sync>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        if rule.code.device != Device::Cpu {
            return Ok(Self::of_parts(rule.code.fold(len, Fold::Sum, false)?, Fold::Sum));
        }
        let term = (rule.bind)();
        let part =
            |range: Range<usize>| range.map(|at| term(at).into()).fold(0, usize::saturating_add);
        Ok(Self::known(
            threads::map_ranges(len, GRAIN, part).into_iter().fold(0, usize::saturating_add),
        ))
    }

    /// The largest value of `rule` at the positions below `len`, or 0.
    pub(crate) fn max<F: Fn(usize) -> usize>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device {
            Device::Cpu => Ok(Self::known((0..len).map((rule.bind)()).max().unwrap_or(0))),
            _ => Ok(Self::of_parts(rule.code.fold(len, Fold::Max, false)?, Fold::Max)),
        }
    }
}

impl Code<'_> {
    fn map(&self, len: usize, extent: Extent) -> Result<Indices> {
        Indices::check_len(len)?;
        let (bound, stray) = (extent.bound(), if extent.has_none() { Indices::NONE } else { 0 });
        ensure!(len == 0 || bound != stray, Index, "a position is out of range for size 0");
        let mut out = Array::empty(&[len], Indices::dtype_for(bound), self.device)?;
        let arrays = self.arrays()?;
        let launch =
            Launch::new(SOURCE, "map_rule").output(&mut out).int(len).int(bound).int(stray);
        // SAFETY: a thread writes its own element, and one within `extent`.
        unsafe {
            self.add_to(launch, &arrays).run(len)?;
            Ok(Indices::adopt(out, extent))
        }
    }

    /// Each block's fold of the rule's values, or if it `finds`, of the positions where it holds.
    fn fold(&self, len: usize, fold: Fold, finds: bool) -> Result<Array> {
        let ([span, blocks], arrays) = (spans(len), self.arrays()?);
        let mut parts = Array::empty(&[blocks], DType::I64, self.device)?;
        let launch = Launch::new(SOURCE, "fold_rule").constant(fold as usize).constant(finds);
        let launch = launch.output(&mut parts).int(len).int(span);
        // SAFETY: a block writes its own part.
        unsafe { self.add_to(launch, &arrays).run(blocks * BLOCK) }?;
        Ok(parts)
    }

    /// What a scan needs of its blocks' sums, and the total: `known`, or else read.
    fn sums(&self, len: usize, known: Option<usize>) -> Result<(Option<Array>, usize)> {
        if let (Some(total), [_, 1]) = (known, spans(len)) {
            return Ok((None, total));
        }
        let parts = self.fold(len, Fold::Sum, false)?;
        let total = known.map_or_else(|| Answer::of_parts(parts.clone(), Fold::Sum).get(), Ok)?;
        Indices::check_len(total)?;
        Ok((Some(parts), total))
    }

    fn compact(&self, count: Option<usize>, len: usize) -> Result<Indices> {
        let (parts, count) = match count.filter(|&count| count == 0 || len == 0) {
            Some(_) => (None, 0),
            None => self.sums(len, count)?,
        };
        let mut out = Array::empty(&[count], Indices::dtype_for(len), self.device)?;
        let ([span, blocks], arrays) = (spans(len), self.arrays()?);
        let launch = Launch::new(SOURCE, "compact_rule").output(&mut out).int(count);
        let launch = launch.optional(parts.as_ref()).int(len).int(span);
        // SAFETY: each element is written once, with a position below `len`.
        unsafe {
            self.add_to(launch, &arrays).run(if count == 0 { 0 } else { blocks * BLOCK })?;
            Ok(Indices::adopt(out, Extent::Below(len)).assume_sorted())
        }
    }

    fn offsets(&self, count: usize) -> Result<Offsets> {
        let (bounds, total) = self.bounds(count, None)?;
        // SAFETY: they are the running sums of lengths with this total, which fits in 32 bits.
        Ok(Offsets::with_total(unsafe { Indices::adopt(bounds, Extent::Below(total + 1)) }, total))
    }

    /// The `count + 1` running sums of the rule, and their `total`.
    pub(super) fn bounds(&self, count: usize, total: Option<usize>) -> Result<(Array, usize)> {
        Indices::check_len(count.saturating_add(1))?;
        let (parts, total) = self.sums(count, total)?;
        let mut bounds = Array::empty(&[count + 1], DType::I32, self.device)?;
        let ([span, blocks], arrays) = (spans(count), self.arrays()?);
        let launch = Launch::new(SOURCE, "bounds_of_lengths").output(&mut bounds);
        let launch = launch.optional(parts.as_ref()).int(count).int(span);
        // SAFETY: each bound is written once.
        unsafe { self.add_to(launch, &arrays).run(blocks * BLOCK) }?;
        Ok((bounds, total))
    }
}

/// A mask on a GPU, whose rules read elements of any width.
fn as_list(mask: &Array) -> Result<Indices> {
    mask.contiguous()?.reshape(&[mask.numel()]).map(Indices::from_array)
}

/// The positions at which the bools of `mask`, on a GPU, hold.
pub(super) fn nonzero(mask: &Array) -> Result<Indices> {
    let mask = as_list(mask)?;
    Indices::compact(mask.len(), rule!([mask], |position| mask.at(position) != 0))
}
