//! Other orders of a graph's edges, in which kernels read and write rows without a detour.

use std::sync::Arc;

use rushlight_dense::{Groups, IndexMap, footprint};
use rushlight_sparse::{Pattern, Projection};

use super::edges::{Reordered, get_or_try_init};
use super::{Edges, Graph};
use crate::{Device, Result, Tensor};

/// The edges grouped into *slots*, one for each relation and target that some edge has.
pub(crate) struct Slots {
    /// From the sources to the slots, which are sorted by relation.
    pub(crate) graph: Graph,
    /// Each slot's target.
    pub(crate) targets: IndexMap,
    /// How many slots each relation has.
    pub(crate) counts: Vec<usize>,
}

footprint!(Slots: graph, targets);
footprint!(Graph: edges);

impl Edges {
    /// The edges sorted by target, unless they are in that order.
    fn sorted(&self) -> Result<&Option<Reordered>> {
        get_or_try_init(&self.sorted, || {
            let Groups { offsets, members } = self.targets.groups()?;
            let Some(order) = members else { return Ok(None) };
            let sources = IndexMap::new(self.sources.sources().pick(order)?, self.sources.bound());
            let groups = Groups { offsets: offsets.clone(), members: None };
            let targets = IndexMap::grouped(self.targets.sources().pick(order)?, groups);
            Ok(Some(Reordered(
                Arc::new(Self::new(sources, targets)?),
                IndexMap::permutation(order.clone()),
            )))
        })
    }
}

impl Graph {
    /// The graph with the edges into each target together, and otherwise in their order.
    pub(crate) fn sorted_by_target(&self) -> Result<Self> {
        let Some(Reordered(edges, order)) = self.edges.sorted()? else { return Ok(self.clone()) };
        Ok(self.with_edges(edges.clone(), self.map_attr(|attr| attr.gather_by(order, 0))?))
    }

    /// The graph with attributes that are given in the order of [`Self::sorted_by_target`].
    pub(crate) fn with_sorted_attr(&self, attr: &Tensor) -> Result<Self> {
        match self.edges.sorted()? {
            Some(Reordered(_, order)) => self.with_edge_attr(&attr.sum_by(order, 0)?),
            None => self.with_edge_attr(attr),
        }
    }

    /// The slots for `edge_type`, which names one of `count` relations for each edge.
    pub(crate) fn slots(&self, edge_type: &Tensor, count: usize) -> Result<Arc<Slots>> {
        self.remembered("slots", Some(edge_type), &[count], || {
            let relations = IndexMap::from_index(&edge_type.array()?, count)?;
            let lists = vec![relations.sources().clone(), self.targets().sources().clone()];
            let pairs =
                Pattern::from_coordinates(lists, self.num_edges(), &[count, self.num_targets()]);
            let Projection { pattern, map } = pairs.project(&[0, 1])?;
            let offsets = pattern.positions_in(&[0])?.groups()?.offsets.to_device(Device::Cpu)?;
            let counts = (0..count).map(|relation| offsets.span(relation).len()).collect();
            let graph = Self::of(Edges::new(self.sources().clone(), map)?, self.device, true);
            Ok(Arc::new(Slots { graph, targets: pattern.positions_in(&[1])?, counts }))
        })
    }
}
