//! Map, compact, scan and fold of a [`Rule`], on the device that its lists call for.
//!
//! With sorting, and the searches within rules, these are all that pattern algebra needs. A result
//! whose size depends on the data reads that size from a GPU, and nothing else.

use std::ops::Range;

use super::{Extent, Indices, Rule};
use crate::threads::{self, GRAIN};
use crate::{Answer, Backend, Device, Fold, Result, rule};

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
