//! Map, compact, scan and fold of a [`Rule`], on the device that its lists call for.
//!
//! With sorting, and the searches within rules, these are all that pattern algebra needs. A result
//! whose size depends on the data reads that size from a GPU, and nothing else.

use std::ops::Range;

use super::rule::Code;
use super::{Extent, Indices, Rule};
use crate::cuda::{BLOCK, Launch};
use crate::threads::{self, GRAIN};
use crate::{Answer, Array, Backend, DType, Device, Fold, Result, ensure, rule};

const SOURCE: &str = include_str!("primitives.cu");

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
        match rule.code.device.backend() {
            Backend::Cpu => Self::from_fn(len, extent.bound(), (rule.bind)()),
            Backend::Cuda => rule.code.map(len, extent),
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

    /// The places in the list that don't hold [`NONE`](Self::NONE).
    pub(crate) fn present(&self) -> Result<Self> {
        let list = self;
        Self::compact(self.len(), rule!([list], |nth| list.at(nth) != NONE))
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
        match rule.code.device.backend() {
            Backend::Cpu => Self::filter(len, (rule.bind)()),
            Backend::Cuda => rule.code.compact(count, len),
        }
    }
}

impl Answer {
    /// The element of `list` at `position`.
    pub fn element(list: &Indices, position: usize) -> Self {
        match list.home().backend() {
            Backend::Cpu => Self::known(list.ints().at(position)),
            Backend::Cuda => Self::of_parts(list.0.original.narrow(0, position, 1), Fold::Sum),
        }
    }

    /// The first position below `len` at which `rule` holds, or else `len`.
    pub fn first<F: Fn(usize) -> bool + Sync>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device.backend() {
            _ if len == 0 => Ok(Self::known(0)),
            Backend::Cpu => Ok(Self::known(threads::position(len, (rule.bind)()).unwrap_or(len))),
            Backend::Cuda => Ok(Self::of_parts(rule.code.fold(len, Fold::Min, true)?, Fold::Min)),
        }
    }

    /// [`first`](Self::first) among the bools of `mask`.
    pub(crate) fn first_set(mask: &Array) -> Result<Self> {
        match mask.device().backend() {
            Backend::Cpu => {
                Ok(Self::known(mask.nonzero_positions()?.iter().next().unwrap_or(mask.numel())))
            }
            Backend::Cuda => {
                let mask = as_list(mask)?;
                Self::first(mask.len(), rule!([mask], |position| mask.at(position) != 0))
            }
        }
    }

    /// The sum of `rule` over the positions below `len`, in which a truth counts 1. It saturates.
    pub fn sum<T: Into<usize>, F: Fn(usize) -> T + Sync>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device.backend() {
            Backend::Cpu => {
                let term = (rule.bind)();
                let part = |range: Range<usize>| {
                    range.map(|at| term(at).into()).fold(0, usize::saturating_add)
                };
                Ok(Self::known(
                    threads::map_ranges(len, GRAIN, part)
                        .into_iter()
                        .fold(0, usize::saturating_add),
                ))
            }
            Backend::Cuda => Ok(Self::of_parts(rule.code.fold(len, Fold::Sum, false)?, Fold::Sum)),
        }
    }

    /// The largest value of `rule` at the positions below `len`, or 0.
    pub(crate) fn max<F: Fn(usize) -> usize>(
        len: usize,
        rule: Rule<'_, impl FnOnce() -> F>,
    ) -> Result<Self> {
        match rule.code.device.backend() {
            Backend::Cpu => Ok(Self::known((0..len).map((rule.bind)()).max().unwrap_or(0))),
            Backend::Cuda => Ok(Self::of_parts(rule.code.fold(len, Fold::Max, false)?, Fold::Max)),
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

    /// The `count + 1` running sums of the rule, and their `total`.
    pub(crate) fn running_sums(
        &self,
        count: usize,
        total: Option<usize>,
    ) -> Result<(Indices, usize)> {
        Indices::check_len(count.saturating_add(1))?;
        let (parts, total) = self.sums(count, total)?;
        let mut bounds = Array::empty(&[count + 1], DType::I32, self.device)?;
        let ([span, blocks], arrays) = (spans(count), self.arrays()?);
        let launch = Launch::new(SOURCE, "bounds_of_lengths").output(&mut bounds);
        let launch = launch.optional(parts.as_ref()).int(count).int(span);
        // SAFETY: each bound is written once, with a sum of at most `total`, which fits in 32 bits.
        unsafe {
            self.add_to(launch, &arrays).run(blocks * BLOCK)?;
            Ok((Indices::adopt(bounds, Extent::Below(total + 1)), total))
        }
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
