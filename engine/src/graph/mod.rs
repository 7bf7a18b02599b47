//! Graphs as lists of edges, and the tools around them.
//!
//! A sparse matrix sorts its entries and adds up repeats. A [`Graph`] does neither, so whatever
//! belongs to its edges is a dense tensor with a row for each, in the caller's order.

mod attention;
mod edges;
mod edit;
mod hetero;
mod host;
mod links;
mod loops;
mod matrix;
mod memo;
mod messages;
mod order;
mod padding;
mod points;
mod products;
mod split;
mod subgraph;

use std::fmt;
use std::sync::Arc;

use rushlight_dense::{IndexMap, ensure};

use self::edges::Edges;
pub use self::hetero::{HeteroGraph, Relation};
pub(crate) use self::links::{draw_negatives, link_labels, share_of};
pub use self::loops::LoopFill;
pub use self::padding::{DenseBatchOptions, to_dense_batch, to_dense_batch_with};
pub use self::points::{KnnOptions, RadiusOptions, knn, knn_with, radius, radius_with};
pub use self::split::{LinkSet, LinkSplitOptions};
pub use self::subgraph::Subgraph;
use crate::tensor::call;
use crate::{DType, Device, Result, Tensor};

/// Directed edges in the order in which they were given. They may repeat, and may have attributes.
///
/// A graph is a value, and cheap to clone. Making one only checks and copies the ids. It groups its
/// edges by target and by source when first asked, once for all clones and all attributes.
///
/// ```
/// # use rushlight::{Device, Tensor, graph::Graph, sparse::Reduce};
/// let edge_index = Tensor::new([[1i64, 1, 2], [0, 0, 0]], Device::Cpu)?; // sources, then targets
/// let graph = Graph::new(&edge_index, 3)?;
///
/// let x = Tensor::new([0f32, 3., 9.], Device::Cpu)?;
/// let messages = graph.at_sources(&x)?;
/// assert_eq!(messages.to_vec::<f32>()?, [3., 3., 9.]);
/// assert_eq!(graph.aggregate(&messages, Reduce::Mean)?.to_vec::<f32>()?, [5., 0., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Graph {
    edges: Arc<Edges>,
    edge_attr: Option<Tensor>,
    device: Device,
    is_bipartite: bool,
}

impl Graph {
    /// A graph of `num_nodes` nodes from PyG's `edge_index`: `[2, edges]` ids as `I32` or `I64`,
    /// with the sources in the first row and the targets in the second.
    ///
    /// An id out of range is an error; on a GPU, at the next read. Nodes and edges each number
    /// fewer than 2^31.
    #[track_caller]
    pub fn new(edge_index: &Tensor, num_nodes: usize) -> Result<Self> {
        call("Graph::new", || Self::from_edge_index(edge_index, [num_nodes; 2], false))
    }

    /// [`new`](Self::new) for edges from one kind of node to another. Each kind counts from 0.
    #[track_caller]
    pub fn bipartite(edge_index: &Tensor, num_sources: usize, num_targets: usize) -> Result<Self> {
        let counts = [num_sources, num_targets];
        call("Graph::bipartite", || Self::from_edge_index(edge_index, counts, true))
    }

    fn from_edge_index(edge_index: &Tensor, counts: [usize; 2], bipartite: bool) -> Result<Self> {
        ensure!(
            !edge_index.is_sparse(),
            Layout,
            "edge_index must be dense; `Graph::from_adjacency` takes a sparse matrix"
        );
        let (given, dtype) = (edge_index.shape(), edge_index.dtype());
        let hint = if matches!(given, [_, 2]) { "; `t()` turns a list of pairs" } else { "" };
        ensure!(
            matches!(given, [2, _]),
            Shape,
            "edge_index must be [2, edges], got {given:?}{hint}"
        );
        ensure!(
            matches!(dtype, DType::I32 | DType::I64),
            DType,
            "edge_index must be i32 or i64, got {dtype}; use `to_dtype`"
        );
        let ends = [edge_index.select(0, 0)?, edge_index.select(0, 1)?];
        Ok(Self::of(Edges::of_ids(&ends, counts)?, edge_index.device(), bipartite))
    }

    /// A graph from each edge's source and target, which all have one. It is bipartite if their
    /// bounds differ.
    pub(crate) fn from_maps(sources: IndexMap, targets: IndexMap, device: Device) -> Result<Self> {
        let is_bipartite = sources.bound() != targets.bound();
        Ok(Self::of(Edges::new(sources, targets)?, device, is_bipartite))
    }

    fn of(edges: impl Into<Arc<Edges>>, device: Device, is_bipartite: bool) -> Self {
        Self { edges: edges.into(), edge_attr: None, device, is_bipartite }
    }

    /// A graph on the same nodes.
    fn with_edges(&self, edges: impl Into<Arc<Edges>>, edge_attr: Option<Tensor>) -> Self {
        Self { edges: edges.into(), edge_attr, ..*self }
    }

    /// The number of edges, with all repeats.
    pub fn num_edges(&self) -> usize {
        self.sources().targets()
    }

    /// The number of nodes. In a bipartite graph, those of both kinds together.
    pub fn num_nodes(&self) -> usize {
        self.num_sources() + if self.is_bipartite { self.num_targets() } else { 0 }
    }

    /// The number of nodes at which an edge can start.
    pub fn num_sources(&self) -> usize {
        self.sources().bound()
    }

    /// The number of nodes at which an edge can end.
    pub fn num_targets(&self) -> usize {
        self.targets().bound()
    }

    /// Whether sources and targets are different nodes, even if there are as many of each.
    pub fn is_bipartite(&self) -> bool {
        self.is_bipartite
    }

    /// The device of the tensors that this graph takes and gives.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Each edge's source. Its groups are the edges out of each node.
    pub(crate) fn sources(&self) -> &IndexMap {
        &self.edges.sources
    }

    /// Each edge's target. Its groups are the edges into each node.
    pub(crate) fn targets(&self) -> &IndexMap {
        &self.edges.targets
    }

    /// Each edge's source and target, `[2, edges]`, as `I64`.
    #[track_caller]
    pub fn edge_index(&self) -> Result<Tensor> {
        call("edge_index", || Tensor::stack(&self.edges.ids(self.device)?, 0)?.to_dtype(DType::I64))
    }

    /// The edges' attributes, `[edges, ...]`.
    pub fn edge_attr(&self) -> Option<&Tensor> {
        self.edge_attr.as_ref()
    }

    /// The same edges with `edge_attr`, a dense tensor with a row for each. Layers take a vector
    /// as the edges' weights, and a matrix as their features. Gradients reach it.
    #[track_caller]
    pub fn with_edge_attr(&self, edge_attr: &Tensor) -> Result<Self> {
        call("with_edge_attr", || {
            self.check_rows("edge_attr", edge_attr, self.num_edges(), "edges")?;
            Ok(self.with_edges(self.edges.clone(), Some(edge_attr.clone())))
        })
    }

    /// The same edges without attributes.
    #[must_use]
    pub fn without_edge_attr(&self) -> Self {
        self.with_edges(self.edges.clone(), None)
    }

    /// The graph and its attributes on `device`.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        call("to_device", || {
            // An empty tensor shows whether the device exists.
            Tensor::zeros([0], DType::U8, device)?;
            let edges = match device == self.device {
                true => self.edges.clone(),
                false => Arc::new(self.edges.map_lists(|list| list.to_device(device))?),
            };
            let edge_attr = self.map_attr(|attr| attr.to_device(device))?;
            Ok(Self { edges, edge_attr, device, ..*self })
        })
    }

    fn map_attr(&self, change: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Option<Tensor>> {
        self.edge_attr().map(change).transpose()
    }

    /// Fails unless the dense `x`, called `name`, has a row for each of `count` `things`.
    pub(crate) fn check_rows(
        &self,
        name: &str,
        x: &Tensor,
        count: usize,
        things: &str,
    ) -> Result<()> {
        self.device.expect_same(x.device())?;
        let (layout, given) = (x.layout(), x.shape());
        ensure!(!x.is_sparse(), Layout, "{name} must be dense, got {layout}; use `to_dense`");
        ensure!(
            given.first() == Some(&count),
            Shape,
            "{name} must have a row for each of the graph's {count} {things}, got shape {given:?}"
        );
        Ok(())
    }

    /// Fails for a bipartite graph.
    pub(crate) fn check_one_kind(&self) -> Result<()> {
        ensure!(
            !self.is_bipartite,
            Shape,
            "needs one kind of node, as in `Graph::new` or a square matrix, but the graph is \
             bipartite, with {} sources and {} targets",
            self.num_sources(),
            self.num_targets()
        );
        Ok(())
    }
}

impl AsRef<Self> for Graph {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_bipartite {
            true => {
                write!(f, "Graph(sources={}, targets={}", self.num_sources(), self.num_targets())
            }
            false => write!(f, "Graph(nodes={}", self.num_nodes()),
        }?;
        write!(f, ", edges={}", self.num_edges())?;
        if let Some(attr) = self.edge_attr() {
            write!(f, ", edge_attr={:?}", attr.shape())?;
        }
        write!(f, ", device={})", self.device)
    }
}
