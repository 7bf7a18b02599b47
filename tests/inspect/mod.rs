//! Seeing inside the graph, and extending it.

mod anomaly;
mod checkpoint;
mod custom;
mod functional;
mod graph;
mod hooks;
mod profiler;

use rushlight::{Nested, Tensor};

/// A literal that requires a gradient.
fn leaf(data: impl Nested) -> Tensor {
    crate::common::tensor(data).requires_grad_(true).unwrap()
}

/// The elements of the gradient that `tensor` has collected.
#[track_caller]
fn grad(tensor: &Tensor) -> Vec<f64> {
    crate::common::flat(&tensor.grad().expect("a gradient"))
}

/// `file:line` of the line that is `offset` lines below the caller's.
#[track_caller]
fn line_below(offset: u32) -> String {
    let caller = std::panic::Location::caller();
    format!("{}:{}", caller.file(), caller.line() + offset)
}
