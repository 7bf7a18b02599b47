//! Losses that choose among classes.

use rushlight_dense::{IndexMap, Indices, bail, ensure, shape};

use super::Reduction;
use crate::autograd::{call, op};
use crate::nn::options::{kept, options};
use crate::ops::widened;
use crate::{DType, Device, Result, Tensor};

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
        let log_probs = logits.widen()?.log_softmax(class_dim(logits)?)?;
        let options = NllOptions { weight, ignore_index, reduction };
        let log_probs = (&log_probs, logits.dtype());
        match target.dtype().is_float() && target.shape() == logits.shape() {
            true => loss_of_probabilities(log_probs, target, &options, label_smoothing),
            false => loss_of_labels(log_probs, target, &options, label_smoothing),
        }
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
    call("nll_loss", || loss_of_labels((log_probs, log_probs.dtype()), labels, &options, 0.))
}

fn class_dim(scores: &Tensor) -> Result<usize> {
    let rank = scores.dense()?.rank();
    ensure!(rank > 0, Shape, "the input must be [classes] or [batch, classes, ...], got a scalar");
    Ok(usize::from(rank > 1))
}

/// The classes' weights in the dtype of `scores`, shaped to broadcast with them.
fn class_weights(scores: &Tensor, options: &NllOptions) -> Result<Option<Tensor>> {
    let Some(weight) = &options.weight else { return Ok(None) };
    let dim = class_dim(scores)?;
    let (classes, given) = (scores.shape()[dim], weight.shape());
    ensure!(given == [classes], Shape, "the weight must have shape [{classes}], got {given:?}");
    let along_classes = shape::resized(&vec![1; scores.dim()], dim, classes);
    weight.to_dense()?.to_dtype(scores.dtype())?.view_as(&along_classes).map(Some)
}

/// Checked labels. An ignored one has no source in either map.
#[derive(Clone)]
struct Labels {
    /// Each label's element among the scores.
    elements: IndexMap,
    /// Each label's class.
    classes: IndexMap,
    counted: Tensor,
}

rushlight_dense::footprint!(Labels: elements, classes);

impl Labels {
    fn new(labels: &Tensor, [batch, classes, inner]: [usize; 3], ignored: i64) -> Result<Self> {
        if labels.device() != Device::Cpu {
            let scores = [batch, classes, inner];
            let [elements, classes] = IndexMap::from_gpu_labels(&labels.array()?, scores, ignored)?;
            let counted = labels.to_dtype(DType::I64)?.ne(ignored)?.sum_all()?;
            return Ok(Self { elements, classes, counted });
        }
        let list = labels.to_vec::<i64>()?;
        let is_stray = |&label: &i64| label != ignored && label as usize >= classes;
        if let Some(position) = list.iter().position(is_stray) {
            let (label, place) = (list[position], shape::unravel(position, labels.shape()));
            bail!(Index, "label {label} (at {place:?}) is out of range for {classes} classes");
        }
        let sources = |bound, source: &(dyn Fn(usize, usize) -> usize + Sync)| {
            Indices::from_fn(list.len(), bound, |at| match list[at] {
                label if label == ignored => Indices::NONE,
                label => source(at, label as usize),
            })
        };
        let element = |at, class| (at / inner * classes + class) * inner + at % inner;
        let count = batch * classes * inner;
        Ok(Self {
            elements: IndexMap::injective(sources(count, &element)?, count),
            classes: IndexMap::partial(sources(classes, &|_, class| class)?, classes),
            counted: Tensor::number(list.iter().filter(|&&label| label != ignored).count().into()),
        })
    }
}

/// The loss, rounded to `dtype`.
fn loss_of_labels(
    (log_probs, dtype): (&Tensor, DType),
    labels: &Tensor,
    options: &NllOptions,
    smoothing: f64,
) -> Result<Tensor> {
    let (dim, sizes) = (class_dim(log_probs)?, log_probs.shape());
    let (expected, given) =
        (shape::pick(sizes, &shape::others(sizes.len(), &[dim])), labels.shape());
    ensure!(
        given == &expected[..],
        Shape,
        "an input of shape {sizes:?} needs labels of shape {expected:?}, got {given:?}"
    );
    ensure!(
        matches!(labels.dense()?.dtype(), DType::I32 | DType::I64),
        DType,
        "labels must be i32 or i64, got {}; use `to_dtype`",
        labels.dtype()
    );
    log_probs.device().expect_same(labels.device())?;
    let (around, classes) = (shape::around(sizes, dim), sizes[dim]);
    let key = shape::join(&[&around, &[options.ignore_index as usize]]);
    let check = || Labels::new(labels, around, options.ignore_index);
    let labels = Tensor::remembered(Some(labels), &key, check)?;

    let loss = |log_probs: &Tensor| {
        let weights = class_weights(log_probs, options)?;
        let of_label = |per_class: &Tensor| {
            per_class.view_as(&[classes])?.gather_by(&labels.classes, 0)?.view_as(given)
        };
        let label_weights = weights.as_ref().map(of_label).transpose()?;
        let all = log_probs.view_as(&[labels.elements.bound()])?;
        let picked = all.gather_by(&labels.elements, 0)?.view_as(given)?;
        let mut gains = times(picked, label_weights.as_ref())?;
        if smoothing > 0. {
            let counts = of_label(&Tensor::ones(classes, DType::Bool, log_probs.device())?)?;
            let spread =
                counts.where_cond(times(log_probs.clone(), weights.as_ref())?.sum(dim)?, 0)?;
            gains = gains.mul(1. - smoothing)?.add(spread.mul(smoothing / classes as f64)?)?;
        }
        options.reduction.apply(gains.neg()?, || match &label_weights {
            Some(weights) => weights.sum_all(),
            None => Ok(labels.counted.clone()),
        })
    };
    let node = match sizes.len() {
        _ if smoothing > 0. => "AddBackward0",
        1 | 2 => "NllLossBackward0",
        4 => "NllLoss2DBackward0",
        _ if options.reduction == Reduction::None => "ViewBackward0",
        _ => "NllLoss2DBackward0",
    };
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
