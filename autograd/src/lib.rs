//! The autograd graph of rushlight: nodes, edges, the backward pass and grad mode.
//!
//! This crate knows no tensor and no op. It is internal: depend on `rushlight`, whose API is the
//! only one that is promised.

mod mode;
mod node;
mod pass;
mod plan;
mod release;

pub use mode::{is_grad_enabled, with_flag, with_grad_enabled};
pub use node::{Edge, Edges, Gradients, Hook, Node, Rule, Sink, live_nodes, next_sequence};
pub use pass::{backward, grad, grad_since};
pub use release::release;

/// What flows through the graph.
pub trait Value: Clone + Send + Sync + Sized + 'static {
    /// Describes one output of a node, and so the gradient that may arrive for it.
    type Slot: Send + Sync;
    /// What a node remembers about the call that made it.
    type Note: Send + Sync;
    /// What turns a node's gradients into those of its inputs.
    type Rule: Rule<Self>;
    /// The error of a rule, a hook or the pass itself.
    type Error;

    /// Brings a gradient into the form that the slot at the end of `edge` describes.
    fn conform(self, edge: &Edge<Self>) -> Result<Self, Self::Error>;

    /// Adds two gradients of the same slot. It owns both, so it may reuse their memory.
    fn accumulate(self, other: Self) -> Result<Self, Self::Error>;

    /// Sees the complete gradients of `node` after its hooks, and may stop the pass.
    fn examine(gradients: &[Option<Self>], node: &Node<Self>) -> Result<(), Self::Error>;

    /// Whether `node` and its `input` are parts of one op. The parts of an op run in a row.
    fn are_one_op(node: &Node<Self>, input: &Node<Self>) -> bool;

    /// Words the reason why a pass can't go through `node`.
    fn refuse(reason: Refusal, node: &Node<Self>) -> Self::Error;
}

/// Why a pass can't go through a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// An earlier pass released the node's rule.
    Freed,
    /// The node stood for a leaf that has since taken another form.
    Retired,
}
