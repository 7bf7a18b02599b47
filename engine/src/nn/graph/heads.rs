//! What graph attention layers share.

use rushlight_dense::{bail, ensure, shape};
use rushlight_sparse::Pattern;

use crate::autograd::op;
use crate::ops::{Parts, spmm};
use crate::{Result, Tensor, sparse};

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
                /// Makes a new layer read the adjacency's values, as this many features of each edge.
                edge_dim(usize => Some): Option<usize> = None;
                /// Whether a new layer has biases. Default: true.
                bias: bool = true;
                $($own)*
            }
        }
    };
}

pub(super) use attention_options;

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

    /// For each target, the sum of its sources' `messages`, `[sources, total]`, by the `weights`
    /// of its edges: `[targets, outputs]`, with `bias` added.
    pub(super) fn attend(
        self,
        weights: &Tensor,
        messages: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let messages = self.split(messages)?;
        let Some(fused) = bias.filter(|_| self.outputs() == self.total()) else {
            let joined = self.join(&sparse::mm(weights, &messages, sparse::Reduce::Sum)?)?;
            return bias.map_or(Ok(joined.clone()), |bias| joined.add(bias));
        };
        let Parts { pattern, values } = weights.parts()?;
        let matrix = pattern.matrix(&[0], &[1])?;
        self.join(&op("addmm", "AddmmBackward0", &[&values, &messages, fused], || {
            spmm(&matrix, &values, &messages, bias)
        })?)
    }
}

/// The `[targets, sources, heads]` attention weights from each edge's `scores`.
pub(super) fn attention_weights(scores: &Tensor, dropout: f64) -> Result<Tensor> {
    sparse::softmax(scores, 1)?.dropout(dropout, true)
}

/// The coalesced edges of a sparse `adjacency`.
pub(super) fn edges_of(adjacency: &Tensor) -> Result<Pattern> {
    let pattern = adjacency.expect_sparse()?.pattern;
    ensure!(
        pattern.rank() == 2,
        Shape,
        "the adjacency must have just two sparse dimensions, [targets, sources], got {:?}",
        pattern.shape()
    );
    Ok(pattern.coalesce()?.pattern)
}

/// The values of `adjacency` as `[edges, edge_dim]`, in the dtype of `x`.
pub(super) fn edge_features(adjacency: &Tensor, edge_dim: usize, x: &Tensor) -> Result<Tensor> {
    let values = adjacency.parts()?.values.to_dtype(x.dtype())?;
    match *values.shape() {
        [_] if edge_dim == 1 => values.unsqueeze(1),
        [_, given] if given == edge_dim => Ok(values),
        _ => bail!(
            Shape,
            "with edge_dim {edge_dim}, the adjacency must be [targets, sources, {edge_dim}], got {:?}",
            adjacency.shape()
        ),
    }
}
