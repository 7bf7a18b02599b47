//! Graphs with several kinds of node and edge.

use std::collections::BTreeMap;
use std::fmt;

use rushlight_dense::{bail, ensure};

use super::Graph;
use crate::tensor::call;
use crate::{Device, Result, Tensor};

/// A kind of edge, which PyG calls an edge type. `("user", "likes", "item")` turns into one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    /// The kind of node at which its edges start.
    pub source: String,
    /// What tells it from other relations between the same kinds.
    pub name: String,
    /// The kind of node at which its edges end.
    pub target: String,
}

impl<A: Into<String>, B: Into<String>, C: Into<String>> From<(A, B, C)> for Relation {
    fn from((source, name, target): (A, B, C)) -> Self {
        Self { source: source.into(), name: name.into(), target: target.into() }
    }
}

impl From<&Self> for Relation {
    fn from(relation: &Self) -> Self {
        relation.clone()
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {})", self.source, self.name, self.target)
    }
}

/// Features for each kind of node and a [`Graph`] for each [`Relation`], like PyG's `HeteroData`.
///
/// Each kind counts its nodes from 0, and all that mention a kind agree on their number. A kind
/// need not have features.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::{Graph, HeteroGraph}};
/// let likes = Graph::bipartite(&Tensor::new([[0i64, 2], [4, 1]], Device::Cpu)?, 3, 5)?;
/// let shop = HeteroGraph::new()
///     .with_features("user", &Tensor::randn([3, 8], DType::F32, Device::Cpu)?)?
///     .with_graph(("user", "likes", "item"), &likes)?
///     .with_graph(("item", "liked_by", "user"), &likes.reverse()?)?;
/// assert_eq!(shop.num_nodes("item")?, 5);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct HeteroGraph {
    node_counts: BTreeMap<String, usize>,
    features: BTreeMap<String, Tensor>,
    graphs: BTreeMap<Relation, Graph>,
}

impl HeteroGraph {
    /// A graph without any kind of node.
    pub fn new() -> Self {
        Self::default()
    }

    /// The graph with `x`, `[nodes, ...]` in any layout, as the features of `kind`.
    #[track_caller]
    pub fn with_features(mut self, kind: &str, x: &Tensor) -> Result<Self> {
        call("with_features", || {
            ensure!(x.dim() > 0, Shape, "the features of {kind:?} must have a row for each node");
            self.admit(kind, x.shape()[0], x.device(), "its features have")?;
            self.features.insert(kind.to_owned(), x.clone());
            Ok(self)
        })
    }

    /// The graph with `graph` as the edges of `relation`. They count as bipartite just if the
    /// relation joins two kinds.
    #[track_caller]
    pub fn with_graph(mut self, relation: impl Into<Relation>, graph: &Graph) -> Result<Self> {
        call("with_graph", || {
            let relation = relation.into();
            let whose = format!("the graph of {relation} has");
            self.admit(&relation.source, graph.num_sources(), graph.device, &whose)?;
            self.admit(&relation.target, graph.num_targets(), graph.device, &whose)?;
            let is_bipartite = relation.source != relation.target;
            self.graphs.insert(relation, Graph { is_bipartite, ..graph.clone() });
            Ok(self)
        })
    }

    /// Fails unless `count` nodes of `kind` on `device` agree with what is there.
    fn admit(&mut self, kind: &str, count: usize, device: Device, whose: &str) -> Result<()> {
        let devices = self.features.values().map(Tensor::device);
        if let Some(known) = devices.chain(self.graphs.values().map(Graph::device)).next() {
            known.expect_same(device)?;
        }
        let known = *self.node_counts.entry(kind.to_owned()).or_insert(count);
        ensure!(
            known == count,
            Shape,
            "there are {known} nodes of kind {kind:?}, but {whose} {count}; `Graph::bipartite` \
             takes the number of sources, then that of targets"
        );
        Ok(())
    }

    /// The number of nodes of each kind.
    pub fn node_counts(&self) -> &BTreeMap<String, usize> {
        &self.node_counts
    }

    /// The features of each kind that has some. This is PyG's `x_dict`.
    pub fn features(&self) -> &BTreeMap<String, Tensor> {
        &self.features
    }

    /// The graph of each relation.
    pub fn graphs(&self) -> &BTreeMap<Relation, Graph> {
        &self.graphs
    }

    /// The number of nodes of `kind`.
    #[track_caller]
    pub fn num_nodes(&self, kind: &str) -> Result<usize> {
        call("num_nodes", || match self.node_counts.get(kind) {
            Some(&count) => Ok(count),
            None => bail!(Argument, "{kind:?} is none of the kinds {:?}", self.node_counts.keys()),
        })
    }

    /// The graph of `relation`.
    #[track_caller]
    pub fn graph(&self, relation: impl Into<Relation>) -> Result<&Graph> {
        call("graph", || {
            let relation = relation.into();
            let Some(graph) = self.graphs.get(&relation) else {
                let known: Vec<_> = self.graphs.keys().map(Relation::to_string).collect();
                bail!(Argument, "{relation} is none of the relations [{}]", known.join(", "));
            };
            Ok(graph)
        })
    }

    /// All features and graphs on `device`.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        let mut moved = self.clone();
        for x in moved.features.values_mut() {
            *x = x.to_device(device)?;
        }
        for graph in moved.graphs.values_mut() {
            *graph = graph.to_device(device)?;
        }
        Ok(moved)
    }
}
