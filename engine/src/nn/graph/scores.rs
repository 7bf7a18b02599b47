//! The scores of graph attention, as one op that keeps nothing for each edge. On rows of a few
//! heads it is faster than the fused plain ops.

use rushlight_dense::{IndexMap, PairSums};

use crate::autograd::{Joint, is_grad_enabled, op, record_joint};
use crate::{Result, Tensor};

/// For each edge, the sum of the rows that `ends` pick from the `[nodes, heads]` `tables`.
pub(super) fn sums_of_ends(ends: &[IndexMap; 2], tables: [&Tensor; 2]) -> Result<Tensor> {
    tables[0].gather_by(&ends[0], 0)?.add(tables[1].gather_by(&ends[1], 0)?)
}

/// The leaky ReLU of [`sums_of_ends`].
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
