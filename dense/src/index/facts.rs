//! What kernels trust about a list: the range of its positions, and that none is listed twice.
//!
//! Code that knows a fact from how it made the list says so. Otherwise the list is read, once, when
//! a kernel first needs the fact. So no safe call can bring unchecked positions to `unsafe` code.
//!
//! A GPU's list is never read for that. Whatever makes one states its extent, which is all that the
//! memory safety of a GPU's kernels rests on.

use std::sync::OnceLock;

use super::{Indices, Ints, is_sorted};
use crate::memory::try_filled;
use crate::simd::vectorized;
use crate::threads::{self, GRAIN};
use crate::{Device, Result, ensure};

/// What the elements of a list may be.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    /// Positions below this bound.
    Below(usize),
    /// Those, and [`Indices::NONE`].
    BelowOrNone(usize),
}

impl Extent {
    pub(crate) fn new(bound: usize, has_none: bool) -> Self {
        if has_none { Self::BelowOrNone(bound) } else { Self::Below(bound) }
    }

    pub(super) fn bound(self) -> usize {
        let (Self::Below(bound) | Self::BelowOrNone(bound)) = self;
        bound
    }

    pub(super) fn has_none(self) -> bool {
        matches!(self, Self::BelowOrNone(_))
    }

    /// The least extent that covers both.
    pub(super) fn joined(self, other: Self) -> Self {
        Self::new(self.bound().max(other.bound()), self.has_none() || other.has_none())
    }

    fn covers(self, other: Self) -> bool {
        other.bound() <= self.bound() && (self.has_none() || !other.has_none())
    }
}

#[derive(Clone, Default)]
pub(super) struct Facts {
    /// It may be wider than the list needs.
    pub(super) extent: OnceLock<Extent>,
    pub(super) is_distinct: OnceLock<bool>,
    /// Only a hint, which saves a GPU a sort. The host looks for itself.
    is_sorted: OnceLock<()>,
}

impl Indices {
    pub(super) fn known_within(self, extent: Extent) -> Self {
        self.0.facts.extent.get_or_init(|| extent);
        self
    }

    /// The list, which need not be read to know its `extent`.
    ///
    /// # Safety
    /// All elements are within it.
    #[must_use]
    pub unsafe fn assume_within(self, extent: Extent) -> Self {
        self.known_within(extent)
    }

    pub(crate) fn known_distinct(self) -> Self {
        self.0.facts.is_distinct.get_or_init(|| true);
        self
    }

    /// The list, which the caller knows never to fall.
    #[must_use]
    pub fn assume_sorted(self) -> Self {
        self.0.facts.is_sorted.get_or_init(|| ());
        self
    }

    /// Whether someone has said that the list never falls.
    pub fn is_known_sorted(&self) -> bool {
        self.0.facts.is_sorted.get().is_some()
    }

    /// An extent that covers the elements.
    pub(super) fn extent(&self) -> Extent {
        *self.0.facts.extent.get_or_init(|| self.least_extent())
    }

    pub(crate) fn known_permutation(self) -> Self {
        let len = self.len();
        self.known_within(Extent::Below(len)).known_distinct()
    }

    /// Panics unless all elements are within `extent`. Users' indices are checked before this.
    #[track_caller]
    pub fn assert_within(&self, extent: Extent) {
        let least = || self.if_on_host().map_or_else(|| self.extent(), Self::least_extent);
        assert!(
            self.is_empty() || extent.covers(self.extent()) || extent.covers(least()),
            "a list of positions is {:?}, not {extent:?}",
            least()
        );
    }

    fn least_extent(&self) -> Extent {
        #[inline(always)]
        fn limits<T: Copy + Ord + Default + Into<i64>>(list: &[T]) -> [i64; 2] {
            // Two variables, since a fold over a pair is not vectorised.
            let mut low = list.first().copied().unwrap_or_default();
            let mut high = low;
            for &next in list {
                low = if next < low { next } else { low };
                high = if next > high { next } else { high };
            }
            [low.into(), high.into()]
        }
        let ints = self.ints();
        let parts = threads::map_ranges(self.len(), 8 * GRAIN, |range| {
            vectorized(
                #[inline(always)]
                || match ints {
                    Ints::Narrow(list) => limits(&list[range]),
                    Ints::Wide(list) => limits(&list[range]),
                },
            )
        });
        let [low, high] =
            parts.iter().fold([0, -1], |[low, high], part| [part[0].min(low), part[1].max(high)]);
        let bound = if low < -1 { usize::MAX } else { (high as usize).wrapping_add(1) };
        Extent::new(bound, low < 0)
    }

    /// Whether no position is listed twice. All of them are below `bound`. On a GPU, where writes
    /// that meet only give a wrong number, the caller's hint is taken.
    pub(crate) fn is_distinct(&self, bound: usize) -> Result<bool> {
        if let Some(&known) = self.0.facts.is_distinct.get() {
            return Ok(known);
        }
        if self.home() != Device::Cpu {
            return Ok(true);
        }
        let is_distinct = is_sorted(&[self], self.len(), true) || {
            let mut seen = try_filled(0u64, bound.div_ceil(64))?;
            self.iter().filter(|&position| position != Self::NONE).all(|position| {
                let (word, bit) = (&mut seen[position / 64], 1 << (position % 64));
                std::mem::replace(word, *word | bit) & bit == 0
            })
        };
        Ok(*self.0.facts.is_distinct.get_or_init(|| is_distinct))
    }

    /// Fails unless tasks can each write the row that an element names, without meeting.
    pub(crate) fn check_disjoint(&self, extent: Extent) -> Result<()> {
        self.assert_within(extent);
        ensure!(self.is_distinct(extent.bound())?, Index, "a row to write is listed twice");
        Ok(())
    }
}
