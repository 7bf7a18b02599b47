//! The linear map that a recorded graph stands for, from its variables forward to its outputs.
//!
//! A [`Tape`] pushes tangents through the nodes, and lays them out as a circuit, from which their
//! pattern follows. For both it asks each node for its `Derivative`. A node that gives none is
//! still right: its backward rule is linear in the gradient, so that rule is recorded and transposed.

mod circuit;
mod tangents;
mod tape;

pub(super) use circuit::Wiring;
pub(crate) use tape::Tape;
