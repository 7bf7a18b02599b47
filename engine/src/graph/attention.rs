//! Additive attention along a graph's edges as one op, for a GPU.

use rushlight_sparse::Attention;

use super::Graph;
use crate::tensor::{Joint, is_grad_enabled, is_tracing, record_joint};
use crate::{Result, Tensor};

impl Graph {
    /// Whether [`attend`](Self::attend) takes these `messages`.
    pub(crate) fn can_attend(&self, messages: &Tensor) -> bool {
        let fits = Attention::suits(messages.shape(), messages.dtype(), messages.device());
        fits && self.num_edges() > 0 && !is_tracing()
    }

    /// From `[sources, heads, width]` messages to `[targets, heads, width]`. The other inputs are
    /// `[targets, heads]` and `[sources, heads]`: an edge's weight is the softmax by target of the
    /// leaky ReLU of their sum, with dropout.
    pub(crate) fn attend(&self, inputs: [&Tensor; 3], slope: f64, dropout: f64) -> Result<Tensor> {
        let [messages, of_targets, of_sources] = inputs.map(Tensor::array);
        let (messages, shape) = (messages?, [self.num_edges(), inputs[0].shape()[1]]);
        let factors = || Tensor::ones(shape, messages.dtype(), self.device)?.dropout(dropout, true);
        let kept = (dropout != 0.).then(factors).transpose()?;
        let factors = kept.as_ref().map(Tensor::array).transpose()?;
        let kernel = Attention::new(
            &self.edges.matrix,
            [&messages, &of_targets?, &of_sources?],
            factors,
            slope,
        )?;
        let (result, graph) = (kernel.result().clone().into(), self.without_edge_attr());
        let rule = move |Joint { gradients, saved, .. }: Joint<'_>| {
            let all = match is_grad_enabled() {
                true => graph.recorded_gradients(&gradients[0], saved, kept.as_ref(), slope)?,
                false => kernel
                    .gradients(&gradients[0].array()?, &saved[0].array()?, &saved[2].array()?)?
                    .map(Tensor::constant),
            };
            Ok(all.map(Some).into())
        };
        Ok(record_joint("MmBackward0", &inputs, vec![result], (&inputs, false), rule).remove(0))
    }

    /// The gradients of [`attend`](Self::attend), written with differentiable ops.
    fn recorded_gradients(
        &self,
        grad: &Tensor,
        inputs: &[Tensor],
        kept: Option<&Tensor>,
        slope: f64,
    ) -> Result<[Tensor; 3]> {
        let dropped = |x: &Tensor| kept.map_or(Ok(x.clone()), |kept| x.mul(kept));
        let sums = self.at_targets(&inputs[1])?.add(self.at_sources(&inputs[2])?)?;
        let weights = self.softmax(&sums.leaky_relu(slope)?)?;
        let terms = dropped(&self.dots_by_head(grad, &inputs[0])?)?.mul(&weights)?;
        let of_scores =
            terms.sub(weights.mul(self.at_targets(&terms.sum_by(self.targets(), 0)?)?)?)?;
        let of_sums = sums.gt(0)?.where_cond(&of_scores, of_scores.mul(slope)?)?;
        Ok([
            self.reverse()?.sum_by_head(&dropped(&weights)?, grad, None)?,
            of_sums.sum_by(self.targets(), 0)?,
            of_sums.sum_by(self.sources(), 0)?,
        ])
    }
}
