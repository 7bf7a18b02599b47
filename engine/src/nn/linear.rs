//! The affine map.

use rushlight_dense::{ensure, shape};

use super::weights::check_shape;
use super::{Init, Module, ParamStore};
use crate::ops::check_alike;
use crate::options::options;
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

/// `x @ weight.t() + bias`, from `[..., in]` and `[out, in]` to a dense `[..., out]`. Both `x` and
/// `weight` may have any layout.
#[track_caller]
pub fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    call("linear", || {
        check_features(x, weight)?;
        check_shape("the bias", bias, &weight.shape()[..1])?;
        let parameters = || [weight].into_iter().chain(bias);
        // The plain product of one dtype rounds only once by itself.
        let is_plain =
            parameters().all(|it| it.dtype() == x.dtype()) && !weight.is_sparse() && !x.is_sparse();
        if is_plain || !x.is_half() {
            return affine_map(x, weight, bias);
        }
        let node = if bias.is_some() { "AddmmBackward0" } else { "MmBackward0" };
        op("linear", node, &Vec::from_iter([x].into_iter().chain(parameters())), || {
            let bias = bias.map(|bias| widened_for(x, bias)).transpose()?;
            affine_map(&x.widen()?, &widened_for(x, weight)?, bias.as_ref())?.to_dtype(x.dtype())
        })
    })
}

fn affine_map(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (transposed, outputs) = (weight.t()?, weight.shape()[0]);
    let Some(bias) = bias else { return x.matmul(&transposed)?.to_dense() };
    if x.is_sparse() && (weight.is_sparse() || x.dim() != 2) {
        return x.matmul(&transposed)?.to_dense()?.add(bias);
    }
    if x.dim() == 2 {
        return bias.addmm(x, &transposed);
    }
    let (batch, inputs) = x.shape().split_at(x.dim() - 1);
    let rows = x.reshape([shape::count(batch)?, inputs[0]])?;
    let result = bias.addmm(&rows, &transposed)?;
    op("linear", "UnsafeViewBackward0", &[&result], || {
        result.view_as(&shape::join(&[batch, &[outputs]]))
    })
}

/// A `parameter` in the dtype in which a layer computes on `x`: `F32` for a 16-bit input, whose
/// parameters have its dtype or that one.
pub(super) fn widened_for(x: &Tensor, parameter: &Tensor) -> Result<Tensor> {
    if !(x.is_half() && parameter.dtype() == DType::F32) {
        check_alike(x, parameter)?;
    }
    parameter.widen()
}

/// Fails unless the matrix `weight` takes the last dimension of `x`.
pub(super) fn check_features(x: &Tensor, weight: &Tensor) -> Result<()> {
    let (given, sizes) = (x.shape(), weight.shape());
    ensure!(sizes.len() == 2, Shape, "the weight must be [out, in], got {sizes:?}");
    ensure!(
        given.ends_with(&sizes[1..]),
        Shape,
        "a weight of shape {sizes:?} takes {} features, got an input of shape {given:?}",
        sizes[1]
    );
    Ok(())
}

options! {
    /// The options of [`Linear::new_with`].
    LinearOptions {
        /// Whether to add a bias. Default: true.
        bias: bool = true;
        /// How the weight starts. Default: uniform within `1 / sqrt(in_features)`.
        weight_init(Init => Some): Option<Init> = None;
        /// How the bias starts. Default: uniform within `1 / sqrt(in_features)`.
        bias_init(Init => Some): Option<Init> = None;
    }
}

/// [`linear`] with the parameters `weight` and `bias`.
///
/// The weight may have any layout, so it can be [pruned](super::prune()):
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, nn::{self, Linear, Module, ParamStore}};
/// let layer = Linear::new(&ParamStore::new(DType::F32, Device::Cpu), 8, 4)?;
/// nn::prune(layer.weight(), 0.75)?;
///
/// layer.forward(&Tensor::ones([3, 8], DType::F32, Device::Cpu)?)?.sum_all()?.backward()?;
/// assert_eq!(layer.weight().grad().unwrap().layout(), Layout::Csr);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(store: &ParamStore, in_features: usize, out_features: usize) -> Result<Self> {
        Self::new_with(store, in_features, out_features, LinearOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_features: usize,
        out_features: usize,
        options: LinearOptions,
    ) -> Result<Self> {
        call("Linear::new", || {
            let [weight_init, bias_init] = [options.weight_init, options.bias_init]
                .map(|init| init.unwrap_or(Init::for_fan_in(in_features as f64)));
            let weight = store.parameter("weight", [out_features, in_features], weight_init)?;
            let bias = store.parameter_if(options.bias, "bias", out_features, bias_init)?;
            Ok(Self { weight, bias })
        })
    }

    /// The weight, `[out_features, in_features]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }

    /// The bias, `[out_features]`.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        linear(x, &self.weight, self.bias())
    }
}

/// Adds the weight, and the bias if wanted, of a [`Linear`] called `name`.
pub(super) fn new_linear(
    store: &ParamStore,
    name: &str,
    [inputs, outputs]: [usize; 2],
    bias: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    let options = LinearOptions::new().bias(bias);
    let map = Linear::new_with(&store.scope(name), inputs, outputs, options)?;
    Ok((map.weight().clone(), map.bias().cloned()))
}
