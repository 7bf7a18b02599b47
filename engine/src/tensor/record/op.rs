//! Shows an op as one node under its own name, whatever it is made of.

use std::slice::from_ref;
use std::sync::Arc;

use rushlight_autograd::is_grad_enabled;
use smallvec::smallvec;

use super::builder::{edges_of, new_node};
use super::rule::{Input, PerInput};
use super::scope::Frame;
use super::{Edge, anomaly};
use crate::{Result, Tensor};

/// Runs the body of the differentiable op `name`, which shows as one `node` over `inputs`.
///
/// The body either finishes a [`Record`](super::Record) or is written with other ops.
#[track_caller]
pub(crate) fn op(
    name: &'static str,
    node: &'static str,
    inputs: &[&Tensor],
    body: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    let frame = Frame::enter(name, Some(node));
    end_op(body(), inputs, frame)
}

#[inline(never)]
fn end_op(result: Result<Tensor>, inputs: &[&Tensor], frame: Frame) -> Result<Tensor> {
    if frame.is_part_of_op() {
        return result;
    }
    let checked = |result| anomaly::check_made(from_ref(&result), inputs).map(|()| result);
    Ok(show_as_one_node(result.and_then(checked).map_err(|error| frame.named(error))?, inputs))
}

fn show_as_one_node(result: Tensor, inputs: &[&Tensor]) -> Tensor {
    let records = is_grad_enabled();
    let has_inputs = |edges: &[Option<Edge>]| {
        edges.len() == inputs.len()
            && edges.iter().zip(inputs).all(|(edge, input)| input.has_edge(edge.as_ref()))
    };
    if records && result.recorded_edge().is_some_and(|edge| has_inputs(edge.node.edges())) {
        return result;
    }
    match result.edge().filter(|_| records) {
        Some(edge) => record_composite(&result, edge, inputs),
        // An op with nothing to do may hand back its input, which may be a leaf and change later.
        None if inputs.iter().any(|input| input.is(&result)) => result.detach(),
        None => result,
    }
}

/// A node on top of the composite `result` that passes its gradient on to `edge`, and shows
/// `inputs` as its own.
fn record_composite(result: &Tensor, edge: Edge, inputs: &[&Tensor]) -> Tensor {
    let slot = edge.slot().clone();
    let pass_on: Input = Some(Box::new(([], |gradient, _: &[Tensor; 0]| Ok(gradient))));
    let rule = PerInput { inputs: smallvec![pass_on], shortcut: None };
    let node = new_node(smallvec![Some(edge)], slot, rule).showing(edges_of(inputs));
    Tensor::with_edge(result.data().into_owned(), Some(Edge { node: Arc::new(node), output: 0 }))
}
