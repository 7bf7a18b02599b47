//! Anomaly mode: stopping a backward pass at the first gradient that is not finite.

use std::cell::Cell;

use rushlight_autograd::with_flag;
use rushlight_dense::bail;

use super::walk::{name_and_place, place};
use super::{Edge, Node, call};
use crate::tasks::shielded;
use crate::{Result, Tensor};

thread_local! {
    static DETECTING: Cell<bool> = const { Cell::new(false) };
    /// When the op whose rule ran last began. The nodes inside a composite op run in a row.
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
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
    shielded(|| with_detection(true, body))
}

/// Runs `body` with anomaly mode switched on or off for this thread.
pub(crate) fn with_detection<R>(detects: bool, body: impl FnOnce() -> R) -> R {
    with_flag(&DETECTING, detects, body)
}

/// In anomaly mode, fails unless the `gradients` that the rule of `node` gave are finite.
///
/// Only those that leave the user's op count. Inside a composite op they have shapes that the user
/// never saw, and an infinity may still be masked.
#[inline]
pub(super) fn check_computed(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
    if !DETECTING.get() {
        return Ok(());
    }
    let began = node.note().began;
    RUNNING.set(Some(began));
    let leaves_op =
        |edge: &Option<Edge>| edge.as_ref().is_some_and(|edge| edge.node.sequence() < began);
    let leaving = gradients.iter().zip(node.edges()).filter(|(_, edge)| leaves_op(edge));
    let Some(anomaly) = first_anomaly(leaving.flat_map(|(gradient, _)| gradient))? else {
        return Ok(());
    };
    let origin = place(node).map(|place| format!("; the forward call is at {place}"));
    bail!(Numerical, "computed {anomaly}{}", origin.unwrap_or_default())
}

/// In anomaly mode, fails unless the `gradients` that arrived at a user's op or a leaf are finite.
#[inline]
pub(super) fn check_arriving(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
    if !DETECTING.get() || RUNNING.take() == Some(node.note().began) {
        return Ok(());
    }
    let Some(anomaly) = first_anomaly(gradients.iter().flatten())? else { return Ok(()) };
    let receiver = match &node.note().parameter {
        Some(name) => format!("parameter {name}"),
        None => name_and_place(node),
    };
    bail!(
        Numerical,
        "{receiver} received {anomaly}; no rule computed it, so it comes from the given gradient, from a \
         hook, or from an overflow in adding or converting gradients"
    )
}

/// Whether each rule's own gradients are to be checked.
pub(crate) fn is_detecting() -> bool {
    DETECTING.get()
}

#[cold]
fn first_anomaly<'a>(gradients: impl Iterator<Item = &'a Tensor>) -> Result<Option<String>> {
    call("detect_anomaly", || {
        for gradient in gradients {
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
