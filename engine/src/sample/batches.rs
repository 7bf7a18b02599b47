//! What samplers give. Ids are `I64`, and all is on the graph's device.

use std::collections::BTreeMap;
use std::ops::Deref;

use crate::Tensor;
use crate::graph::{Graph, HeteroGraph, Relation};

/// A graph is sampled as one with a single kind of node and a single relation.
pub(super) const KIND: &str = "node";

/// The sampled part of a [`HeteroGraph`]. It has all kinds and relations, even if they are empty.
#[derive(Clone, Debug)]
pub struct HeteroBatch {
    pub(super) graph: HeteroGraph,
    pub(super) nodes: BTreeMap<String, Tensor>,
    pub(super) edges: BTreeMap<Relation, Tensor>,
    pub(super) seeds: Tensor,
    pub(super) input_ids: Tensor,
}

impl HeteroBatch {
    /// The drawn edges with their attributes, and the features of their nodes.
    pub fn graph(&self) -> &HeteroGraph {
        &self.graph
    }

    /// For each kind, the old id of each node. The seeds come first in theirs.
    pub fn nodes(&self) -> &BTreeMap<String, Tensor> {
        &self.nodes
    }

    /// For each relation, the old id of each edge.
    pub fn edges(&self) -> &BTreeMap<Relation, Tensor> {
        &self.edges
    }

    /// The old ids of the seeds: a vector of nodes, or `[2, links]`.
    pub fn seeds(&self) -> &Tensor {
        &self.seeds
    }

    /// The position of each seed among all that the loader was given.
    pub fn input_ids(&self) -> &Tensor {
        &self.input_ids
    }

    /// The number of seeds.
    pub fn batch_size(&self) -> usize {
        self.input_ids.shape()[0]
    }
}

/// The sampled part of a [`Graph`]. Its first nodes are the seeds.
#[derive(Clone, Debug)]
pub struct NeighborBatch(pub(super) HeteroBatch);

impl NeighborBatch {
    /// The drawn edges with their attributes. Its node `i` is `nodes()[i]`.
    pub fn graph(&self) -> &Graph {
        only(self.0.graph.graphs())
    }

    /// The rows of [`nodes`](Self::nodes), if the sampler
    /// [has features](super::NeighborSampler::with_features).
    pub fn features(&self) -> Option<&Tensor> {
        self.0.graph.features().get(KIND)
    }

    /// The old id of each node.
    pub fn nodes(&self) -> &Tensor {
        only(&self.0.nodes)
    }

    /// The old id of each edge.
    pub fn edges(&self) -> &Tensor {
        only(&self.0.edges)
    }

    /// The old ids of the seeds: a vector of nodes, or `[2, links]`.
    pub fn seeds(&self) -> &Tensor {
        self.0.seeds()
    }

    /// The position of each seed among all that the loader was given.
    pub fn input_ids(&self) -> &Tensor {
        self.0.input_ids()
    }

    /// The number of seeds.
    pub fn batch_size(&self) -> usize {
        self.0.batch_size()
    }
}

fn only<K, V>(map: &BTreeMap<K, V>) -> &V {
    map.values().next().expect("there is one kind and one relation")
}

/// Pairs of nodes to score. It dereferences to the neighbourhood of their ends.
#[derive(Clone, Debug)]
pub struct LinkBatch<B = NeighborBatch> {
    pub(super) around: B,
    pub(super) edge_label_index: Tensor,
    pub(super) edge_label: Tensor,
}

impl<B> LinkBatch<B> {
    /// The batch's links and then the negative pairs, as `[2, pairs]` of the batch's own node ids.
    pub fn edge_label_index(&self) -> &Tensor {
        &self.edge_label_index
    }

    /// An `F32` 1 for each link, and then a 0 for each negative pair.
    pub fn edge_label(&self) -> &Tensor {
        &self.edge_label
    }
}

impl<B> Deref for LinkBatch<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.around
    }
}
