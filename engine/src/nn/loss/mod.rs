//! Losses.

mod classes;
mod elementwise;
mod labels;

pub use classes::{
    CrossEntropyOptions, NllOptions, cross_entropy, cross_entropy_with, nll_loss, nll_loss_with,
};
pub use elementwise::{
    BceOptions, HuberOptions, LossOptions, binary_cross_entropy, binary_cross_entropy_with,
    binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_with, huber_loss,
    huber_loss_with, l1_loss, l1_loss_with, mse_loss, mse_loss_with,
};

use crate::{Result, Tensor};

/// How the losses of a batch are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean, which is NaN if there are none.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// Not at all.
    None,
}

impl Reduction {
    /// Combines `losses`. A mean is their sum over `total`.
    fn apply(self, losses: Tensor, total: impl FnOnce() -> Result<Tensor>) -> Result<Tensor> {
        match self {
            Self::Mean => match total()? {
                total if total.requires_grad() => losses.sum_all()?.div(total),
                total => losses.reduce(&(), false, &|x, over| over.mean(x, &total)),
            },
            Self::Sum => losses.sum_all(),
            Self::None => Ok(losses),
        }
    }
}
