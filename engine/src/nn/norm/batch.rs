//! Batch normalisation (Ioffe and Szegedy, 2015).

use rushlight_dense::lines::{Centre, Lines, Norm};
use rushlight_dense::{Array, ensure, shape};

use super::{Plan, affine, fitted};
use crate::modes::no_grad;
use crate::nn::{Init, Module, ParamStore};
use crate::ops::{check_float, widened};
use crate::options::{check_amount, check_share, options};
use crate::tensor::{call, is_grad_enabled, op};
use crate::{DType, Result, Tensor};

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
        check_share("momentum", self.momentum)?;
        check_amount("eps", self.eps)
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
        let (sizes, rank) = (x.shape(), x.dense()?.rank());
        ensure!(rank >= 2, Shape, "the input must be [batch, channels, ...], got {sizes:?}");
        check_float(x)?;
        let (expected, view) =
            (shape::copy(&sizes[1..2]), shape::resized(&vec![1; rank], 1, sizes[1]));
        let read = |[mean, variance]: [&Tensor; 2]| -> Result<_> {
            let fit = |name, given| fitted(name, given, &expected, &view, x);
            Ok([fit("the running mean", mean)?, fit("the running variance", variance)?])
        };
        let lines = Lines::of_channels(sizes);
        let centre = match running.map(read).transpose()?.filter(|_| !training) {
            // The kernel takes them as constants.
            Some([mean, variance])
                if is_grad_enabled() && (mean.requires_grad() || variance.requires_grad()) =>
            {
                let scale = variance.add(options.eps)?.rsqrt()?;
                return widened(x, |x| {
                    affine(x.sub(mean)?.mul(scale)?, [weight, bias], &expected, &view)
                });
            }
            Some([mean, variance]) => Centre::Given([mean.array()?, variance.array()?]),
            None => Centre::Own,
        };
        let is_own = matches!(centre, Centre::Own);
        ensure!(
            !is_own || lines.size() != 1,
            Shape,
            "a batch's statistics need more than one value in each channel, got shape {sizes:?}"
        );
        let kernel = Norm { lines, centre, eps: options.eps, is_per_line: true };
        let plan = Plan { kernel, dims: shape::others(rank, &[1]), expected, view };
        let (result, seen) = plan.run(x, [weight, bias])?;
        if let (Some(running), Some(seen), true) = (running, seen, is_own) {
            no_grad(|| track(running, seen, lines.size() as f64, options.momentum))?;
        }
        Ok(result)
    })
}

/// Moves the `running` mean and unbiased variance toward those `seen` in `count` values.
fn track(running: [&Tensor; 2], seen: [Array; 3], count: f64, momentum: f64) -> Result<()> {
    let [mean, variance, _] = seen.map(Tensor::constant);
    let update = |running: &Tensor, new: &Tensor, share: f64| {
        running.update_data(|old| {
            widened(old, |old| old.mul(1. - momentum)?.add(new.to_dtype(old.dtype())?.mul(share)?))
        })
    };
    // Neither moves unless both can.
    running[1].leaf()?;
    update(running[0], &mean, momentum)?;
    update(running[1], &variance, momentum * count / (count - 1.))
}

/// [`batch_norm`] with the parameters `weight` and `bias`, and the buffers `running_mean`,
/// `running_var` and `num_batches_tracked`. It stands for PyTorch's `BatchNorm1d`, `2d` and `3d`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{BatchNorm, Module, ParamStore}};
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let y = BatchNorm::new(&store, 1)?.forward(&Tensor::new([[10f32], [30.]], Device::Cpu)?)?;
/// assert_eq!(y.round()?.to_vec::<f32>()?, [-1., 1.]);
/// assert_eq!(store.get("running_mean")?.item::<f32>()?, 2.);
/// # Ok::<(), rushlight::Error>(())
/// ```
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

    /// Each channel's factor, if the layer is `affine`.
    pub fn weight(&self) -> Option<&Tensor> {
        self.weight.as_ref()
    }

    /// Each channel's offset, if the layer is `affine`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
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
            let (weight, bias) = (self.weight(), self.bias());
            let training = self.store.is_training();
            let result = batch_norm_with(x, running, weight, bias, training, self.options.clone())?;
            if let Some([.., batches]) = self.running.as_ref().filter(|_| training) {
                batches.update_data(|batches| batches.add(1))?;
            }
            Ok(result)
        })
    }
}
