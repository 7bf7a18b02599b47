//! What graph attention layers share.

use rushlight_dense::{ensure, shape};

use super::adjacency::EdgeForm;
use super::biased;
use crate::graph::Graph;
use crate::nn::{Init, ParamStore};
use crate::{DType, Result, Tensor};

/// Declares a builder with the options of every attention layer, and then its own.
macro_rules! attention_options {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        options! {
            $(#[$doc])*
            $name {
                /// The number of attention heads. Default: 1.
                heads: usize = 1;
                /// Whether the heads' outputs are set side by side, not averaged. Default: true.
                concat: bool = true;
                /// The probability of dropping an attention weight. A layer drops in training
                /// only, a function always. Default: 0.
                dropout: f64 = 0.;
                /// Makes a new layer read this many features of each edge.
                edge_dim(usize => Some): Option<usize> = None;
                /// Whether a new layer has biases. Default: true.
                bias: bool = true;
                $($own)*
            }
        }
    };
}

/// Declares the options of an attention layer that scores the leaky ReLU of a sum, and then its own.
macro_rules! additive_options {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        attention_options! {
            $(#[$doc])*
            $name {
                /// The slope of the leaky ReLU. Default: 0.2.
                negative_slope: f64 = 0.2;
                /// Whether each target attends to the source with its number, once. Turn it off
                /// between two kinds of node. Default: true.
                add_self_loops: bool = true;
                /// The features of those loops: a number or a [`Reduce`]. Default: the mean of
                /// those of the target's other edges.
                fill_value(impl Into<LoopFill> => Into::into): LoopFill = LoopFill::Incoming(Reduce::Mean);
                /// Whether a new layer adds a linear map of the target's own features. Default: false.
                residual: bool = false;
                $($own)*
            }
        }

        impl $name {
            fn check(&self) -> Result<()> {
                let fill = if let LoopFill::Value(fill) = self.fill_value { fill } else { 0. };
                for (name, value) in [("negative_slope", self.negative_slope), ("fill_value", fill)] {
                    ensure!(value.is_finite(), Argument, "{name} must be finite, got {value}");
                }
                Ok(())
            }

            pub(super) fn adds_self_loops(&self) -> bool {
                self.add_self_loops
            }

            fn looped(&self, graph: $crate::graph::Graph) -> Result<$crate::graph::Graph> {
                if self.add_self_loops { graph.with_new_loops(self.fill_value) } else { Ok(graph) }
            }
        }
    };
}

pub(super) use {additive_options, attention_options};

/// How many attention heads there are, how wide each is, and how their outputs are joined.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heads {
    pub(super) count: usize,
    pub(super) width: usize,
    pub(super) concat: bool,
}

impl Heads {
    pub(super) fn new(count: usize, width: usize, concat: bool) -> Result<Self> {
        ensure!(count > 0, Argument, "needs at least one head");
        shape::count(&[count, width])?;
        Ok(Self { count, width, concat })
    }

    /// The heads that share the `total` outputs of a weight.
    pub(super) fn sharing(total: usize, count: usize, concat: bool) -> Result<Self> {
        let heads = Self::new(count, total / count.max(1), concat)?;
        ensure!(
            heads.total() == total,
            Shape,
            "{total} channels can't be split among {count} heads"
        );
        Ok(heads)
    }

    /// The channels of all heads side by side.
    pub(super) fn total(self) -> usize {
        self.count * self.width
    }

    /// The channels of the layer's output.
    pub(super) fn outputs(self) -> usize {
        if self.concat { self.total() } else { self.width }
    }

    /// `[nodes, total]` as `[nodes, count, width]`.
    pub(super) fn split(self, x: &Tensor) -> Result<Tensor> {
        x.reshape([x.shape()[0], self.count, self.width])
    }

    /// `[nodes, count, width]` as `[nodes, outputs]`.
    pub(super) fn join(self, x: &Tensor) -> Result<Tensor> {
        match self.concat || self.count == 1 {
            true => x.reshape([x.shape()[0], self.outputs()]),
            false => x.mean(1),
        }
    }

    /// From `[sources, total]` messages to `[targets, outputs]` with `bias` added. `sum` works by
    /// head, and adds the bias that it is given.
    pub(super) fn gather(
        self,
        messages: &Tensor,
        bias: Option<&Tensor>,
        sum: impl FnOnce(&Tensor, Option<&Tensor>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let is_fused = self.outputs() == self.total() && !messages.is_half();
        let sums = sum(&self.split(messages)?, bias.filter(|_| is_fused))?;
        biased(self.join(&sums)?, bias.filter(|_| !is_fused))
    }

    /// Adds a parameter that scores each head's channels: `[1, count, width]`.
    pub(super) fn new_vectors(self, store: &ParamStore, name: &str) -> Result<Tensor> {
        let init = Init::glorot(self.count as f64 + self.width as f64);
        store.parameter(name, [1, self.count, self.width], init)
    }

    /// Adds the map of the edges' features, if they have some.
    pub(super) fn new_edge_map(
        self,
        store: &ParamStore,
        edge_dim: Option<usize>,
    ) -> Result<Option<Tensor>> {
        let shape = [self.total(), edge_dim.unwrap_or(0)];
        store.parameter_if(edge_dim.is_some(), "lin_edge.weight", shape, Init::XavierUniform)
    }

    /// Adds the map from the target's own `channels` to the output, if it has one.
    pub(super) fn new_residual(
        self,
        store: &ParamStore,
        channels: Option<usize>,
    ) -> Result<Option<Tensor>> {
        let shape = [self.outputs(), channels.unwrap_or(0)];
        store.parameter_if(channels.is_some(), "res.weight", shape, Init::XavierUniform)
    }
}

/// The share of each edge in each head.
///
/// They are kept sorted by target, in which order the softmax and the sums need no permutation.
pub(super) struct Attention {
    given: Graph,
    pub(super) sorted: Graph,
    /// `[edges, heads]`, in at least `F32`.
    pub(super) weights: Tensor,
}

impl Attention {
    /// The softmax of the `[edges, heads]` that `score` gives for the sorted `graph`, with dropout.
    pub(super) fn new(
        graph: Graph,
        dropout: f64,
        score: impl FnOnce(&Graph) -> Result<Tensor>,
    ) -> Result<Self> {
        let sorted = graph.sorted_by_target()?;
        let weights = sorted.softmax(&score(&sorted)?)?.dropout(dropout, true)?;
        Ok(Self { given: graph, sorted, weights })
    }

    /// For each target, the weighted sum of its sources' `messages`, `[sources, total]`, as
    /// `[targets, outputs]` with `bias` added.
    pub(super) fn gather(
        &self,
        heads: Heads,
        messages: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let weights = self.weights.to_dtype(messages.dtype())?;
        heads.gather(messages, bias, |by_head, bias| {
            self.sorted.sum_by_head(&weights, by_head, bias)
        })
    }

    /// The weights as `dtype`, on the edges in the caller's order and `form`.
    pub(super) fn like<F: EdgeForm>(&self, form: &F, dtype: DType) -> Result<F> {
        form.like(&self.given.with_sorted_attr(&self.weights.to_dtype(dtype)?)?)
    }
}
