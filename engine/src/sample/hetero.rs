//! Neighbour sampling across kinds of node.

use std::convert::identity;

use super::expansion::Expansion;
use super::{HeteroBatch, LinkBatch, Loader, SamplerOptions};
use crate::graph::{HeteroGraph, Relation};
use crate::tensor::call;
use crate::{Result, Tensor};

/// A [`NeighborSampler`](super::NeighborSampler) for a [`HeteroGraph`]. In each hop, a node draws
/// the fan-out from each relation that ends at its kind. Cheap to clone.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::{Graph, HeteroGraph}, sample::HeteroSampler};
/// let likes = Graph::bipartite(&Tensor::new([[0i64, 2], [4, 1]], Device::Cpu)?, 3, 5)?;
/// let shop = HeteroGraph::new()
///     .with_features("user", &Tensor::randn([3, 8], DType::F32, Device::Cpu)?)?
///     .with_graph(("user", "likes", "item"), &likes)?;
/// let batch = HeteroSampler::new(&shop, &[10])?.sample("item", &Tensor::new([1i64], Device::Cpu)?)?;
/// assert_eq!(batch.nodes()["user"].to_vec::<i64>()?, [2]);
/// assert_eq!(batch.graph().features()["user"].shape(), [1, 8]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HeteroSampler(Expansion);

impl HeteroSampler {
    /// A sampler with the same `fanouts` for all relations.
    #[track_caller]
    pub fn new(graph: &HeteroGraph, fanouts: &[usize]) -> Result<Self> {
        Self::new_with(graph, fanouts, SamplerOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        graph: &HeteroGraph,
        fanouts: &[usize],
        options: SamplerOptions,
    ) -> Result<Self> {
        call("HeteroSampler::new", || Expansion::new(graph, fanouts, options).map(Self))
    }

    /// The sampler with other `fanouts` for one `relation`. Later hops draw nothing from it.
    #[track_caller]
    pub fn with_fanouts(self, relation: impl Into<Relation>, fanouts: &[usize]) -> Result<Self> {
        call("with_fanouts", || self.0.with_fanouts(&relation.into(), fanouts).map(Self))
    }

    /// The neighbourhood of the `seeds` of one `kind`.
    #[track_caller]
    pub fn sample(&self, kind: &str, seeds: &Tensor) -> Result<HeteroBatch> {
        self.0.sample(kind, seeds)
    }

    /// One epoch of the neighbourhoods of the `seeds` of one `kind`, `batch_size` at a time.
    #[track_caller]
    pub fn node_batches(
        &self,
        kind: &str,
        seeds: &Tensor,
        batch_size: usize,
    ) -> Result<Loader<HeteroBatch>> {
        self.0.node_batches(kind, seeds, batch_size, identity)
    }

    /// [`NeighborSampler::link_batches`](super::NeighborSampler::link_batches) for the links of
    /// one `relation`.
    #[track_caller]
    pub fn link_batches(
        &self,
        relation: impl Into<Relation>,
        links: &Tensor,
        batch_size: usize,
        neg_sampling_ratio: f64,
    ) -> Result<Loader<LinkBatch<HeteroBatch>>> {
        self.0.link_batches(&relation.into(), links, batch_size, neg_sampling_ratio, identity)
    }
}
