//! Moving rows from nodes to edges, and back.

use rushlight_dense::{Groups, IndexMap, Softmax};

use super::Graph;
use crate::ops::{Reduce, softmax_segments};
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

impl Graph {
    /// For each edge, its source's row of the dense `x`: from `[sources, ...]` to `[edges, ...]`.
    /// This is PyG's `x_j`.
    #[track_caller]
    pub fn at_sources(&self, x: &Tensor) -> Result<Tensor> {
        op("at_sources", "IndexSelectBackward0", &[x], || {
            self.check_rows("the input", x, self.num_sources(), "sources")?;
            x.gather_by(self.sources(), 0)
        })
    }

    /// For each edge, its target's row of the dense `x`: from `[targets, ...]` to `[edges, ...]`.
    /// This is PyG's `x_i`.
    #[track_caller]
    pub fn at_targets(&self, x: &Tensor) -> Result<Tensor> {
        op("at_targets", "IndexSelectBackward0", &[x], || {
            self.check_rows("the input", x, self.num_targets(), "targets")?;
            x.gather_by(self.targets(), 0)
        })
    }

    /// For each target, its edges' rows of `messages` combined: from `[edges, ...]` to
    /// `[targets, ...]`. A target without edges gets zeros, and ties share the gradient evenly.
    #[track_caller]
    pub fn aggregate(&self, messages: &Tensor, how: Reduce) -> Result<Tensor> {
        let node = if how == Reduce::Sum { "IndexAddBackward0" } else { "ScatterReduceBackward0" };
        op("aggregate", node, &[messages], || {
            self.check_rows("the messages", messages, self.num_edges(), "edges")?;
            messages.reduce_by(self.targets(), how)
        })
    }

    /// The softmax of `scores`, `[edges, ...]`, among the edges into each target.
    #[track_caller]
    pub fn softmax(&self, scores: &Tensor) -> Result<Tensor> {
        op("softmax", "SoftmaxBackward0", &[scores], || {
            self.check_rows("the scores", scores, self.num_edges(), "edges")?;
            let Groups { offsets, members } = self.targets().groups()?;
            let softmax = |sorted: &Tensor| softmax_segments(sorted, offsets, Softmax::Plain);
            match members.clone().map(IndexMap::permutation) {
                Some(order) => softmax(&scores.gather_by(&order, 0)?)?.sum_by(&order, 0),
                None => softmax(scores),
            }
        })
    }

    /// The number of edges into each target, as `I64`.
    #[track_caller]
    pub fn in_degrees(&self) -> Result<Tensor> {
        call("in_degrees", || self.degrees(self.targets()))
    }

    /// The number of edges out of each source, as `I64`.
    #[track_caller]
    pub fn out_degrees(&self) -> Result<Tensor> {
        call("out_degrees", || self.degrees(self.sources()))
    }

    fn degrees(&self, ends: &IndexMap) -> Result<Tensor> {
        ends.groups()?.offsets.lengths(self.device)?.to_dtype(DType::I64).map(Tensor::constant)
    }
}
