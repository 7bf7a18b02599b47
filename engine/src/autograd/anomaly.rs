//! Anomaly mode: stopping a backward pass at the first gradient that is not finite.

use std::cell::Cell;

use rushlight_dense::bail;

use super::walk::{name_and_place, place};
use super::{Node, call};
use crate::{Result, Tensor};

thread_local! {
    static DETECTING: Cell<bool> = const { Cell::new(false) };
}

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
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            DETECTING.set(self.0);
        }
    }
    let _restore = Restore(DETECTING.replace(true));
    body()
}

/// In anomaly mode, fails unless the `gradients` that the rule of `node` gave are finite.
pub(super) fn check_computed(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
    let Some(anomaly) = first_anomaly(gradients)? else { return Ok(()) };
    let origin = place(node).map(|place| format!("; the forward call is at {place}"));
    bail!(Numerical, "computed {anomaly}{}", origin.unwrap_or_default())
}

/// In anomaly mode, fails unless the `gradients` that arrived at `node` are finite.
pub(super) fn check_arriving(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
    let Some(anomaly) = first_anomaly(gradients)? else { return Ok(()) };
    let receiver = match &node.note().parameter {
        Some(name) => format!("parameter {name}"),
        None => name_and_place(node),
    };
    bail!(
        Numerical,
        "{receiver} received {anomaly}; no rule computed it, so it comes from the seed, from a \
         hook, or from an overflow in adding or converting gradients"
    )
}

#[inline]
fn first_anomaly(gradients: &[Option<Tensor>]) -> Result<Option<String>> {
    if DETECTING.get() { search(gradients) } else { Ok(None) }
}

#[cold]
fn search(gradients: &[Option<Tensor>]) -> Result<Option<String>> {
    call("detect_anomaly", || {
        for gradient in gradients.iter().flatten() {
            let numbers = gradient.stored_numbers::<f64>()?;
            if let Some(index) = numbers.iter().position(|number| !number.is_finite()) {
                let (at, shape) = (gradient.coordinates_of(index)?, gradient.shape());
                let number = numbers[index];
                return Ok(Some(format!("{number} at {at:?} of a gradient of shape {shape:?}")));
            }
        }
        Ok(None)
    })
}
