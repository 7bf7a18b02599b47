//! Limiting gradients before a step.

use rushlight_dense::ensure;

use crate::autograd::call;
use crate::nn::options::options;
use crate::{DType, Device, Result, Tensor, sparse};

/// Keeps the factor finite when all gradients are zero. PyTorch adds the same.
const NORM_EPS: f64 = 1e-6;

options! {
    /// The options of [`clip_grad_norm_with`].
    ClipOptions {
        /// The order of the norm, which may be infinite. Default: 2.
        norm_type: f64 = 2.;
        /// Whether a norm that is NaN or infinite is an error, which leaves the gradients as they
        /// are. To know that, the call waits for a GPU. Default: false.
        error_if_nonfinite: bool = false;
    }
}

/// Scales the gradients so that, as one vector, their Euclidean norm is at most `max_norm`.
///
/// Returns the norm from before. Sparse and row-sparse gradients stay so.
///
/// ```
/// # use rushlight::{Device, Tensor, optim};
/// let x = Tensor::new([0f32, 0.], Device::Cpu)?.requires_grad_(true)?;
/// x.set_grad(&Tensor::new([30f32, 40.], Device::Cpu)?)?;
/// assert_eq!(optim::clip_grad_norm([&x], 25.)?.item::<f32>()?, 50.);
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [15., 20.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn clip_grad_norm(
    parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
    max_norm: f64,
) -> Result<Tensor> {
    clip_grad_norm_with(parameters, max_norm, ClipOptions::new())
}

/// [`clip_grad_norm`] with options.
#[track_caller]
pub fn clip_grad_norm_with(
    parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
    max_norm: f64,
    options: ClipOptions,
) -> Result<Tensor> {
    call("clip_grad_norm", || {
        let ClipOptions { norm_type, error_if_nonfinite } = options;
        ensure!(max_norm >= 0., Argument, "max_norm must be at least 0, got {max_norm}");
        ensure!(norm_type > 0., Argument, "norm_type must be above 0, got {norm_type}");
        let pairs = with_gradients(parameters)?;
        let Some((first, _)) = pairs.first() else {
            return Tensor::zeros([0; 0], DType::F32, Device::Cpu);
        };
        let dtype = pairs.iter().fold(DType::F32, |dtype, (_, grad)| dtype.promote(grad.dtype()));
        let norms = pairs.iter().map(|(_, grad)| {
            // In f64, squares of exploding f32 gradients stay finite.
            let stored = grad.parts()?.values.to_dtype(DType::F64)?;
            stored.norm_all(norm_type)?.to_device(first.device())
        });
        let total = Tensor::stack(&norms.collect::<Result<Vec<_>>>()?, 0)?.norm_all(norm_type)?;
        if error_if_nonfinite {
            let norm = total.item::<f64>()?;
            ensure!(norm.is_finite(), Argument, "the gradients' norm is {norm}; skip this step");
        }
        let factor = (max_norm / total.add(NORM_EPS)?)?.clamp_max(1.)?;
        let total = total.to_dtype(dtype)?;
        replace_gradients(&pairs, |grad| {
            let wide = grad.dtype().widened();
            let factor = factor.to_dtype(wide)?.to_device(grad.device())?;
            grad.to_dtype(wide)?.mul(factor)?.to_dtype(grad.dtype())
        })?;
        Ok(total)
    })
}

/// Limits each element of the gradients to the range from `-clip_value` to `clip_value`.
#[track_caller]
pub fn clip_grad_value(
    parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
    clip_value: f64,
) -> Result<()> {
    call("clip_grad_value", || {
        ensure!(clip_value >= 0., Argument, "clip_value must be at least 0, got {clip_value}");
        let clamp = |values: &Tensor| values.clamp(-clip_value, clip_value);
        replace_gradients(&with_gradients(parameters)?, |grad| {
            if grad.is_sparse() { sparse::map_values(grad, clamp) } else { clamp(grad) }
        })
    })
}

/// Sets all gradients to what `clip` makes of them, or none if that fails.
fn replace_gradients(
    pairs: &[(Tensor, Tensor)],
    clip: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let clipped = pairs.iter().map(|(_, grad)| clip(grad)).collect::<Result<Vec<_>>>()?;
    pairs.iter().zip(clipped).try_for_each(|((parameter, _), grad)| parameter.set_grad(&grad))
}

/// The parameters that have a gradient, with it. Those whose gradient is empty are left out.
fn with_gradients(
    parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
) -> Result<Vec<(Tensor, Tensor)>> {
    let mut pairs = vec![];
    for parameter in parameters {
        let parameter = parameter.as_ref();
        parameter.leaf()?;
        if let Some(grad) = parameter.grad().filter(|grad| grad.data().stored_bytes() > 0) {
            pairs.push((parameter.clone(), grad.detach()));
        }
    }
    Ok(pairs)
}
