//! Switching anomaly mode on.

use crate::modes::shielded;
use crate::tensor::{AnomalyOptions, with_detection};

/// Runs `body`, in which the first NaN or infinity of a backward pass is an error that names the
/// node and the line of its forward call.
///
/// Nodes always know their line, so only the backward pass needs to be inside. Each gradient is
/// copied to the host and read, which makes that pass slow.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new([4f32, 0.], Device::Cpu)?.requires_grad_(true)?;
/// let loss = x.sqrt()?.sum_all()?;
/// let error = autograd::detect_anomaly(|| loss.backward()).unwrap_err();
/// assert!(error.to_string().starts_with("SqrtBackward0: computed inf at [1]"));
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn detect_anomaly<R>(body: impl FnOnce() -> R) -> R {
    detect_anomaly_with(body, AnomalyOptions::new())
}

/// [`detect_anomaly`] with options.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd::{self, AnomalyOptions}};
/// let x = Tensor::new([4f32, -1.], Device::Cpu)?;
/// let options = AnomalyOptions::new().forward(true);
/// let error = autograd::detect_anomaly_with(|| x.sqrt()?.sum_all(), options).unwrap_err();
/// assert!(error.to_string().starts_with("sqrt: made NaN at [1]"));
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn detect_anomaly_with<R>(body: impl FnOnce() -> R, options: AnomalyOptions) -> R {
    shielded(|| with_detection(Some(options), body))
}
