//! Neighbour sampling on a [`Graph`].

use rushlight_dense::ensure;

use super::batches::KIND;
use super::expansion::Expansion;
use super::{LinkBatch, Loader, NeighborBatch, SamplerOptions};
use crate::graph::{Graph, HeteroGraph};
use crate::tensor::call;
use crate::{Result, Tensor};

const RELATION: (&str, &str, &str) = (KIND, "to", KIND);

/// Draws up to `fanouts[0]` edges into each seed, then up to `fanouts[1]` into each node that those
/// have added, and so on, as PyG's `NeighborLoader` does. Cheap to clone.
///
/// A batch costs what is drawn, whatever the size of the graph or the degree of a node.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::Graph, nn, sample::NeighborSampler};
/// # let graph = Graph::new(&Tensor::randint(0, 100, [2, 900], Device::Cpu)?, 100)?;
/// # let x = Tensor::randn([100, 8], DType::F32, Device::Cpu)?;
/// # let layer = nn::Linear::new(&nn::ParamStore::new(DType::F32, Device::Cpu), 8, 2)?;
/// # rushlight::manual_seed(0);
/// let sampler = NeighborSampler::new(&graph, &[5, 2])?.with_features(&x)?;
/// let train = Tensor::arange(0, 60, DType::I64, Device::Cpu)?;
/// for batch in sampler.node_batches(&train, 20)?.shuffle(true) {
///     let batch = batch?;
///     assert_eq!(batch.features().unwrap().i(..20)?, x.i(batch.seeds())?);
///     assert!(batch.graph().num_edges() <= 20 * 5 + 100 * 2);
/// }
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NeighborSampler(Expansion);

impl NeighborSampler {
    /// A sampler that draws uniformly and without replacement. [`ALL`](super::ALL) keeps every edge.
    #[track_caller]
    pub fn new(graph: &Graph, fanouts: &[usize]) -> Result<Self> {
        Self::new_with(graph, fanouts, SamplerOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(graph: &Graph, fanouts: &[usize], options: SamplerOptions) -> Result<Self> {
        call("NeighborSampler::new", || {
            ensure!(
                !graph.is_bipartite(),
                Shape,
                "needs one kind of node, got {graph:?}; use a `HeteroGraph` and a `HeteroSampler`"
            );
            Expansion::new(&HeteroGraph::new().with_graph(RELATION, graph)?, fanouts, options)
                .map(Self)
        })
    }

    /// The sampler whose batches come with their nodes' rows of `x`, which may have any layout.
    #[track_caller]
    pub fn with_features(self, x: &Tensor) -> Result<Self> {
        call("with_features", || {
            let (nodes, given) = (self.0.graph.num_nodes(KIND)?, x.shape());
            ensure!(
                given.first() == Some(&nodes),
                Shape,
                "the features must have a row for each of the {nodes} nodes, got shape {given:?}"
            );
            let mut expansion = self.0;
            expansion.graph = expansion.graph.with_features(KIND, x)?;
            Ok(Self(expansion))
        })
    }

    /// The neighbourhood of `seeds`. A repeated seed is a node of its own each time.
    #[track_caller]
    pub fn sample(&self, seeds: &Tensor) -> Result<NeighborBatch> {
        self.0.sample(KIND, seeds).map(NeighborBatch)
    }

    /// One epoch of the neighbourhoods of `seeds`, `batch_size` at a time.
    #[track_caller]
    pub fn node_batches(&self, seeds: &Tensor, batch_size: usize) -> Result<Loader<NeighborBatch>> {
        self.0.node_batches(KIND, seeds, batch_size, NeighborBatch)
    }

    /// One epoch of `links`, `[2, links]` like an `edge_index`, `batch_size` at a time. Each batch
    /// has `neg_sampling_ratio` [negative edges](super::negative_edges) for each link, and the
    /// neighbourhood of the ends of both.
    ///
    /// A link that is an edge of the graph can be drawn as one. To hide links from the model, use
    /// [`disjoint_train_ratio`](crate::graph::LinkSplitOptions::disjoint_train_ratio).
    #[track_caller]
    pub fn link_batches(
        &self,
        links: &Tensor,
        batch_size: usize,
        neg_sampling_ratio: f64,
    ) -> Result<Loader<LinkBatch>> {
        self.0.link_batches(&RELATION.into(), links, batch_size, neg_sampling_ratio, NeighborBatch)
    }
}
