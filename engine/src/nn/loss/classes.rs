//! Losses that choose among classes.

use rushlight_dense::lines::{CrossEntropy, Lines};
use rushlight_dense::{ensure, shape};

use super::Reduction;
use super::labels::{Elements, Labels, class_dim};
use crate::ops::{check_float, widened};
use crate::options::{kept, options};
use crate::tensor::{Record, call, is_grad_enabled, op};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`cross_entropy_with`].
    CrossEntropyOptions {
        /// A weight for each class. A mean then divides by the labels' total weight.
        weight(&Tensor => kept): Option<Tensor> = None;
        /// A label that counts for nothing. Default: -100.
        ignore_index: i64 = -100;
        /// The share of each target that is spread evenly over all classes. Default: 0.
        label_smoothing: f64 = 0.;
        /// Default: the mean.
        reduction: Reduction = Reduction::Mean;
    }
}

options! {
    /// The options of [`nll_loss_with`].
    NllOptions {
        /// A weight for each class. A mean then divides by the labels' total weight.
        weight(&Tensor => kept): Option<Tensor> = None;
        /// A label that counts for nothing. Default: -100.
        ignore_index: i64 = -100;
        /// Default: the mean.
        reduction: Reduction = Reduction::Mean;
    }
}

/// The mean cross-entropy of `logits`, which are `[classes]` or `[batch, classes, ...]`.
///
/// `target` holds integer labels, in that shape without the classes, or probabilities in all of it.
///
/// ```
/// # use rushlight::{Device, Tensor, nn};
/// let logits = Tensor::new([[0f64, 0.], [9., -9.]], Device::Cpu)?;
/// let labels = Tensor::new([1i64, -100], Device::Cpu)?; // the second is ignored
/// approx::assert_relative_eq!(nn::cross_entropy(&logits, &labels)?.item::<f64>()?, 2f64.ln());
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn cross_entropy(logits: &Tensor, target: &Tensor) -> Result<Tensor> {
    cross_entropy_with(logits, target, CrossEntropyOptions::new())
}

/// [`cross_entropy`] with options.
#[track_caller]
pub fn cross_entropy_with(
    logits: &Tensor,
    target: &Tensor,
    options: CrossEntropyOptions,
) -> Result<Tensor> {
    call("cross_entropy", || {
        let CrossEntropyOptions { weight, ignore_index, label_smoothing, reduction } = options;
        ensure!(
            (0. ..=1.).contains(&label_smoothing),
            Argument,
            "label_smoothing must be between 0 and 1, got {label_smoothing}"
        );
        check_float(logits)?;
        let options = NllOptions { weight, ignore_index, reduction };
        let log_probs = || logits.widen()?.log_softmax(class_dim(logits)?);
        if target.dtype().is_float() && target.shape() == logits.shape() {
            let log_probs = (&log_probs()?, logits.dtype());
            return loss_of_probabilities(log_probs, target, &options, label_smoothing);
        }
        let labels = Labels::new(target, logits, ignore_index)?;
        let learns_weights = options.weight.as_ref().is_some_and(Tensor::requires_grad);
        if learns_weights || logits.numel()? == 0 {
            return loss_of_labels(
                (&log_probs()?, logits.dtype()),
                &labels,
                &options,
                label_smoothing,
            );
        }
        op("cross_entropy", node_of(logits, reduction, label_smoothing), &[logits], || {
            loss_of_logits(logits, labels, &options, label_smoothing)
        })
    })
}

/// The mean of `-log_probs` at the integer `labels`, with the shapes of [`cross_entropy`].
#[track_caller]
pub fn nll_loss(log_probs: &Tensor, labels: &Tensor) -> Result<Tensor> {
    nll_loss_with(log_probs, labels, NllOptions::new())
}

/// [`nll_loss`] with options.
#[track_caller]
pub fn nll_loss_with(log_probs: &Tensor, labels: &Tensor, options: NllOptions) -> Result<Tensor> {
    call("nll_loss", || {
        let labels = Labels::new(labels, log_probs, options.ignore_index)?;
        loss_of_labels((log_probs, log_probs.dtype()), &labels, &options, 0.)
    })
}

/// The classes' weights in the widened dtype of `scores`, shaped to broadcast with them.
fn class_weights(scores: &Tensor, options: &NllOptions) -> Result<Option<Tensor>> {
    let Some(weight) = &options.weight else { return Ok(None) };
    let dim = class_dim(scores)?;
    let (classes, given) = (scores.shape()[dim], weight.shape());
    ensure!(given == [classes], Shape, "the weight must have shape [{classes}], got {given:?}");
    let along_classes = shape::resized(&vec![1; scores.dim()], dim, classes);
    weight.to_dense()?.to_dtype(scores.dtype().widened())?.view_as(&along_classes).map(Some)
}

/// The name of PyTorch's last node in a loss of labels.
fn node_of(scores: &Tensor, reduction: Reduction, smoothing: f64) -> &'static str {
    match scores.dim() {
        _ if smoothing > 0. => "AddBackward0",
        1 | 2 => "NllLossBackward0",
        4 => "NllLoss2DBackward0",
        _ if reduction == Reduction::None => "ViewBackward0",
        _ => "NllLoss2DBackward0",
    }
}

/// [`loss_of_labels`] of the log-softmax of `logits`, in one kernel each way.
fn loss_of_logits(
    logits: &Tensor,
    labels: Labels,
    options: &NllOptions,
    smoothing: f64,
) -> Result<Tensor> {
    let weights = class_weights(logits, options)?.map(|weights| weights.detach());
    let kernel = CrossEntropy {
        lines: Lines::along(logits.shape(), labels.dim..labels.dim + 1),
        labels: labels.classes.sources().clone(),
        weights: weights.as_ref().map(Tensor::array).transpose()?,
        smoothing,
    };
    let losses = kernel.forward(&logits.array()?)?;
    let (result, divisor) = match options.reduction {
        Reduction::None => (losses.each.reshape(labels.given.shape())?, None),
        Reduction::Sum => losses.totals().map(|[sum, ..]| (sum, None))?,
        Reduction::Mean => losses.totals().map(|[_, weight, mean]| (mean, Some(weight)))?,
    };
    let softmax = losses.softmax;
    let rule = move |grad: &Tensor, [logits]: &[Tensor; 1]| {
        if !is_grad_enabled() {
            let arrays = [&grad.array()?, &logits.array()?];
            return kernel.backward(arrays, divisor.as_ref(), &softmax).map(Tensor::constant);
        }
        let (logits, dim) = (logits.widen()?, labels.dim);
        let grad = divisor
            .clone()
            .map_or(Ok(grad.widen()?), |by| grad.widen()?.div(Tensor::constant(by)))?;
        let targets = times(smoothed(&labels, &logits, smoothing)?, weights.as_ref())?;
        let slopes = logits.softmax(dim)?.mul(targets.sum_keepdim(dim)?)?.sub(targets)?;
        slopes.mul(labels.counts()?.where_cond(grad, 0)?.unsqueeze(dim)?)
    };
    Record::new(result.to_dtype(logits.dtype())?).input(logits, [logits], rule).finish()
}

/// The probabilities that `labels` stand for, in the shape and the dtype of `scores`.
fn smoothed(labels: &Labels, scores: &Tensor, smoothing: f64) -> Result<Tensor> {
    let (dim, classes) = (labels.dim, labels.classes.bound());
    let all = Tensor::arange(0, classes, DType::I64, scores.device())?;
    let all = all.view_as(&shape::resized(&vec![1; scores.dim()], dim, classes))?;
    let one_hot = labels.given.unsqueeze(dim)?.eq(all)?.to_dtype(scores.dtype())?;
    one_hot.mul(1. - smoothing)?.add(smoothing / classes as f64)
}

/// The loss, rounded to `dtype`.
fn loss_of_labels(
    (log_probs, dtype): (&Tensor, DType),
    labels: &Labels,
    options: &NllOptions,
    smoothing: f64,
) -> Result<Tensor> {
    let (dim, given, classes) = (labels.dim, labels.given.shape(), labels.classes.bound());
    let Elements { map: elements, counted } = labels.elements(log_probs)?;
    let loss = |log_probs: &Tensor| {
        let weights = class_weights(log_probs, options)?;
        let of_label = |per_class: &Tensor| {
            per_class.view_as(&[classes])?.gather_by(&labels.classes, 0)?.view_as(given)
        };
        let label_weights = weights.as_ref().map(of_label).transpose()?;
        let all = log_probs.view_as(&[elements.bound()])?;
        let picked = all.gather_by(&elements, 0)?.view_as(given)?;
        let mut gains = times(picked, label_weights.as_ref())?;
        if smoothing > 0. {
            let spread = times(log_probs.clone(), weights.as_ref())?.sum(dim)?;
            let spread = labels.counts()?.where_cond(spread, 0)?;
            gains = gains.mul(1. - smoothing)?.add(spread.mul(smoothing / classes as f64)?)?;
        }
        options.reduction.apply(gains.neg()?, || match &label_weights {
            Some(weights) => weights.sum_all(),
            None => Ok(counted),
        })
    };
    let node = node_of(log_probs, options.reduction, smoothing);
    op("nll_loss", node, &[log_probs], || widened(log_probs, loss)?.to_dtype(dtype))
}

fn loss_of_probabilities(
    (log_probs, dtype): (&Tensor, DType),
    target: &Tensor,
    options: &NllOptions,
    smoothing: f64,
) -> Result<Tensor> {
    ensure!(options.ignore_index < 0, Argument, "ignore_index needs labels, got probabilities");
    let dim = class_dim(log_probs)?;
    let [batch, classes, inner] = shape::around(log_probs.shape(), dim);
    let loss = |log_probs: &Tensor| {
        let mut target = target.to_dense()?.to_dtype(log_probs.dtype())?;
        if smoothing > 0. {
            target = target.mul(1. - smoothing)?.add(smoothing / classes as f64)?;
        }
        let gains = times(log_probs.mul(target)?, class_weights(log_probs, options)?.as_ref())?;
        let count = || Ok(Tensor::number((batch * inner).into()));
        options.reduction.apply(gains.sum(dim)?.neg()?, count)
    };
    let node = if options.reduction == Reduction::Mean { "DivBackward1" } else { "NegBackward0" };
    op("cross_entropy", node, &[log_probs, target], || loss(log_probs)?.to_dtype(dtype))
}

fn times(x: Tensor, weights: Option<&Tensor>) -> Result<Tensor> {
    weights.map_or(Ok(x.clone()), |weights| x.mul(weights))
}
