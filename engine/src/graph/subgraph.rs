//! The edges among some of a graph's nodes.

use rushlight_dense::{Answer, Extent, Indices, bail, rule, sort_order};
use rushlight_sparse::sampling::{Neighbors, Numbering};

use super::Graph;
use crate::tensor::call;
use crate::{Result, Tensor};

/// Some nodes of a graph and all edges among them, in their old order.
#[derive(Clone, Debug)]
pub struct Subgraph {
    graph: Graph,
    nodes: Tensor,
    edges: Tensor,
    mapping: Tensor,
}

impl Subgraph {
    /// The edges with their attributes. Its node `i` is `nodes()[i]`.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The old id of each node.
    pub fn nodes(&self) -> &Tensor {
        &self.nodes
    }

    /// The old id of each edge.
    pub fn edges(&self) -> &Tensor {
        &self.edges
    }

    /// The new id of each node that was asked for.
    pub fn mapping(&self) -> &Tensor {
        &self.mapping
    }
}

impl Graph {
    /// The edges among `nodes`, which are different and keep their order.
    #[track_caller]
    pub fn subgraph(&self, nodes: &Tensor) -> Result<Subgraph> {
        call("subgraph", || {
            self.check_one_kind()?;
            let nodes = nodes.ids(self.num_nodes(), self.device)?;
            let mut numbering = Numbering::empty(self.num_nodes(), self.device)?;
            let mapping = numbering.number(&nodes)?;
            if numbering.count() < nodes.len() {
                let repeat =
                    Answer::first(nodes.len(), rule!([mapping], |nth| mapping.at(nth) != nth))?;
                let node = Answer::element(&nodes, repeat.get()?).get()?;
                bail!(Argument, "node {node} is listed twice; use `unique`");
            }
            self.induced(&self.incoming(false)?, numbering, &mapping)
        })
    }

    /// The nodes from which at most `hops` edges lead to one of `seeds`, in rising order, and the
    /// edges among them. After the first call on a graph, it costs those nodes' edges.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, graph::Graph};
    /// let path = Graph::new(&Tensor::new([[0i64, 1, 2], [1, 2, 3]], Device::Cpu)?, 4)?;
    /// let part = path.k_hop_subgraph(&Tensor::new([3i64], Device::Cpu)?, 2)?;
    /// assert_eq!(part.nodes().to_vec::<i64>()?, [1, 2, 3]);
    /// assert_eq!(part.graph().edge_index()?.to_vec::<i64>()?, [0, 1, 1, 2]);
    /// assert_eq!(part.mapping().to_vec::<i64>()?, [2]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn k_hop_subgraph(&self, seeds: &Tensor, hops: usize) -> Result<Subgraph> {
        call("k_hop_subgraph", || {
            self.check_one_kind()?;
            let seeds = seeds.ids(self.num_nodes(), self.device)?;
            let (incoming, mut done) = (self.incoming(false)?, 0);
            let mut reached = Numbering::empty(self.num_nodes(), self.device)?;
            reached.number(&seeds)?;
            for _ in 0..hops {
                let frontier = reached.nodes(done..reached.count())?;
                if frontier.is_empty() {
                    break;
                }
                done += frontier.len();
                let edges = incoming.all_edges(&frontier)?.1;
                reached.number(&incoming.other_ends(&edges)?)?;
            }
            let mut sorted = reached.sorted()?;
            let mapping = sorted.number(&seeds)?;
            self.induced(&incoming, sorted, &mapping)
        })
    }

    fn induced(
        &self,
        incoming: &Neighbors,
        mut nodes: Numbering,
        asked: &Indices,
    ) -> Result<Subgraph> {
        let (ids, count) = (nodes.list()?, nodes.count());
        let (offsets, candidates) = incoming.all_edges(&ids)?;
        // A source from outside gets a number beyond those of the nodes.
        let sources = nodes.number(&incoming.other_ends(&candidates)?)?;
        let kept = Indices::compact(
            sources.len(),
            rule!([sources, count], |nth| sources.at(nth) < count),
        )?;
        let order = sort_order(&[(&candidates.pick(&kept)?, self.num_edges())], kept.len())?;
        let kept = kept.reordered(order.as_ref())?;
        let source = rule!([sources, kept], |nth| sources.at(kept.at(nth)));
        let sources = Indices::map(kept.len(), Extent::Below(count), source)?;
        let (edges, targets) =
            (candidates.pick(&kept)?, offsets.segment_of_each_entry()?.pick(&kept)?);
        Ok(Subgraph {
            graph: self.renumbered(&edges, [sources, targets], [count; 2])?,
            nodes: Tensor::of_ids(&ids, self.device)?,
            edges: Tensor::of_ids(&edges, self.device)?,
            mapping: Tensor::of_ids(asked, self.device)?,
        })
    }
}
