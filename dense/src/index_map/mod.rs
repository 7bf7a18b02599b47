//! Moving values by a list of positions, and the adjoint of that move.

mod check;
mod pairs;

use std::sync::{Arc, OnceLock};

pub use pairs::PairSums;

use crate::index::rows;
use crate::pointwise::formulas;
use crate::{
    Array, Device, Extent, Fold, Groups, Indices, Kernel, Offsets, Result, Segments, rule, shape,
    sort_order,
};

/// The most sources for which the groups of any remembered map are kept.
const MAX_REMEMBERED_BOUND: usize = 1 << 12;

/// Gives each of `len` targets one of `bound` sources. Cheap to clone.
///
/// [`gather`](Self::gather) copies from sources to targets and [`sum`](Self::sum) adds targets up
/// into their sources, so each is the other's backward.
///
/// The constructors panic on a list that is out of range. That no source is listed twice is only a
/// hint, which is checked before the faster sum relies on it.
#[derive(Clone)]
pub struct IndexMap(Arc<Map>);

struct Map {
    sources: Indices,
    bound: usize,
    kind: Kind,
    groups: OnceLock<Groups>,
}

crate::footprint!(IndexMap: 0);
crate::footprint!(Map: sources, groups);
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Every target has a source.
    Total,
    /// Some targets may have none.
    Partial,
    /// Partial, and no source is listed twice.
    Injective,
    /// Every source is listed once.
    Permutation,
}

impl IndexMap {
    fn of_kind(kind: Kind, sources: Indices, bound: usize) -> Self {
        sources.assert_within(Extent::new(bound, matches!(kind, Kind::Partial | Kind::Injective)));
        Self(Arc::new(Map { sources, bound, kind, groups: OnceLock::new() }))
    }

    /// A map from a list whose elements are below `bound`.
    pub fn new(sources: Indices, bound: usize) -> Self {
        Self::of_kind(Kind::Total, sources, bound)
    }

    /// [`new`](Self::new) for a list that might have named [no source](Indices::NONE), but doesn't.
    pub fn total(sources: Indices, bound: usize) -> Result<Self> {
        if sources.home() == Device::Cpu {
            return Ok(Self::new(sources, bound));
        }
        let source = rule!([sources], |target| sources.at(target));
        Indices::map(sources.len(), Extent::Below(bound), source).map(|list| Self::new(list, bound))
    }

    /// A map in which a target may have [no source](Indices::NONE).
    pub fn partial(sources: Indices, bound: usize) -> Self {
        Self::of_kind(Kind::Partial, sources, bound)
    }

    /// A partial map that lists no source twice.
    pub fn injective(sources: Indices, bound: usize) -> Self {
        Self::of_kind(Kind::Injective, sources, bound)
    }

    /// A map that lists every source once.
    pub fn permutation(sources: Indices) -> Self {
        let bound = sources.len();
        Self::of_kind(Kind::Permutation, sources, bound)
    }

    /// A map whose groups are known.
    pub fn grouped(sources: Indices, groups: Groups) -> Self {
        let Groups { offsets, members } = &groups;
        assert_eq!(offsets.total(), sources.len());
        if let Some(members) = members {
            assert_eq!(members.len(), sources.len());
            members.assert_within(Extent::Below(sources.len()));
        }
        let map = Self::new(sources, offsets.count());
        map.0.groups.get_or_init(|| groups);
        map
    }

    /// [`Array::remembered`] for a map.
    pub fn remembered(
        index: &Array,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let map = index.remembered(name, arguments, build)?;
        // Groups take memory for each source, so those of a short list go with their use.
        if map.bound() <= MAX_REMEMBERED_BOUND.max(4 * map.targets()) {
            return Ok(map);
        }
        let Map { ref sources, bound, kind, .. } = *map.0;
        Ok(Self(Arc::new(Map { sources: sources.clone(), bound, kind, groups: OnceLock::new() })))
    }

    /// The source of each target.
    pub fn sources(&self) -> &Indices {
        &self.0.sources
    }

    /// The number of targets.
    pub fn targets(&self) -> usize {
        self.0.sources.len()
    }

    /// The number of sources.
    pub fn bound(&self) -> usize {
        self.0.bound
    }

    /// Whether every target is sure to have a source.
    pub fn is_total(&self) -> bool {
        matches!(self.0.kind, Kind::Total | Kind::Permutation)
    }

    /// Whether it is known that no source is listed twice.
    pub(crate) fn is_injective(&self) -> bool {
        matches!(self.0.kind, Kind::Injective | Kind::Permutation)
    }

    /// The targets of each source.
    pub fn groups(&self) -> Result<&Groups> {
        if let Some(groups) = self.0.groups.get() {
            return Ok(groups);
        }
        let groups = match self.is_total() {
            true => Groups::by(self.sources(), self.bound(), None)?.0,
            false => Groups::by_partial(self.sources(), self.bound())?,
        };
        Ok(self.0.groups.get_or_init(|| groups))
    }

    /// Each target's slice of `x` along `dim`; zero where it has no source.
    pub fn gather(&self, x: &Array, dim: usize) -> Result<Array> {
        assert_eq!(x.shape()[dim], self.bound());
        let compact = x.unexpanded();
        if compact.shape()[dim] == 1 && self.0.kind == Kind::Total {
            return compact.expand(&shape::resized(x.shape(), dim, self.targets()));
        }
        rows::gather(x, dim, self.sources())
    }

    /// For each source, the sum of its targets' slices of `x` along `dim`.
    pub fn sum(&self, x: &Array, dim: usize) -> Result<Array> {
        assert_eq!(x.shape()[dim], self.targets());
        let x = x.transpose(0, dim);
        let scatters = matches!(self.0.kind, Kind::Permutation | Kind::Injective)
            && (x.numel() == 0 || self.sources().is_distinct(self.bound())?);
        let sums = if scatters && self.0.kind == Kind::Permutation {
            self.sources().scatter_rows(&x)?
        } else if scatters {
            let shape = shape::resized(x.shape(), 0, self.bound());
            let mut out = Array::zeros(&shape, x.dtype(), x.device())?;
            rows::scatter(&x, self.sources(), &mut out)?;
            out
        } else if self.is_mostly_unlisted(x.device()) {
            let shape = shape::resized(x.shape(), 0, self.bound());
            let mut out = Array::zeros(&shape, x.dtype(), x.device())?;
            self.add_sum_to(&x, 0, &mut out)?;
            out
        } else {
            self.fold(&x, Fold::Sum)?.to_dtype(x.dtype())?
        };
        Ok(sums.transpose(0, dim))
    }

    /// Whether clearing a sum's result on `device` beats folding each of its empty groups.
    pub(crate) fn is_mostly_unlisted(&self, device: Device) -> bool {
        self.lists_few(0, device) && self.targets() < self.bound() / 16
    }

    /// Whether [`add_sum_to`](Self::add_sum_to) along `dim` beats a sum over all sources on `device`.
    pub fn lists_few(&self, dim: usize, device: Device) -> bool {
        // Only rows are added all at once.
        device.has(Kernel::AddInPlace)
            && self.targets() < self.bound() / if dim == 0 { 4 } else { 64 }
    }

    /// Adds [`sum(x, dim)`](Self::sum) to the writable `total` on the CPU. It costs what is listed,
    /// however many sources there are.
    pub fn add_sum_to(&self, x: &Array, dim: usize, total: &mut Array) -> Result<()> {
        let kept = self.sources().present()?;
        let order = sort_order(&[(&self.sources().pick(&kept)?, self.bound())], kept.len())?;
        let members = kept.reordered(order.as_ref())?;
        let sorted = self.sources().pick(&members)?;
        let (offsets, listed) = Offsets::of_runs(std::slice::from_ref(&sorted), sorted.len())?;
        let listed = sorted.pick(&listed)?;
        let sums = Segments::Ragged(offsets).fold_members(
            &x.transpose(0, dim),
            Some(&members),
            Fold::Sum,
        )?;
        // Rounded as `sum` rounds them, so that a gradient is the same either way.
        let sums = sums.to_dtype(x.dtype())?;
        if dim > 0 {
            return listed.iter().enumerate().try_for_each(|(nth, source)| {
                total.add_at(&[(dim, source)], &sums.narrow(0, nth, 1).transpose(0, dim))
            });
        }
        let mut rows = listed.gather_rows(total)?;
        rows.update(&formulas::ADD, &[(&sums).into()])?;
        rows::scatter(&rows, &listed, total)
    }

    /// For each source, the fold of its targets' rows of `x`, in the widened dtype.
    pub fn fold(&self, x: &Array, fold: Fold) -> Result<Array> {
        let Groups { offsets, members } = self.groups()?;
        Segments::Ragged(offsets.clone()).fold_members(x, members.as_ref(), fold)
    }
}
