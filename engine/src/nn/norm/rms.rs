//! Root mean square normalisation (Zhang and Sennrich, 2019).

use rushlight_dense::{Dims, ensure};

use super::{affine, inverse_root};
use crate::args::shape_of;
use crate::autograd::{call, op};
use crate::nn::options::{check_amount, options};
use crate::nn::{Init, Module, ParamStore};
use crate::ops::widened;
use crate::{DType, IntList, Result, Tensor};

options! {
    /// The options of [`RmsNorm::new_with`].
    RmsNormOptions {
        /// What is added to the mean square. Default: the machine epsilon of `F64` for such an
        /// input, and of `F32` for any other.
        eps(f64 => Some): Option<f64> = None;
        /// Whether the layer has a weight. Default: true.
        elementwise_affine: bool = true;
    }
}

/// Divides a dense input by its root mean square over the last dimensions, and multiplies it by the
/// parameter `weight`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{Module, ParamStore, RmsNorm}};
/// let norm = RmsNorm::new(&ParamStore::new(DType::F32, Device::Cpu), 2)?;
/// let y = norm.forward(&Tensor::new([[300f32, -300.]], Device::Cpu)?)?;
/// assert_eq!(y.round()?.to_vec::<f32>()?, [1., -1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RmsNorm {
    shape: Dims,
    weight: Option<Tensor>,
    eps: Option<f64>,
}

impl RmsNorm {
    /// A layer for inputs whose shape ends in `normalized_shape`.
    #[track_caller]
    pub fn new(store: &ParamStore, normalized_shape: impl IntList) -> Result<Self> {
        Self::new_with(store, normalized_shape, RmsNormOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        normalized_shape: impl IntList,
        RmsNormOptions { eps, elementwise_affine }: RmsNormOptions,
    ) -> Result<Self> {
        call("RmsNorm::new", || {
            check_amount("eps", eps.unwrap_or(0.))?;
            let shape = shape_of(normalized_shape)?;
            ensure!(!shape.is_empty(), Shape, "normalized_shape needs at least one size");
            let weight = store.parameter_if(elementwise_affine, "weight", &shape, Init::Ones)?;
            Ok(Self { shape, weight, eps })
        })
    }

    /// The factor on the result, if the layer has one.
    pub fn weight(&self) -> Option<&Tensor> {
        self.weight.as_ref()
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let inputs: Vec<_> = [x].into_iter().chain(self.weight()).collect();
        op("RmsNorm", "RmsNormBackward0", &inputs, || {
            let (last, given) = (&self.shape, x.shape());
            ensure!(!x.is_sparse(), Layout, "needs a dense input; use `to_dense`");
            ensure!(given.ends_with(last), Shape, "the shape must end in {last:?}, got {given:?}");
            let dims: Dims = (x.dim() - last.len()..x.dim()).collect();
            let least = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
            widened(x, |x| {
                let mean_square = x.square()?.mean_keepdim(&dims)?;
                let scale = inverse_root(x, &mean_square, &dims, self.eps.unwrap_or(least))?;
                affine(x.mul(scale)?, [self.weight(), None], last, last)
            })
        })
    }
}
