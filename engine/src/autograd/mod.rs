//! Computing gradients, and switching their recording on and off.

mod backward;
mod flow;
mod grad_fn;
mod outputs;
mod record;
mod scope;
mod walk;

pub use backward::{BackwardOptions, grad, grad_allow_unused, grad_with};
pub(crate) use flow::{Edge, Node, Slot, leaf_edge};
pub use grad_fn::GradFn;
pub use outputs::Outputs;
pub(crate) use record::{Output, Record, record_joint};
pub use rushlight_autograd::is_grad_enabled;
use rushlight_autograd::with_grad_enabled;
pub(crate) use scope::{call, op};
pub(crate) use walk::{name_and_place, nodes_below};

/// Runs `body` without recording a graph on this thread.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new(2f32, Device::Cpu)?.requires_grad_(true)?;
/// assert!(!autograd::no_grad(|| x.exp())?.requires_grad());
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    with_grad_enabled(false, body)
}

/// Runs `body` with recording on, also inside [`no_grad`].
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    with_grad_enabled(true, body)
}
