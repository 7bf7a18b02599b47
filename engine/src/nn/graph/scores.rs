//! The scores of graph attention.

use rushlight_dense::{IndexMap, PairSums};

use super::heads::Heads;
use crate::nn::linear;
use crate::tensor::{Joint, is_grad_enabled, op, record_joint};
use crate::{Result, Tensor};

/// Takes each head's dot product with its own vector, in at least `F32`, by a product with a
/// block-diagonal `[heads, total]` matrix. That needs no temporary of the size of the messages.
pub(super) struct Scorer {
    pub(super) heads: Heads,
    /// `[heads, heads, 1]`.
    identity: Tensor,
}

impl Scorer {
    pub(super) fn new(heads: Heads, messages: &Tensor) -> Result<Self> {
        let identity = Tensor::eye(heads.count, messages.dtype().widened(), messages.device())?;
        Ok(Self { heads, identity: identity.unsqueeze(2)? })
    }

    fn wide(&self, x: &Tensor) -> Result<Tensor> {
        x.to_dtype(self.identity.dtype())
    }

    pub(super) fn matrix(&self, vectors: &Tensor) -> Result<Tensor> {
        let blocks = self.identity.mul(self.wide(&vectors.to_dense()?)?)?;
        blocks.reshape([self.heads.count, self.heads.total()])
    }

    pub(super) fn score(&self, x: &Tensor, matrix: &Tensor) -> Result<Tensor> {
        linear(&self.wide(x)?, matrix, None)
    }

    /// A score is linear in the features, so a `map` that makes no messages is applied to the matrix.
    pub(super) fn through(&self, x: &Tensor, map: &Tensor, vectors: &Tensor) -> Result<Tensor> {
        self.score(x, &self.matrix(vectors)?.matmul(&self.wide(map)?)?)
    }
}

/// For each edge, the sum of the rows that `ends` pick from the `[nodes, heads]` `tables`.
pub(super) fn sums_of_ends(ends: &[IndexMap; 2], tables: [&Tensor; 2]) -> Result<Tensor> {
    tables[0].gather_by(&ends[0], 0)?.add(tables[1].gather_by(&ends[1], 0)?)
}

/// The leaky ReLU of [`sums_of_ends`], as one op that keeps nothing for each edge. On rows of a few
/// heads it is faster than the fused plain ops.
pub(super) fn leaky_sums(ends: [IndexMap; 2], tables: [&Tensor; 2], slope: f64) -> Result<Tensor> {
    fn kernel<'a>(ends: &'a [IndexMap; 2], [a, b]: [&Tensor; 2]) -> Result<Option<PairSums<'a>>> {
        PairSums::new(ends, [a.array()?, b.array()?])
    }
    op("leaky_relu", "LeakyReluBackward0", &tables, || {
        let Some(sums) = kernel(&ends, tables)? else {
            return sums_of_ends(&ends, tables)?.leaky_relu(slope);
        };
        let result = sums.leaky(slope, None)?.into();
        let rule = move |Joint { gradients, saved, .. }: Joint<'_>| {
            let (grad, tables) = (&gradients[0], [&saved[0], &saved[1]]);
            let of_sums = match kernel(&ends, tables)?.filter(|_| !is_grad_enabled()) {
                Some(sums) => Tensor::constant(sums.leaky(slope, Some(&grad.array()?))?),
                None => sums_of_ends(&ends, tables)?.gt(0)?.where_cond(grad, grad.mul(slope)?)?,
            };
            ends.iter().map(|end| of_sums.sum_by(end, 0).map(Some)).collect()
        };
        let saves = (&tables[..], false);
        Ok(record_joint("LeakyReluBackward0", &tables, vec![result], saves, rule).remove(0))
    })
}
