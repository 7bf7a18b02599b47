//! Anomaly mode: stopping at the first gradient that is not finite, or the first op that makes a NaN.

use std::cell::Cell;

use rushlight_autograd::with_flag;
use rushlight_dense::bail;

use super::walk::{name_and_place, place};
use super::{Edge, Node, call, scope};
use crate::options::options;
use crate::{Result, Tensor};

thread_local! {
    static DETECTING: Cell<bool> = const { Cell::new(false) };
    static WATCHES_FORWARD: Cell<bool> = const { Cell::new(false) };
    /// When the op whose rule ran last began. The nodes inside a composite op run in a row.
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
}

options! {
    /// The options of [`detect_anomaly_with`](crate::autograd::detect_anomaly_with).
    #[derive(Copy)]
    AnomalyOptions {
        /// Whether an op that makes a NaN from operands without one is an error too. Default:
        /// false.
        forward: bool = false;
    }
}

/// Runs `body` with anomaly mode switched on or off for this thread.
pub(crate) fn with_detection<R>(mode: Option<AnomalyOptions>, body: impl FnOnce() -> R) -> R {
    let forward = mode.is_some_and(|options| options.forward);
    with_flag(&DETECTING, mode.is_some(), || with_flag(&WATCHES_FORWARD, forward, body))
}

/// This thread's anomaly mode, if it is on.
pub(crate) fn detection() -> Option<AnomalyOptions> {
    DETECTING.get().then(|| AnomalyOptions { forward: WATCHES_FORWARD.get() })
}

/// Runs a backward pass, whose ops are checked as gradients and not as a user's calls.
pub(crate) fn as_backward<R>(pass: impl FnOnce() -> R) -> R {
    with_flag(&WATCHES_FORWARD, false, pass)
}

/// If forward ops are checked, fails if one has made a NaN in its `results` from `inputs` without.
#[inline]
pub(crate) fn check_made(results: &[Tensor], inputs: &[&Tensor]) -> Result<()> {
    if WATCHES_FORWARD.get() { refuse_new_nan(results, inputs) } else { Ok(()) }
}

#[cold]
fn refuse_new_nan(results: &[Tensor], inputs: &[&Tensor]) -> Result<()> {
    with_flag(&WATCHES_FORWARD, false, || {
        let Some(made) = first_where(results.iter(), "result", f64::is_nan)? else { return Ok(()) };
        if first_where(inputs.iter().copied(), "operand", f64::is_nan)?.is_some() {
            return Ok(());
        }
        let origin = scope::note()
            .location
            .map(|it| format!("; the call is at {}:{}", it.file(), it.line()));
        bail!(Numerical, "made {made}{}", origin.unwrap_or_default())
    })
}

/// In anomaly mode, fails unless the `gradients` that the rule of `node` gave are finite.
///
/// Only those that leave the user's op count. Inside a composite op they have shapes that the user
/// never saw, and an infinity may still be masked.
#[inline]
pub(crate) fn check_computed(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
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
pub(crate) fn check_arriving(gradients: &[Option<Tensor>], node: &Node) -> Result<()> {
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
    first_where(gradients, "gradient", |number| !number.is_finite())
}

/// Describes the first number of the `tensors`, each a `role`, that `is_bad`.
fn first_where<'a>(
    tensors: impl Iterator<Item = &'a Tensor>,
    role: &str,
    is_bad: fn(f64) -> bool,
) -> Result<Option<String>> {
    call("detect_anomaly", || {
        for tensor in tensors.filter(|tensor| tensor.dtype().is_float()) {
            let numbers = tensor.stored_numbers::<f64>()?;
            if let Some(index) = numbers.iter().position(|&number| is_bad(number)) {
                let (at, shape) = (tensor.coordinates_of(index)?, tensor.shape());
                let number = numbers[index];
                return Ok(Some(format!("{number} at {at:?} of a {role} of shape {shape:?}")));
            }
        }
        Ok(None)
    })
}
