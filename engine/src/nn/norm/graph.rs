//! Normalisation over the nodes of each graph (Cai et al., 2021).

use rushlight_dense::{Compute, ensure};

use super::{affine, fitted};
use crate::nn::{Init, ParamStore, global_pool};
use crate::ops::{Reduce, widened};
use crate::options::{check_amount, options};
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`GraphNorm::new_with`].
    GraphNormOptions {
        /// What is added to the variance. Default: 1e-5.
        eps: f64 = 1e-5;
    }
}

/// Takes `mean_scale` times each graph's mean from its nodes' features, divides what is left by its
/// root mean square in that graph, and applies `weight` and `bias`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{GraphNorm, ParamStore}};
/// let norm = GraphNorm::new(&ParamStore::new(DType::F32, Device::Cpu), 1)?;
/// let x = Tensor::new([[1f32], [3.], [50.], [10.]], Device::Cpu)?;
/// let y = norm.forward(&x, Some(&Tensor::new([0i64, 0, 1, 1], Device::Cpu)?))?;
/// assert_eq!(y.round()?.to_vec::<f32>()?, [-1., 1., 1., -1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GraphNorm {
    weight: Tensor,
    bias: Tensor,
    mean_scale: Tensor,
    eps: f64,
}

impl GraphNorm {
    /// A layer for nodes with `in_channels` features.
    #[track_caller]
    pub fn new(store: &ParamStore, in_channels: usize) -> Result<Self> {
        Self::new_with(store, in_channels, GraphNormOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        options: GraphNormOptions,
    ) -> Result<Self> {
        call("GraphNorm::new", || {
            check_amount("eps", options.eps)?;
            Ok(Self {
                weight: store.parameter("weight", in_channels, Init::Ones)?,
                bias: store.parameter("bias", in_channels, Init::Zeros)?,
                mean_scale: store.parameter("mean_scale", in_channels, Init::Ones)?,
                eps: options.eps,
            })
        })
    }

    /// The result for the dense `x`, `[nodes, in_channels]`. `batch` names each node's graph, in
    /// any order; without it, all nodes are of one graph.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, batch: Option<&Tensor>) -> Result<Tensor> {
        call("GraphNorm", || {
            let Some(batch) = batch else {
                return self.forward_with(
                    x,
                    &Tensor::zeros(x.size(0)?, DType::I64, x.device())?,
                    1,
                );
            };
            let last = if batch.numel()? == 0 { 0 } else { batch.amax_all()?.item::<i64>()? };
            self.forward_with(x, batch, last.max(0) as usize + 1)
        })
    }

    /// [`forward`](Self::forward) for a known number of graphs, which saves waiting for a GPU.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, batch: &Tensor, num_graphs: usize) -> Result<Tensor> {
        let Self { weight, bias, mean_scale, eps } = self;
        op("GraphNorm", "GraphNormBackward0", &[x, weight, bias, mean_scale], || {
            let (width, given) = (weight.shape(), x.shape());
            ensure!(
                given.get(1..) == Some(width),
                Shape,
                "the input must be [nodes, {}], got {given:?}",
                width[0]
            );
            let mean = |x: &Tensor| global_pool(x, batch, num_graphs, Reduce::Mean);
            widened(x, |x| {
                let x = &in_safe_units(x, batch, num_graphs)?;
                let shift = mean(x)?.mul(fitted("mean_scale", mean_scale, width, width, x)?)?;
                let centred = x.sub(shift.index_select(0, batch)?)?;
                let scale = mean(&centred.square()?)?.add(*eps)?.rsqrt()?;
                let scaled = centred.mul(scale.index_select(0, batch)?)?;
                affine(scaled, [Some(weight), Some(bias)], width, width)
            })
        })
    }
}

/// `x` in a unit for each graph and channel in which no sum of squares overflows.
fn in_safe_units(x: &Tensor, batch: &Tensor, graphs: usize) -> Result<Tensor> {
    // The gradient divides by the cube of the deviation, so that has to fit too.
    let [limit, most_excess] = match x.dtype().compute() {
        Compute::F64 => [150, 1024 - 150],
        Compute::F32 | Compute::I64 => [30, 128 - 30],
    }
    .map(|octaves| 2f64.powi(octaves));
    if x.is_surely_within(-limit, limit)? {
        return Ok(x.clone());
    }
    let peaks = global_pool(&x.detach().abs()?, batch, graphs, Reduce::Max)?;
    // Powers of two, which change no digit.
    let octaves = peaks.div(limit)?.clamp(1, most_excess)?.log2()?.ceil()?;
    let units = Tensor::number(0.5.into()).pow(octaves)?;
    // Beside numbers near the limit, `eps` only keeps a constant channel from dividing by zero.
    x.mul(units.index_select(0, batch)?)
}
