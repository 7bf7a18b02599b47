//! The ends of a graph's edges, and what is derived from them alone.

use std::sync::{Arc, OnceLock};

use rushlight_dense::{IndexMap, Indices, MAX_ENTRIES, ensure, error};
use rushlight_sparse::{Matrix, Pattern};

use super::memo::Memo;
use crate::{Device, ErrorKind, Result, Tensor};

/// Shared by the graphs that differ only in their attributes.
pub(super) struct Edges {
    pub(super) sources: IndexMap,
    pub(super) targets: IndexMap,
    /// `[targets, sources]`, with an entry for each edge.
    pub(super) matrix: Matrix,
    pattern: OnceLock<Pattern>,
    pub(super) looped: OnceLock<Looped>,
    pub(super) sorted: OnceLock<Option<Reordered>>,
    pub(super) memo: Memo,
}

rushlight_dense::footprint!(Edges: sources, targets, matrix, pattern, looped, sorted);

impl Edges {
    pub(super) fn new(sources: IndexMap, targets: IndexMap) -> Result<Self> {
        check_count(sources.bound().max(targets.bound()))?;
        let matrix = Matrix::of_maps(targets.clone(), sources.clone());
        Ok(Self::with_matrix(sources, targets, matrix))
    }

    fn with_matrix(sources: IndexMap, targets: IndexMap, matrix: Matrix) -> Self {
        let (pattern, looped, sorted, memo) = Default::default();
        Self { sources, targets, matrix, pattern, looped, sorted, memo }
    }

    /// From vectors of sources and targets, which are checked against their `counts`.
    pub(super) fn of_ids(ids: &[Tensor; 2], counts: [usize; 2]) -> Result<Self> {
        let [sources, targets] = [(0, "source"), (1, "target")].map(|(end, name)| {
            check_count(counts[end])?;
            IndexMap::from_index(&ids[end].array()?, counts[end]).map_err(|fault| match fault.kind() {
                ErrorKind::Index => error!(
                    Index,
                    "an edge's {name} is not a node: {fault}; ids count from 0, and the number of \
                     nodes must exceed the largest"
                ),
                _ => fault,
            })
        });
        Self::new(sources?, targets?)
    }

    /// The entries of a `[targets, sources]` pattern, with its caches. It remembers the result.
    pub(super) fn of_pattern(pattern: &Pattern, device: Device) -> Result<Arc<Self>> {
        let ordinal = if let Device::Cuda(ordinal) = device { Some(ordinal) } else { None };
        pattern.view("edges", ordinal.as_slice(), || {
            pattern.shape().iter().try_for_each(|&count| check_count(count))?;
            let (sources, targets) = (pattern.positions_in(&[1])?, pattern.positions_in(&[0])?);
            Ok(Arc::new(Self::with_matrix(sources, targets, pattern.matrix(&[0], &[1])?)))
        })
    }

    /// The edges between the same nodes that `change` makes of the sources and of the targets.
    pub(super) fn map_lists(&self, change: impl Fn(&Indices) -> Result<Indices>) -> Result<Self> {
        let changed =
            |map: &IndexMap| change(map.sources()).map(|list| IndexMap::new(list, map.bound()));
        Self::new(changed(&self.sources)?, changed(&self.targets)?)
    }

    /// The same edges and groups, which share no other edges or weights that were made from them.
    pub(super) fn without_derived(&self) -> Self {
        Self::with_matrix(self.sources.clone(), self.targets.clone(), self.matrix.clone())
    }

    /// The edges turned round, with the same groups.
    pub(super) fn reversed(&self) -> Self {
        Self::with_matrix(self.targets.clone(), self.sources.clone(), self.matrix.t())
    }

    pub(super) fn counts(&self) -> [usize; 2] {
        [self.sources.bound(), self.targets.bound()]
    }

    /// The sources and the targets as `I32` operands. Kernels trust them, so no user may get them.
    pub(super) fn ids(&self, device: Device) -> Result<[Tensor; 2]> {
        let ids = |map: &IndexMap| map.sources().on(device).map(Tensor::constant);
        Ok([ids(&self.sources)?, ids(&self.targets)?])
    }

    /// The COO pattern `[targets, sources]`, with an entry for each edge.
    pub(super) fn pattern(&self) -> Result<&Pattern> {
        get_or_try_init(&self.pattern, || {
            let lists = vec![self.targets.sources().clone(), self.sources.sources().clone()];
            let shape = [self.targets.bound(), self.sources.bound()];
            Ok(Pattern::from_coordinates(lists, self.sources.targets(), &shape))
        })
    }
}

fn check_count(nodes: usize) -> Result<()> {
    ensure!(nodes < MAX_ENTRIES, OutOfMemory, "{nodes} nodes reach the limit of {MAX_ENTRIES}");
    Ok(())
}

/// What `slot` holds. `build` runs outside its lock, since it may run parallel kernels.
pub(super) fn get_or_try_init<T>(
    slot: &OnceLock<T>,
    build: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    match slot.get() {
        Some(value) => Ok(value),
        None => build().map(|value| slot.get_or_init(|| value)),
    }
}

/// The edges that are no loops, followed by a loop for each node.
#[derive(Default)]
pub(super) struct Looped {
    /// `None` if the edges are in that form already, so that no chain of them is kept.
    pub(super) edges: Option<Arc<Edges>>,
    /// How many of the old edges are no loops.
    pub(super) count: usize,
    /// Those edges. Only attributes need this list and the next two.
    pub(super) others: OnceLock<IndexMap>,
    /// The old loops.
    pub(super) loops: OnceLock<IndexMap>,
    /// See [`Edges::attribute_rows`].
    pub(super) attribute_rows: OnceLock<IndexMap>,
}

rushlight_dense::footprint!(Looped: edges, others, loops, attribute_rows);

/// Some or all edges in another order, and the old place of each.
#[derive(Clone)]
pub(super) struct Reordered(pub(super) Arc<Edges>, pub(super) IndexMap);

rushlight_dense::footprint!(Reordered: 0, 1);
