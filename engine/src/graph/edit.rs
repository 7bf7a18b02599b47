//! New graphs from old ones. Attributes follow their edges, and so do gradients.

use rushlight_dense::{IndexMap, Indices, ensure};
use rushlight_sparse::Projection;

use super::{Edges, Graph};
use crate::ops::Reduce;
use crate::options::check_share;
use crate::tensor::call;
use crate::{DType, Result, Tensor};

impl Graph {
    /// The edges at which the bool vector `which` holds, or those that an `I32` or `I64` vector
    /// lists, in its order. All nodes stay.
    #[track_caller]
    pub fn select_edges(&self, which: &Tensor) -> Result<Self> {
        call("select_edges", || {
            let (edges, given) = (self.num_edges(), which.shape());
            self.device.expect_same(which.device())?;
            ensure!(given.len() == 1, Shape, "needs a vector of bools or ids, got shape {given:?}");
            self.pick(&match which.dtype() {
                DType::Bool => {
                    self.check_rows("the mask", which, edges, "edges")?;
                    IndexMap::injective(which.array()?.nonzero_positions()?, edges)
                }
                _ => IndexMap::from_index(&which.array()?, edges)?,
            })
        })
    }

    /// The edges that `chosen` lists.
    pub(crate) fn pick(&self, chosen: &IndexMap) -> Result<Self> {
        let edges = self.edges.map_lists(|list| list.pick(chosen.sources()))?;
        Ok(self.with_edges(edges, self.map_attr(|attr| attr.gather_by(chosen, 0))?))
    }

    /// In training, the graph without a random share `p` of its edges, as PyG's `dropout_edge`.
    /// The other edges' attributes are not scaled.
    #[track_caller]
    pub fn drop_edges(&self, p: f64, training: bool) -> Result<Self> {
        call("drop_edges", || {
            check_share("p", p)?;
            if !training || p == 0. {
                return Ok(self.clone());
            }
            self.select_edges(&Tensor::rand([self.num_edges()], DType::F32, self.device)?.ge(p)?)
        })
    }

    /// The graph with each edge turned round, in the same order.
    #[track_caller]
    pub fn reverse(&self) -> Result<Self> {
        call("reverse", || Ok(self.with_edges(self.edges.reversed(), self.edge_attr.clone())))
    }

    /// The graph with its edges sorted by source and then by target, as in PyG, and without
    /// repeats. `how` combines the attributes of those.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, graph::Graph, sparse::Reduce};
    /// let graph = Graph::new(&Tensor::new([[1i64, 0, 1], [0, 1, 0]], Device::Cpu)?, 2)?;
    /// let weighted = graph.with_edge_attr(&Tensor::new([1f32, 2., 4.], Device::Cpu)?)?;
    /// let merged = weighted.coalesce(Reduce::Max)?;
    /// assert_eq!(merged.edge_index()?.to_vec::<i64>()?, [0, 1, 1, 0]);
    /// assert_eq!(merged.edge_attr().unwrap().to_vec::<f32>()?, [2., 4.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn coalesce(&self, how: Reduce) -> Result<Self> {
        call("coalesce", || {
            let Projection { pattern, map } = self.edges.pattern()?.project(&[1, 0])?;
            let edges = Edges::new(pattern.positions_in(&[0])?, pattern.positions_in(&[1])?)?;
            Ok(self.with_edges(edges, self.map_attr(|attr| attr.reduce_by(&map, how))?))
        })
    }

    /// The graph with the reverse of each edge added, and then [coalesced](Self::coalesce) by
    /// `how`. As in PyG, a self-loop counts as its own reverse too.
    #[track_caller]
    pub fn to_undirected(&self, how: Reduce) -> Result<Self> {
        call("to_undirected", || {
            self.check_one_kind()?;
            let [sources, targets] = self.edges.ids(self.device)?;
            let ids =
                [Tensor::cat(&[&sources, &targets], 0)?, Tensor::cat(&[targets, sources], 0)?];
            let twice = self.map_attr(|attr| Tensor::cat(&[attr, attr], 0))?;
            self.with_edges(Edges::of_ids(&ids, self.edges.counts())?, twice).coalesce(how)
        })
    }

    /// `graphs` side by side as one, in which the nodes of each follow those of the one before.
    /// All of them have attributes, or none has.
    #[track_caller]
    pub fn disjoint_union(graphs: &[impl AsRef<Self>]) -> Result<Self> {
        call("Graph::disjoint_union", || {
            let graphs: Vec<_> = graphs.iter().map(AsRef::as_ref).collect();
            ensure!(!graphs.is_empty(), Argument, "needs at least one graph");
            let first = graphs[0];
            let form = |graph: &Self| {
                (graph.is_bipartite, graph.edge_attr().map(|attr| attr.shape()[1..].to_vec()))
            };
            for (nth, graph) in graphs.iter().enumerate() {
                first.device.expect_same(graph.device)?;
                ensure!(
                    form(graph) == form(first),
                    Shape,
                    "the graphs must be alike in their kinds of node and their attributes, but \
                     graph 0 is {first:?} and graph {nth} is {graph:?}"
                );
            }
            let edges = Edges::new(
                side_by_side(&graphs, Self::sources)?,
                side_by_side(&graphs, Self::targets)?,
            )?;
            let attrs: Vec<_> = graphs.iter().filter_map(|graph| graph.edge_attr()).collect();
            Ok(first.with_edges(edges, first.map_attr(|_| Tensor::cat(&attrs, 0))?))
        })
    }
}

/// One `end` of the edges of all `graphs`, each moved past the nodes of those before it.
fn side_by_side(graphs: &[&Graph], end: fn(&Graph) -> &IndexMap) -> Result<IndexMap> {
    let ends = || graphs.iter().map(|graph| end(graph));
    let (nodes, edges) = (ends().map(IndexMap::bound).sum(), ends().map(IndexMap::targets).sum());
    Indices::check_len(nodes)?;
    Indices::check_len(edges)?;
    let (mut ids, mut start) = (Vec::with_capacity(edges), 0);
    for map in ends() {
        ids.extend(map.sources().to_host()?.iter().map(|id| start + id));
        start += map.bound();
    }
    Ok(IndexMap::new(Indices::from_slice(&ids, nodes)?, nodes))
}
