//! Limiting gradients before a step.

use rushlight_dense::optim::{clip_to_norm, joint_norm};
use rushlight_dense::pointwise::formulas;
use rushlight_dense::{Array, ensure};

use crate::options::options;
use crate::tensor::call;
use crate::{DType, Device, Result, Tensor};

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
        Tensor::change_gradients(&handles(parameters), |mut gradients| {
            gradients.retain(|grad| grad.numel() > 0);
            let Some(home) = gradients.first().map(|grad| grad.device()) else {
                return Tensor::zeros([0; 0], DType::F32, Device::Cpu);
            };
            let dtype =
                gradients.iter().fold(DType::F32, |dtype, grad| dtype.promote(grad.dtype()));
            let groups = by_device(gradients);
            let total = total_norm(&groups, norm_type, home)?;
            if error_if_nonfinite {
                let norm = total.item::<f64>()?;
                ensure!(
                    norm.is_finite(),
                    Argument,
                    "the gradients' norm is {norm}; skip this step"
                );
            }
            let result = total.to_dtype(dtype)?.compute()?;
            for group in groups {
                let norm = total.to_device(group[0].device())?.array()?;
                clip_to_norm(group, &norm, max_norm)?;
            }
            Ok(result)
        })
    })
}

fn by_device(gradients: Vec<&mut Array>) -> Vec<Vec<&mut Array>> {
    let mut groups: Vec<Vec<&mut Array>> = vec![];
    for grad in gradients {
        match groups.iter_mut().find(|group| group[0].device() == grad.device()) {
            Some(group) => group.push(grad),
            None => groups.push(vec![grad]),
        }
    }
    groups
}

/// The `p`-norm of all gradients, as `F64` on `home`.
fn total_norm(groups: &[Vec<&mut Array>], p: f64, home: Device) -> Result<Tensor> {
    let mut norms = vec![];
    for group in groups {
        let (device, arrays) = (group[0].device(), group.iter().map(|grad| Array::clone(grad)));
        if p == 2. {
            norms.push(
                Tensor::constant(joint_norm(&Vec::from_iter(arrays), device)?).to_device(home)?,
            );
            continue;
        }
        for grad in arrays {
            // In f64, powers of exploding f32 gradients stay finite.
            norms.push(Tensor::constant(grad).to_dtype(DType::F64)?.norm_all(p)?.to_device(home)?);
        }
    }
    if norms.len() == 1 { Ok(norms.remove(0)) } else { Tensor::stack(&norms, 0)?.norm_all(p) }
}

/// Limits each element of the gradients to the range from `-clip_value` to `clip_value`.
#[track_caller]
pub fn clip_grad_value(
    parameters: impl IntoIterator<Item = impl AsRef<Tensor>>,
    clip_value: f64,
) -> Result<()> {
    call("clip_grad_value", || {
        ensure!(clip_value >= 0., Argument, "clip_value must be at least 0, got {clip_value}");
        Tensor::change_gradients(&handles(parameters), |mut gradients| {
            // All memory first, so that a lack of it changes none.
            gradients.iter_mut().try_for_each(|grad| grad.make_writable())?;
            let limits = [(-clip_value).into(), clip_value.into()];
            gradients.into_iter().try_for_each(|grad| grad.update(&formulas::CLAMP, &limits))
        })
    })
}

fn handles(parameters: impl IntoIterator<Item = impl AsRef<Tensor>>) -> Vec<Tensor> {
    parameters.into_iter().map(|parameter| parameter.as_ref().clone()).collect()
}
