//! Layer normalisation (Ba et al., 2016).

use rushlight_dense::Dims;
use rushlight_dense::lines::Centre;

use super::{Plan, last_sizes};
use crate::nn::{Init, Module, ParamStore};
use crate::options::{check_amount, options};
use crate::tensor::{call, op};
use crate::{IntList, Result, Tensor};

options! {
    /// The options of [`layer_norm_with`] and [`LayerNorm::new_with`].
    LayerNormOptions {
        /// What is added to the variance. Default: 1e-5.
        eps: f64 = 1e-5;
        /// Whether a new layer has parameters at all. Default: true.
        elementwise_affine: bool = true;
        /// Whether those include a bias. Default: true.
        bias: bool = true;
    }
}

impl LayerNormOptions {
    /// The sizes in `normalized_shape`, if they and the options are valid.
    fn checked(&self, normalized_shape: impl IntList) -> Result<Dims> {
        check_amount("eps", self.eps)?;
        last_sizes(normalized_shape)
    }
}

/// The dense `x` with mean 0 and variance 1 over its last dimensions, which have the sizes
/// `normalized_shape`, times `weight` plus `bias`.
#[track_caller]
pub fn layer_norm(
    x: &Tensor,
    normalized_shape: impl IntList,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    layer_norm_with(x, normalized_shape, weight, bias, LayerNormOptions::new())
}

/// [`layer_norm`] with options.
#[track_caller]
pub fn layer_norm_with(
    x: &Tensor,
    normalized_shape: impl IntList,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    options: LayerNormOptions,
) -> Result<Tensor> {
    let inputs: Vec<_> = [x].into_iter().chain(weight).chain(bias).collect();
    op("layer_norm", "NativeLayerNormBackward0", &inputs, || {
        let plan =
            Plan::over_last(x, options.checked(normalized_shape)?, Centre::Own, options.eps)?;
        Ok(plan.run(x, [weight, bias])?.0)
    })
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
    options: LayerNormOptions,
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
            let (shape, affine) = (options.checked(normalized_shape)?, options.elementwise_affine);
            let weight = store.parameter_if(affine, "weight", &shape, Init::Ones)?;
            let bias = store.parameter_if(affine && options.bias, "bias", &shape, Init::Zeros)?;
            Ok(Self { shape, weight, bias, options })
        })
    }

    /// The factor on the result, if the layer has parameters.
    pub fn weight(&self) -> Option<&Tensor> {
        self.weight.as_ref()
    }

    /// What is then added.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }
}

impl Module for LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        layer_norm_with(x, &self.shape, self.weight(), self.bias(), self.options.clone())
    }
}
