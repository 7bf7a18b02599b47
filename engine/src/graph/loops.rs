//! Edges from a node to itself.

use std::sync::Arc;

use rushlight_dense::Extent::Below;
use rushlight_dense::{Groups, IndexMap, Indices, ensure, rule, shape};

use super::edges::{Looped, get_or_try_init};
use super::{Edges, Graph};
use crate::ops::Reduce;
use crate::tensor::call;
use crate::{Result, Tensor};

/// The attributes of a new self-loop. A number and a [`Reduce`] both turn into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum LoopFill {
    /// This number in every element.
    Value(f64),
    /// Those of the edges into the node, combined.
    Incoming(Reduce),
}

impl From<f64> for LoopFill {
    fn from(value: f64) -> Self {
        Self::Value(value)
    }
}

impl From<Reduce> for LoopFill {
    fn from(how: Reduce) -> Self {
        Self::Incoming(how)
    }
}

impl Edges {
    /// How many loops there can be. In a sampled block, the targets are the first sources.
    fn loop_count(&self) -> usize {
        self.sources.bound().min(self.targets.bound())
    }

    /// The edges that are no loops. A known `count` of them saves a wait for a GPU.
    fn others(&self, count: Option<usize>) -> Result<IndexMap> {
        let (sources, targets) = (self.sources.sources(), self.targets.sources());
        let is_other = rule!([sources, targets], |edge| sources.at(edge) != targets.at(edge));
        Indices::compact_to(count, sources.len(), is_other)
            .map(|list| IndexMap::injective(list, sources.len()))
    }

    /// The `kept` edges, followed by a loop for each node.
    fn followed_by_loops(&self, kept: &Indices) -> Result<Self> {
        let (len, total) = (kept.len(), kept.len() + self.loop_count());
        let ends = |map: &IndexMap| {
            let old = map.sources();
            let end = rule!([old, kept, len], |edge| if edge < len {
                old.at(kept.at(edge))
            } else {
                edge - len
            });
            Indices::map(total, Below(map.bound()), end)
                .map(|list| IndexMap::new(list, map.bound()))
        };
        Self::new(ends(&self.sources)?, ends(&self.targets)?)
    }

    fn looped(&self) -> Result<&Looped> {
        get_or_try_init(&self.looped, || {
            let others = self.others(None)?;
            let (edges, count) = (self.followed_by_loops(others.sources())?, others.targets());
            edges.looped.get_or_init(|| Looped { count, ..Looped::default() });
            let (edges, others) = (Some(Arc::new(edges)), others.into());
            Ok(Looped { edges, count, others, ..Looped::default() })
        })
    }

    /// The [`others`](Self::others) that lead the `looped` edges.
    fn others_in<'a>(&self, looped: &'a Looped) -> Result<&'a IndexMap> {
        get_or_try_init(&looped.others, || self.others(Some(looped.count)))
    }

    /// The loops that the `looped` edges replace.
    fn loops<'a>(&self, looped: &'a Looped) -> Result<&'a IndexMap> {
        get_or_try_init(&looped.loops, || {
            let (sources, targets) = (self.sources.sources(), self.targets.sources());
            let len = sources.len();
            let is_loop = rule!([sources, targets], |edge| sources.at(edge) == targets.at(edge));
            Indices::compact_to(Some(len - looped.count), len, is_loop)
                .map(|list| IndexMap::injective(list, len))
        })
    }

    /// For each `looped` edge, its row among the old edges followed by a new loop for each node.
    /// A node keeps its last old loop.
    fn attribute_rows<'a>(&self, looped: &'a Looped) -> Result<&'a IndexMap> {
        get_or_try_init(&looped.attribute_rows, || {
            let (others, loops, nodes) = (
                self.others_in(looped)?.sources(),
                self.loops(looped)?.sources(),
                self.loop_count(),
            );
            let Groups { offsets, members } =
                Groups::by(&self.sources.sources().pick(loops)?, nodes, None)?.0;
            let (loops, count, len) =
                (loops.reordered(members.as_ref())?, others.len(), self.sources.targets());
            let row = rule!([others, loops, offsets, count, len], |edge| {
                let node = edge - min(edge, count);
                let end = offsets.at(node + 1);
                let of_loop = if offsets.at(node) < end { loops.at(end - 1) } else { len + node };
                if edge < count { others.at(edge) } else { of_loop }
            });
            Ok(IndexMap::injective(
                Indices::map(count + nodes, Below(len + nodes), row)?,
                len + nodes,
            ))
        })
    }
}

impl Graph {
    /// The graph followed by a self-loop for each node, also for one that has some. If there are
    /// attributes, those of the new loops are 1.
    #[track_caller]
    pub fn add_self_loops(&self) -> Result<Self> {
        self.add_self_loops_with(1.)
    }

    /// [`add_self_loops`](Self::add_self_loops) whose attributes are a number, or a [`Reduce`] of
    /// those of the edges into the node.
    #[track_caller]
    pub fn add_self_loops_with(&self, fill: impl Into<LoopFill>) -> Result<Self> {
        call("add_self_loops", || {
            self.check_one_kind()?;
            let attr = self.map_attr(|attr| {
                Tensor::cat(&[attr, &self.loop_attr(attr, self.targets(), fill.into())?], 0)
            })?;
            let all = Indices::range(0..self.num_edges(), self.device)?;
            Ok(self.with_edges(self.edges.followed_by_loops(&all)?, attr))
        })
    }

    /// The edges that are no loops, followed by exactly one self-loop for each node. As in PyG, it
    /// has the attributes of the node's last loop, or else 1.
    #[track_caller]
    pub fn add_remaining_self_loops(&self) -> Result<Self> {
        self.add_remaining_self_loops_with(1.)
    }

    /// [`add_remaining_self_loops`](Self::add_remaining_self_loops) with another number than 1.
    #[track_caller]
    pub fn add_remaining_self_loops_with(&self, fill: f64) -> Result<Self> {
        call("add_remaining_self_loops", || {
            self.check_one_kind()?;
            self.with_one_loop_each(|attr, looped| {
                let filled = self.loop_attr(attr, self.targets(), fill.into())?;
                Tensor::cat(&[attr, &filled], 0)?.gather_by(self.edges.attribute_rows(looped)?, 0)
            })
        })
    }

    /// The graph without its self-loops.
    #[track_caller]
    pub fn remove_self_loops(&self) -> Result<Self> {
        call("remove_self_loops", || {
            self.check_one_kind()?;
            self.pick(&self.edges.others(None)?)
        })
    }

    /// The graph with new self-loops in place of its own, as attention layers use it. A bipartite
    /// graph gets them too, as far as both kinds of node go.
    pub(crate) fn with_new_loops(&self, fill: LoopFill) -> Result<Self> {
        self.with_one_loop_each(|attr, looped| {
            let others = self.edges.others_in(looped)?;
            let (attr, targets) =
                (attr.gather_by(others, 0)?, self.targets().sources().pick(others.sources())?);
            let of_loops =
                self.loop_attr(&attr, &IndexMap::new(targets, self.num_targets()), fill)?;
            Tensor::cat(&[attr, of_loops], 0)
        })
    }

    /// Whether some node has several self-loops.
    pub(crate) fn has_repeated_loops(&self) -> Result<bool> {
        let nodes = self.edges.ids(self.device)?[0]
            .gather_by(self.edges.loops(self.edges.looped()?)?, 0)?;
        Ok(nodes.unique()?.shape() != nodes.shape())
    }

    /// The edges that are no loops, and one for each node. `change` makes their attributes from
    /// those of the old edges.
    fn with_one_loop_each(
        &self,
        change: impl FnOnce(&Tensor, &Looped) -> Result<Tensor>,
    ) -> Result<Self> {
        let looped = self.edges.looped()?;
        let attr = self.map_attr(|attr| change(attr, looped))?;
        Ok(self.with_edges(looped.edges.as_ref().unwrap_or(&self.edges).clone(), attr))
    }

    /// A row for each new loop, beside the rows `attr` of edges into `targets`.
    fn loop_attr(&self, attr: &Tensor, targets: &IndexMap, fill: LoopFill) -> Result<Tensor> {
        let count = self.edges.loop_count();
        match fill {
            LoopFill::Value(value) => {
                let dtype = attr.dtype();
                let fits = if dtype.is_float() { !value.is_nan() } else { value.fract() == 0. };
                ensure!(fits, Argument, "a loop's {dtype} attributes can't be {value}");
                Tensor::full(&shape::resized(attr.shape(), 0, count)[..], value, dtype, self.device)
            }
            LoopFill::Incoming(how) => attr.reduce_by(targets, how)?.narrow(0, 0, count),
        }
    }
}
