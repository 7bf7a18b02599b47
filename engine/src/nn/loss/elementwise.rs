//! Losses that compare a prediction with its target element by element.

use rushlight_dense::pointwise::formulas;
use rushlight_dense::{ensure, shape};

use super::Reduction;
use crate::ops::{compute, fused, on_any_layout, widened};
use crate::options::{kept, options};
use crate::tensor::{Record, op};
use crate::{Result, Tensor};

options! {
    /// The options of [`mse_loss_with`] and [`l1_loss_with`].
    LossOptions {
        /// Default: the mean.
        reduction: Reduction = Reduction::Mean;
    }
}

options! {
    /// The options of [`huber_loss_with`].
    HuberOptions {
        /// The error at which the loss turns from quadratic to linear. Default: 1.
        delta: f64 = 1.;
        /// Default: the mean.
        reduction: Reduction = Reduction::Mean;
    }
}

options! {
    /// The options of [`binary_cross_entropy_with`] and [`binary_cross_entropy_with_logits_with`].
    BceOptions {
        /// A factor on each loss, which broadcasts to the input.
        weight(&Tensor => kept): Option<Tensor> = None;
        /// A factor on the positive part of each loss of logits, which broadcasts to the input.
        pos_weight(&Tensor => kept): Option<Tensor> = None;
        /// Default: the mean.
        reduction: Reduction = Reduction::Mean;
    }
}

/// Reduces the `losses` of `input` and `target`, which get them in one dtype of at least 32 bits.
fn compare(
    input: &Tensor,
    target: &Tensor,
    reduction: Reduction,
    losses: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    // Broadcasting `[n]` with `[n, 1]` would give a plausible but wrong loss.
    let (expected, given) = (input.shape(), target.shape());
    ensure!(
        given == expected,
        Shape,
        "the target must have the input's shape {expected:?}, got {given:?}; use `reshape` or `expand`"
    );
    let count: f64 = expected.iter().map(|&size| size as f64).product();
    widened(input, |input| {
        let losses = losses(input, &target.to_dtype(input.dtype())?)?;
        reduction.apply(losses, || Ok(Tensor::number(count.into())))
    })
}

/// The mean squared difference of two tensors of one shape and any layouts.
///
/// ```
/// # use rushlight::{Device, Tensor, nn::{self, LossOptions, Reduction}};
/// let (x, y) = (Tensor::new([1f32, 5.], Device::Cpu)?, Tensor::new([2f32, 2.], Device::Cpu)?);
/// assert_eq!(nn::mse_loss(&x, &y)?.item::<f32>()?, 5.);
/// let each = nn::mse_loss_with(&x, &y, LossOptions::new().reduction(Reduction::None))?;
/// assert_eq!(each.to_vec::<f32>()?, [1., 9.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn mse_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    mse_loss_with(input, target, LossOptions::new())
}

/// [`mse_loss`] with options.
#[track_caller]
pub fn mse_loss_with(input: &Tensor, target: &Tensor, options: LossOptions) -> Result<Tensor> {
    op("mse_loss", "MseLossBackward0", &[input, target], || {
        compare(input, target, options.reduction, |input, target| input.sub(target)?.square())
    })
}

/// The mean absolute difference of two tensors of one shape and any layouts.
#[track_caller]
pub fn l1_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    l1_loss_with(input, target, LossOptions::new())
}

/// [`l1_loss`] with options.
#[track_caller]
pub fn l1_loss_with(input: &Tensor, target: &Tensor, options: LossOptions) -> Result<Tensor> {
    let node = match options.reduction {
        Reduction::Mean => "MeanBackward0",
        Reduction::Sum => "SumBackward0",
        Reduction::None => "AbsBackward0",
    };
    op("l1_loss", node, &[input, target], || {
        compare(input, target, options.reduction, |input, target| input.sub(target)?.abs())
    })
}

/// The mean of half the squared difference where that is within 1, and of a line beyond.
#[track_caller]
pub fn huber_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    huber_loss_with(input, target, HuberOptions::new())
}

/// [`huber_loss`] with options.
#[track_caller]
pub fn huber_loss_with(input: &Tensor, target: &Tensor, options: HuberOptions) -> Result<Tensor> {
    op("huber_loss", "HuberLossBackward0", &[input, target], || {
        let HuberOptions { delta, reduction } = options;
        ensure!(delta > 0., Argument, "delta must be above 0, got {delta}");
        compare(input, target, reduction, |input, target| {
            on_any_layout(&input.sub(target)?, &|error| {
                Record::new(compute(&formulas::HUBER, &[error, &Tensor::number(delta.into())])?)
                    .input(error, [error], move |grad, [error]| {
                        grad.mul(error.clamp(-delta, delta)?)
                    })
                    .finish_pointwise()
            })
        })
    })
}

/// The mean binary cross-entropy of `sigmoid(logits)`, without overflow. `target` has the shape of
/// the dense `logits`, and holds probabilities, integers or bools.
#[track_caller]
pub fn binary_cross_entropy_with_logits(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    binary_cross_entropy_with_logits_with(logits, target, BceOptions::new())
}

/// [`binary_cross_entropy_with_logits`] with options.
#[track_caller]
pub fn binary_cross_entropy_with_logits_with(
    logits: &Tensor,
    target: &Tensor,
    options: BceOptions,
) -> Result<Tensor> {
    let node = "BinaryCrossEntropyWithLogitsBackward0";
    op("binary_cross_entropy_with_logits", node, &[logits, target], || {
        options.compare(logits, target, |logits, target| {
            if let Some(weight) = &options.pos_weight {
                let factor = factor_on(logits, weight)?.sub(1)?.mul(target)?.add(1)?;
                return logits.mul((1. - target)?)?.sub(logits.logsigmoid()?.mul(factor)?);
            }
            Record::new(compute(&formulas::BCE_OF_LOGITS, &[logits, target])?)
                .input(logits, [logits, target], |grad, [x, target]| {
                    let composite = || grad.mul(x.sigmoid()?.sub(target)?);
                    fused(&formulas::BCE_OF_LOGITS_GRAD, &[grad, x, target], composite)
                })
                .input(target, [logits], |grad, [x]| grad.mul(x)?.neg())
                .finish_pointwise()
        })
    })
}

/// The mean binary cross-entropy of the dense `probabilities`. As in PyTorch, no logarithm counts as
/// below -100. [`binary_cross_entropy_with_logits`] keeps more digits.
///
/// A probability outside 0 to 1 is an error. On a GPU, which is not waited for, it gives NaN.
#[track_caller]
pub fn binary_cross_entropy(probabilities: &Tensor, target: &Tensor) -> Result<Tensor> {
    binary_cross_entropy_with(probabilities, target, BceOptions::new())
}

/// [`binary_cross_entropy`] with options.
#[track_caller]
pub fn binary_cross_entropy_with(
    probabilities: &Tensor,
    target: &Tensor,
    options: BceOptions,
) -> Result<Tensor> {
    op("binary_cross_entropy", "BinaryCrossEntropyBackward0", &[probabilities, target], || {
        ensure!(options.pos_weight.is_none(), Argument, "pos_weight needs logits; use `weight`");
        options.compare(probabilities, target, |p, target| {
            ensure!(
                !p.device().is_synchronous() || p.is_surely_within(0., 1.)?,
                Argument,
                "probabilities must lie between 0 and 1; for logits, use `binary_cross_entropy_with_logits`"
            );
            Record::new(compute(&formulas::BCE, &[p, target])?)
                .input(p, [p, target], |grad, [p, target]| {
                    let composite = || grad.mul(p.sub(target)?)?.div(p.mul((1. - p)?)?.clamp_min(1e-12)?);
                    fused(&formulas::BCE_GRAD, &[grad, p, target], composite)
                })
                .input(target, [p], |grad, [p]| {
                    grad.mul(p.neg()?.log1p()?.clamp_min(-100)?.sub(p.log()?.clamp_min(-100)?)?)
                })
                .finish_pointwise()
        })
    })
}

impl BceOptions {
    /// [`compare`] for a dense `input`, with the weight on each loss.
    fn compare(
        &self,
        input: &Tensor,
        target: &Tensor,
        losses: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        input.dense()?;
        compare(input, &target.to_dense()?, self.reduction, |input, target| {
            let losses = losses(input, target)?;
            let weighted = |weight| losses.mul(factor_on(input, weight)?);
            self.weight.as_ref().map_or(Ok(losses.clone()), weighted)
        })
    }
}

/// A user's `weight`, which must broadcast to `input`, dense and in its dtype.
fn factor_on(input: &Tensor, weight: &Tensor) -> Result<Tensor> {
    shape::check_expands(weight.shape(), input.shape())?;
    weight.to_dense()?.to_dtype(input.dtype())
}
