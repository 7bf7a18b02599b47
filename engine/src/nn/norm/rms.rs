//! Root mean square normalisation (Zhang and Sennrich, 2019).

use rushlight_dense::Dims;
use rushlight_dense::lines::Centre;

use super::{Plan, last_sizes};
use crate::nn::{Init, Module, ParamStore};
use crate::options::{check_amount, options};
use crate::tensor::{call, op};
use crate::{IntList, Result, Tensor};

options! {
    /// The options of [`rms_norm_with`] and [`RmsNorm::new_with`].
    RmsNormOptions {
        /// What is added to the mean square. Default: the machine epsilon of `F64` for such an
        /// input, and of `F32` for any other.
        eps(f64 => Some): Option<f64> = None;
        /// Whether a new layer has a weight. Default: true.
        elementwise_affine: bool = true;
    }
}

impl RmsNormOptions {
    /// The sizes in `normalized_shape`, if they and the options are valid.
    fn checked(&self, normalized_shape: impl IntList) -> Result<Dims> {
        check_amount("eps", self.eps.unwrap_or(0.))?;
        last_sizes(normalized_shape)
    }
}

/// The dense `x` over its root mean square in its last dimensions, which have the sizes
/// `normalized_shape`, times `weight`.
#[track_caller]
pub fn rms_norm(
    x: &Tensor,
    normalized_shape: impl IntList,
    weight: Option<&Tensor>,
) -> Result<Tensor> {
    rms_norm_with(x, normalized_shape, weight, RmsNormOptions::new())
}

/// [`rms_norm`] with options.
#[track_caller]
pub fn rms_norm_with(
    x: &Tensor,
    normalized_shape: impl IntList,
    weight: Option<&Tensor>,
    options: RmsNormOptions,
) -> Result<Tensor> {
    let inputs: Vec<_> = [x].into_iter().chain(weight).collect();
    op("rms_norm", "RmsNormBackward0", &inputs, || {
        let least = x.dtype().widened().epsilon();
        let (last, eps) = (options.checked(normalized_shape)?, options.eps.unwrap_or(least));
        Ok(Plan::over_last(x, last, Centre::Zero, eps)?.run(x, [weight, None])?.0)
    })
}

/// [`rms_norm`] with the parameter `weight`.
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
    options: RmsNormOptions,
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
        options: RmsNormOptions,
    ) -> Result<Self> {
        call("RmsNorm::new", || {
            let shape = options.checked(normalized_shape)?;
            let weight =
                store.parameter_if(options.elementwise_affine, "weight", &shape, Init::Ones)?;
            Ok(Self { shape, weight, options })
        })
    }

    /// The factor on the result, if the layer has one.
    pub fn weight(&self) -> Option<&Tensor> {
        self.weight.as_ref()
    }
}

impl Module for RmsNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        rms_norm_with(x, &self.shape, self.weight(), self.options.clone())
    }
}
