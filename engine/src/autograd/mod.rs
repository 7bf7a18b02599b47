//! Computing gradients, extending how they are computed, and seeing inside the graph.

mod accumulate;
mod anomaly;
mod backward;
mod custom;
mod flow;
mod forward;
mod functional;
mod grad_fn;
mod graph;
mod hooks;
mod implicit;
mod sparse;

pub use anomaly::{detect_anomaly, detect_anomaly_with};
pub(crate) use backward::pull_back;
pub use backward::{BackwardOptions, grad, grad_allow_unused, grad_with};
pub use custom::{Context, CustomOp};
pub(crate) use forward::Tape;
pub use functional::{hvp, jacobian, jvp};
pub use grad_fn::GradFn;
pub use graph::Graph;
pub use hooks::HookHandle;
pub use rushlight_autograd::is_grad_enabled;
pub(crate) use sparse::{Plan, Recording};
pub use sparse::{SparseHessian, SparseJacobian, sparse_hessian, sparse_jacobian};

pub use crate::modes::{enable_grad, no_grad};
pub use crate::ops::checkpoint;
pub use crate::profiler::{Phase, Profile, ProfileRow, profile};
pub use crate::tensor::{AnomalyOptions, Outputs};
