//! Layer and batch normalisation.

use rushlight_dense::{Dims, ensure, shape};

use super::options::options;
use super::{Init, Module, ParamStore};
use crate::args::shape_of;
use crate::autograd::{Output, Record, call, is_grad_enabled, no_grad, op};
use crate::ops::widened;
use crate::{DType, IntList, Result, Tensor};

/// The mean and the biased variance of a tensor over some dimensions, which they keep.
struct Moments {
    mean: Tensor,
    variance: Tensor,
}

/// `x` without its mean over `dims`, and its moments.
fn centre(x: &Tensor, dims: &[usize]) -> Result<(Tensor, Moments)> {
    let mean = x.mean_keepdim(dims)?;
    let centred = x.sub(&mean)?;
    let variance = centred.square()?.mean_keepdim(dims)?;
    Ok((centred, Moments { mean, variance }))
}

/// `x` with mean 0 and variance 1 over `dims`, and the detached moments that it had.
fn standardize(x: &Tensor, dims: Dims, eps: f64) -> Result<(Tensor, Moments)> {
    let scale_of = move |moments: &Moments| moments.variance.add(eps)?.rsqrt();
    let (centred, moments) = centre(&x.detach(), &dims)?;
    let scale = scale_of(&moments)?;
    let result = centred.mul(&scale)?.array()?;
    let rule = move |grad: &Tensor, [x, y]: &[Tensor; 2]| {
        let scale = if is_grad_enabled() { scale_of(&centre(x, &dims)?.1)? } else { scale.clone() };
        let along_result = y.mul(grad.mul(y)?.mean_keepdim(&dims)?)?;
        grad.sub(grad.mean_keepdim(&dims)?)?.sub(along_result)?.mul(scale)
    };
    Ok((Record::new(result).input(x, [x, &Output], rule).finish()?, moments))
}

/// A tensor that has to be dense and of shape `expected`, in the dtype of `x` and the shape `view`.
fn fitted(
    name: &str,
    given: &Tensor,
    expected: &[usize],
    view: &[usize],
    x: &Tensor,
) -> Result<Tensor> {
    let sizes = given.shape();
    ensure!(sizes == expected, Shape, "the {name} must have shape {expected:?}, got {sizes:?}");
    given.to_dense()?.to_dtype(x.dtype())?.view_as(view)
}

/// `x * weight + bias`, where both have the shape `expected` and broadcast as `view`.
fn affine(
    mut x: Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    expected: &[usize],
    view: &[usize],
) -> Result<Tensor> {
    if let Some(weight) = weight {
        x = x.mul(fitted("weight", weight, expected, view, &x)?)?;
    }
    if let Some(bias) = bias {
        x = x.add(fitted("bias", bias, expected, view, &x)?)?;
    }
    Ok(x)
}

fn check_eps(eps: f64) -> Result<()> {
    ensure!(eps >= 0., Argument, "eps must be at least 0, got {eps}");
    Ok(())
}

/// The dense `x` with mean 0 and variance 1 over its last dimensions, which have the sizes
/// `normalized_shape`, times `weight` plus `bias`. PyTorch's default `eps` is 1e-5.
#[track_caller]
pub fn layer_norm(
    x: &Tensor,
    normalized_shape: impl IntList,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    eps: f64,
) -> Result<Tensor> {
    let inputs: Vec<_> = [x].into_iter().chain(weight).chain(bias).collect();
    op("layer_norm", "NativeLayerNormBackward0", &inputs, || {
        let (last, given) = (shape_of(normalized_shape)?, x.array()?);
        check_eps(eps)?;
        ensure!(!last.is_empty(), Shape, "normalized_shape needs at least one size");
        ensure!(
            given.shape().ends_with(&last),
            Shape,
            "the input's shape must end in {last:?}, got {:?}",
            given.shape()
        );
        let dims = (x.dim() - last.len()..x.dim()).collect();
        widened(x, |x| affine(standardize(x, dims, eps)?.0, [weight, bias], &last, &last))
    })
}

options! {
    /// The options of [`LayerNorm::new_with`].
    LayerNormOptions {
        /// What is added to the variance. Default: 1e-5.
        eps: f64 = 1e-5;
        /// Whether there are parameters at all. Default: true.
        elementwise_affine: bool = true;
        /// Whether those include a bias. Default: true.
        bias: bool = true;
    }
}

/// [`layer_norm`] with the parameters `weight` and `bias`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{LayerNorm, Module, ParamStore}};
/// let norm = LayerNorm::new(&ParamStore::new(DType::F32, Device::Cpu), 2)?;
/// let y = norm.forward(&Tensor::new([[100f32, 300.]], Device::Cpu)?)?;
/// assert_eq!(y.round()?.to_vec::<f32>()?, [-1., 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    shape: Dims,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    eps: f64,
}

impl LayerNorm {
    /// A layer for inputs whose shape ends in `normalized_shape`.
    #[track_caller]
    pub fn new(store: &ParamStore, normalized_shape: impl IntList) -> Result<Self> {
        Self::new_with(store, normalized_shape, LayerNormOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        normalized_shape: impl IntList,
        options: LayerNormOptions,
    ) -> Result<Self> {
        call("LayerNorm::new", || {
            let LayerNormOptions { eps, elementwise_affine: affine, bias } = options;
            check_eps(eps)?;
            let shape = shape_of(normalized_shape)?;
            let weight = store.parameter_if(affine, "weight", &shape, Init::Ones)?;
            let bias = store.parameter_if(affine && bias, "bias", &shape, Init::Zeros)?;
            Ok(Self { shape, weight, bias, eps })
        })
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        layer_norm(x, &self.shape, self.weight.as_ref(), self.bias.as_ref(), self.eps)
    }
}

options! {
    /// The options of [`batch_norm_with`] and [`BatchNorm::new_with`].
    BatchNormOptions {
        /// What is added to the variance. Default: 1e-5.
        eps: f64 = 1e-5;
        /// The share of a batch's statistics in the new running ones. Default: 0.1.
        momentum: f64 = 0.1;
        /// Whether a new layer has a weight and a bias. Default: true.
        affine: bool = true;
        /// Whether a new layer keeps running statistics for evaluation. Default: true.
        track_running_stats: bool = true;
    }
}

impl BatchNormOptions {
    fn check(&self) -> Result<()> {
        let share = self.momentum;
        ensure!(
            (0. ..=1.).contains(&share),
            Argument,
            "momentum must be between 0 and 1, got {share}"
        );
        check_eps(self.eps)
    }
}

/// The dense `x`, `[batch, channels, ...]`, with mean 0 and variance 1 in each channel, times
/// `weight` plus `bias`.
///
/// `running` is a mean and a variance. While `training`, or without those, the batch's own are
/// used, and the running ones, which must then be [buffers](ParamStore::buffer), move toward them.
#[track_caller]
pub fn batch_norm(
    x: &Tensor,
    running: Option<[&Tensor; 2]>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    training: bool,
) -> Result<Tensor> {
    batch_norm_with(x, running, weight, bias, training, BatchNormOptions::new())
}

/// [`batch_norm`] with options.
#[track_caller]
pub fn batch_norm_with(
    x: &Tensor,
    running: Option<[&Tensor; 2]>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    training: bool,
    options: BatchNormOptions,
) -> Result<Tensor> {
    let inputs: Vec<_> = [x].into_iter().chain(weight).chain(bias).collect();
    op("batch_norm", "NativeBatchNormBackward0", &inputs, || {
        options.check()?;
        let (sizes, rank) = (x.shape(), x.array()?.rank());
        ensure!(rank >= 2, Shape, "the input must be [batch, channels, ...], got {sizes:?}");
        let (channels, view) = (&sizes[1..2], &shape::resized(&vec![1; rank], 1, sizes[1]));
        widened(x, |x| {
            let read = |[mean, variance]: [&Tensor; 2]| -> Result<_> {
                let mean = fitted("running mean", mean, channels, view, x)?;
                let variance = fitted("running variance", variance, channels, view, x)?;
                Ok(Moments { mean, variance })
            };
            let known = running.map(read).transpose()?;
            if let Some(Moments { mean, variance }) = known.as_ref().filter(|_| !training) {
                let result = x.sub(mean)?.mul(variance.add(options.eps)?.rsqrt()?)?;
                return affine(result, [weight, bias], channels, view);
            }
            let dims = shape::others(rank, &[1]);
            let count = shape::count(&shape::pick(sizes, &dims))?;
            ensure!(
                count != 1,
                Shape,
                "a batch's statistics need more than one value in each channel, got shape {sizes:?}"
            );
            let (result, seen) = standardize(x, dims, options.eps)?;
            let result = affine(result, [weight, bias], channels, view)?;
            if let Some(running) = running.filter(|_| count > 0) {
                no_grad(|| track(running, &seen, count as f64, options.momentum))?;
            }
            Ok(result)
        })
    })
}

/// Moves the `running` mean and unbiased variance toward those `seen` in `count` values.
fn track(running: [&Tensor; 2], seen: &Moments, count: f64, momentum: f64) -> Result<()> {
    let moved = |old: &Tensor, new: &Tensor, share: f64| {
        old.leaf()?;
        widened(old, |old| {
            old.mul(1. - momentum)?
                .add(new.reshape(old.shape())?.to_dtype(old.dtype())?.mul(share)?)
        })
    };
    let mean = moved(running[0], &seen.mean, momentum)?;
    let variance = moved(running[1], &seen.variance, momentum * count / (count - 1.))?;
    running[0].set_data(&mean)?;
    running[1].set_data(&variance)
}

/// [`batch_norm`] with the parameters `weight` and `bias`, and the buffers `running_mean`,
/// `running_var` and `num_batches_tracked`. It stands for PyTorch's `BatchNorm1d`, `2d` and `3d`.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    store: ParamStore,
    channels: usize,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    /// The mean, the variance and the number of batches.
    running: Option<[Tensor; 3]>,
    options: BatchNormOptions,
}

impl BatchNorm {
    /// A layer for inputs of shape `[batch, num_features, ...]`.
    #[track_caller]
    pub fn new(store: &ParamStore, num_features: usize) -> Result<Self> {
        Self::new_with(store, num_features, BatchNormOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        num_features: usize,
        options: BatchNormOptions,
    ) -> Result<Self> {
        call("BatchNorm::new", || {
            options.check()?;
            let (dtype, device) = (store.dtype(), store.device());
            let buffers = || -> Result<_> {
                Ok([
                    store.buffer("running_mean", &Tensor::zeros(num_features, dtype, device)?)?,
                    store.buffer("running_var", &Tensor::ones(num_features, dtype, device)?)?,
                    store.buffer("num_batches_tracked", &Tensor::zeros((), DType::I64, device)?)?,
                ])
            };
            Ok(Self {
                store: store.clone(),
                channels: num_features,
                weight: store.parameter_if(options.affine, "weight", num_features, Init::Ones)?,
                bias: store.parameter_if(options.affine, "bias", num_features, Init::Zeros)?,
                running: options.track_running_stats.then(buffers).transpose()?,
                options,
            })
        })
    }
}

impl Module for BatchNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        call("batch_norm", || {
            let (channels, given) = (self.channels, x.shape());
            ensure!(
                given.get(1) == Some(&channels),
                Shape,
                "the input must be [batch, {channels}, ...], got {given:?}"
            );
            let running = self.running.as_ref().map(|[mean, variance, _]| [mean, variance]);
            let (weight, bias) = (self.weight.as_ref(), self.bias.as_ref());
            let training = self.store.is_training();
            let result = batch_norm_with(x, running, weight, bias, training, self.options.clone())?;
            if let Some([.., batches]) = self.running.as_ref().filter(|_| training) {
                batches.set_data(&batches.add(1)?)?;
            }
            Ok(result)
        })
    }
}
