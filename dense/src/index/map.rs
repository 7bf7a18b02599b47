//! Moving values by a list of positions, and the adjoint of that move.

use std::sync::{Arc, OnceLock};

use super::{Extent, Indices, Ints, cuda, rows, sort_cuda, sort_order};
use crate::cuda::fault::Epoch;
use crate::pointwise::formulas;
use crate::threads;
use crate::{
    Array, DType, Device, Dims, Fold, Offsets, Result, Segments, bail, ensure, rule, shape,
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
crate::footprint!(Groups: offsets, members);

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

/// The targets of each source, in their order.
#[derive(Clone)]
pub struct Groups {
    /// Where each source's targets lie in `members`.
    pub offsets: Offsets,
    /// The targets, sorted by source. `None` if they are in that order already.
    pub members: Option<Indices>,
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

    /// A map from a user's integers, in row-major order. Fails on one outside `0..bound`;
    /// on a GPU, the next read fails instead.
    pub fn from_index(index: &Array, bound: usize) -> Result<Self> {
        Self::remembered(index, "rows", &[bound], || Self::checked(index, bound))
    }

    /// The map that `build` derives from `index` and `arguments`. The buffer of `index` keeps it
    /// under `name`, so an equal view finds it too.
    pub fn remembered(
        index: &Array,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let view = index.runs().into_iter().flat_map(<[usize; 2]>::from);
        // A list that a GPU has not finished checking may turn out to be bad.
        let key: Dims =
            view.chain([index.offset(), Epoch::now().0]).chain(arguments.iter().copied()).collect();
        let map = index.source().derived.get_or_build(name, &key, build)?;
        // Groups take memory for each source, so those of a short list go with their use.
        if map.bound() <= MAX_REMEMBERED_BOUND.max(4 * map.targets()) {
            return Ok(map);
        }
        let Map { ref sources, bound, kind, .. } = *map.0;
        Ok(Self(Arc::new(Map { sources: sources.clone(), bound, kind, groups: OnceLock::new() })))
    }

    fn checked(index: &Array, bound: usize) -> Result<Self> {
        check_index_type(index)?;
        if index.device() != Device::Cpu {
            return Ok(Self::new(
                cuda::checked_sources(index, bound, &[(1, 0)], 1, bound, None)?,
                bound,
            ));
        }
        let index = check_index(index, bound)?;
        let ints = Ints::of(&index);
        Ok(Self::new(Indices::from_fn(index.numel(), bound, |target| ints.at(target))?, bound))
    }

    /// The map of `gather`: each element of `index` names the element of a contiguous array of
    /// `shape` that has its coordinates, but its value at `dim`.
    pub fn from_index_along(index: &Array, shape: &[usize], dim: usize) -> Result<Self> {
        let arguments = shape::join(&[index.shape(), shape, &[dim, shape.len()]]);
        Self::remembered(index, "elements", &arguments, || Self::checked_along(index, shape, dim))
    }

    fn checked_along(index: &Array, shape: &[usize], dim: usize) -> Result<Self> {
        check_index_type(index)?;
        let bound = shape::count(shape)?;
        let mut strides = shape::row_major_strides(shape);
        let step = std::mem::take(&mut strides[dim]);
        let runs = crate::array::walk::runs(index.shape(), &strides);
        if index.device() != Device::Cpu {
            let mut sizes = index.shape().iter().zip(shape).enumerate();
            assert!(sizes.all(|(at, (picked, size))| at == dim || picked <= size));
            let sources = cuda::checked_sources(index, shape[dim], &runs, step, bound, None)?;
            // One pick along `dim`, as for labels, names no element twice: its sum needs no sort.
            return Ok(match index.shape()[dim] {
                1 => Self::injective(sources.known_distinct(), bound),
                _ => Self::new(sources, bound),
            });
        }
        let index = check_index(index, shape[dim])?;
        let ints = Ints::of(&index);
        let source = |target: usize| {
            let (mut rest, mut source) = (target, ints.at(target) * step);
            for &(size, stride) in runs[1..].iter().rev() {
                (rest, source) = (rest / size, source + rest % size * stride);
            }
            source + rest * runs[0].1
        };
        Ok(Self::new(Indices::from_fn(index.numel(), bound, source)?, bound))
    }

    /// For labels on a GPU, each one's class. The label `ignored` has none, and a stray one fails
    /// the next read.
    pub fn classes_of_gpu_labels(labels: &Array, classes: usize, ignored: i64) -> Result<Self> {
        check_index_type(labels)?;
        let sources = cuda::checked_sources(labels, classes, &[(1, 0)], 1, classes, Some(ignored))?;
        Ok(Self::partial(sources, classes))
    }

    /// Likewise for `[batch, inner]` labels, each one's element among `[batch, classes, inner]` scores.
    pub fn elements_of_gpu_labels(
        labels: &Array,
        scores: [usize; 3],
        ignored: i64,
    ) -> Result<Self> {
        check_index_type(labels)?;
        let ([batch, classes, inner], count) = (scores, shape::count(&scores)?);
        assert_eq!(labels.numel(), batch * inner);
        let starts = [(batch, classes * inner), (inner, 1)];
        let sources = cuda::checked_sources(labels, classes, &starts, inner, count, Some(ignored))?;
        Ok(Self::injective(sources.known_distinct(), count))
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

    /// The targets that have a source.
    fn with_source(&self) -> Result<Indices> {
        let sources = self.sources();
        Indices::compact(self.targets(), rule!([sources], |target| sources.at(target) != NONE))
    }

    /// The targets of each source.
    pub fn groups(&self) -> Result<&Groups> {
        if let Some(groups) = self.0.groups.get() {
            return Ok(groups);
        }
        if self.sources().home() != Device::Cpu && !self.is_total() {
            let groups = sort_cuda::group(self.sources(), self.bound())?;
            return Ok(self.0.groups.get_or_init(|| groups));
        }
        let kept = (!self.is_total()).then(|| self.with_source()).transpose()?;
        let sources = self.sources().reordered(kept.as_ref())?;
        let (Groups { offsets, members: order }, _) = Groups::by(&sources, self.bound(), None)?;
        let members = match kept {
            Some(kept) => Some(kept.reordered(order.as_ref())?),
            None => order,
        };
        Ok(self.0.groups.get_or_init(|| Groups { offsets, members }))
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
        } else {
            self.fold(&x, Fold::Sum)?.to_dtype(x.dtype())?
        };
        Ok(sums.transpose(0, dim))
    }

    /// Whether [`add_sum_to`](Self::add_sum_to) along `dim` beats a sum over all sources.
    pub fn lists_few(&self, dim: usize) -> bool {
        // Only rows are added all at once.
        self.targets() < self.bound() / if dim == 0 { 4 } else { 64 }
    }

    /// Adds [`sum(x, dim)`](Self::sum) to the writable `total` on the CPU. It costs what is listed,
    /// however many sources there are.
    pub fn add_sum_to(&self, x: &Array, dim: usize, total: &mut Array) -> Result<()> {
        let kept = self.with_source()?;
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
                total.add_along(dim, source, &sums.narrow(0, nth, 1).transpose(0, dim))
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

fn check_index_type(index: &Array) -> Result<()> {
    let dtype = index.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "an index must be i32 or i64, got {dtype}"
    );
    Indices::check_len(index.numel())
}

/// `index`, contiguous, if all its elements are in `0..bound`.
fn check_index(index: &Array, bound: usize) -> Result<Array> {
    let index = index.contiguous()?;
    let ints = Ints::of(&index);
    if let Some(position) = threads::position(index.numel(), |position| ints.at(position) >= bound)
    {
        let (value, place) = (ints.signed(position), shape::unravel(position, index.shape()));
        bail!(Index, "index {value} (at {place:?}) is out of range for size {bound}");
    }
    Ok(index)
}
