//! How an op joins the graph: the frame around it, its node, and the rule that the node keeps.

pub(crate) mod anomaly;
mod builder;
mod derivative;
mod node;
mod op;
mod rule;
mod scope;
pub(crate) mod walk;

pub(crate) use anomaly::{detection, with_detection};
pub(crate) use builder::{Record, record_joint, record_on_edges};
pub(crate) use derivative::{Derivative, Partial, is_tracing, with_tracing};
pub(crate) use node::{Edge, Node, Note, Slot, leaf_edge};
pub(crate) use op::op;
pub(crate) use rule::{Backward, Joint, Output};
pub(crate) use rushlight_autograd::is_grad_enabled;
pub(crate) use scope::{call, is_inside_op, outside_ops, reading_once};
