//! Computing gradients, extending how they are computed, and seeing inside the graph.

mod anomaly;
mod backward;
mod checkpoint;
mod custom;
mod flow;
mod forward;
mod functional;
mod grad_fn;
mod graph;
mod hooks;
mod implicit;
mod outputs;
mod profiler;
mod record;
mod rows;
mod scope;
mod sparse;
mod walk;

pub use anomaly::{AnomalyOptions, detect_anomaly, detect_anomaly_with};
pub(crate) use anomaly::{detection, with_detection};
pub(crate) use backward::pull_back;
pub use backward::{BackwardOptions, grad, grad_allow_unused, grad_with};
pub use checkpoint::checkpoint;
pub use custom::{Context, CustomOp};
pub(crate) use flow::{Edge, Node, Slot, leaf_edge};
pub(crate) use forward::{Derivative, Partial, Tape, is_tracing, with_tracing};
pub use functional::{hvp, jacobian, jvp};
pub use grad_fn::GradFn;
pub use graph::Graph;
pub use hooks::HookHandle;
pub use outputs::Outputs;
pub use profiler::{Phase, Profile, ProfileRow, profile};
pub(crate) use record::{Joint, Output, Record, record_joint};
pub use rushlight_autograd::is_grad_enabled;
use rushlight_autograd::with_grad_enabled;
pub(crate) use scope::{call, is_inside_op, op, outside_ops, reading_once, user_code};
pub(crate) use sparse::{Plan, Recording};
pub use sparse::{SparseHessian, SparseJacobian, sparse_hessian, sparse_jacobian};
pub(crate) use walk::{name_and_place, nodes_below};

use crate::tasks::shielded;

/// Runs `body` without recording a graph on this thread.
///
/// [`Tasks`](crate::Tasks) carries the mode to other threads, such as those of a `par_iter`. The
/// tasks that a rayon worker steals while it waits in `body` are not affected.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new(2f32, Device::Cpu)?.requires_grad_(true)?;
/// assert!(!autograd::no_grad(|| x.exp())?.requires_grad());
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    shielded(|| with_grad_enabled(false, body))
}

/// Runs `body` with recording on, also inside [`no_grad`].
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    shielded(|| with_grad_enabled(true, body))
}
