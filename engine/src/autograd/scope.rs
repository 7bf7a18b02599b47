//! The frame around every public op.
//!
//! Ops call other ops, but the user called one. The outermost one gives its name to errors and to
//! the nodes that are recorded, and shows as a single node whatever it is made of. It sees each
//! leaf as that was when first read.

use std::cell::Cell;
use std::panic::Location;

use rushlight_autograd::{Gradients, next_sequence};
use rushlight_dense::fault::Epoch;

use super::flow::Note;
use super::profiler::Span;
use super::record::record_face;
use super::{Edge, Node, anomaly};
use crate::tasks::shielded;
use crate::tensor::pins;
use crate::{Error, Result, Tensor};

#[derive(Clone, Copy, Default)]
struct Scope {
    /// The user's call, once an op is running.
    location: Option<&'static Location<'static>>,
    /// Once a differentiable op is running: the name of the node that the user will see, and the
    /// sequence at which the op began.
    node: Option<(&'static str, u64)>,
}

thread_local! {
    static CURRENT: Cell<Scope> = const { Cell::new(Scope { location: None, node: None }) };
}

/// Restores the scope that was current before, also on a panic.
struct Entered(Scope);

impl Entered {
    #[inline]
    fn new(scope: Scope) -> Self {
        Self(CURRENT.replace(scope))
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        CURRENT.set(self.0);
        if self.0.location.is_none() {
            pins::release();
        }
    }
}

/// Whether a public function is running on this thread.
#[inline]
pub(crate) fn is_inside_op() -> bool {
    CURRENT.get().location.is_some()
}

/// Runs `body`, which sees one version of each leaf, as an op does.
#[track_caller]
pub(crate) fn reading_once<R>(body: impl FnOnce() -> R) -> R {
    let scope = Scope { location: Some(Location::caller()), node: None };
    let _entered = (!is_inside_op()).then(|| Entered::new(scope));
    body()
}

/// Runs `body`, whose ops are not part of the one that is running.
pub(crate) fn outside_ops<R>(body: impl FnOnce() -> R) -> R {
    pins::set_aside(|| {
        let _entered = Entered::new(Scope::default());
        body()
    })
}

/// Runs the body of the public function `name`, which records no node of its own.
#[track_caller]
pub(crate) fn call<R>(name: &'static str, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let outermost = CURRENT.get().location.is_none();
    let scope = Scope { location: Some(Location::caller()), node: None };
    let _entered = outermost.then(|| {
        rushlight_dense::fault::set_running_op(name);
        Entered::new(scope)
    });
    let _span = if outermost { Span::open(name, scope.location, None) } else { None };
    body().map_err(|error| if outermost { error.in_op(name) } else { error })
}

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
    call(name, || {
        let scope = CURRENT.get();
        if scope.node.is_some() {
            return body();
        }
        let _entered = Entered::new(Scope { node: Some((node, next_sequence())), ..scope });
        let result = body()?;
        anomaly::check_made(std::slice::from_ref(&result), inputs)?;
        Ok(show_as_one_node(result, inputs))
    })
}

fn show_as_one_node(result: Tensor, inputs: &[&Tensor]) -> Tensor {
    let records = super::is_grad_enabled();
    let has_inputs = |edges: &[Option<Edge>]| {
        edges.len() == inputs.len()
            && edges.iter().zip(inputs).all(|(edge, input)| input.has_edge(edge.as_ref()))
    };
    if records && result.recorded_edge().is_some_and(|edge| has_inputs(edge.node.edges())) {
        return result;
    }
    match result.edge().filter(|_| records) {
        Some(edge) => record_face(&result, edge, inputs),
        // An op with nothing to do may hand back its input, which may be a leaf and change later.
        None if inputs.iter().any(|input| input.is(&result)) => result.detach(),
        None => result,
    }
}

/// Runs the rule of `node`. Its errors name the node, and the nodes that it records point at the
/// user's forward call.
#[inline]
pub(super) fn backward_of(
    node: &Node,
    body: impl FnOnce() -> Result<Gradients<Tensor>>,
) -> Result<Gradients<Tensor>> {
    let _entered = Entered::new(Scope { location: node.note().location, node: None });
    rushlight_dense::fault::set_running_op(node.name());
    let _span = Span::open(node.name(), node.note().location, Some(node.note().began));
    let named = |error: Error| error.in_op(node.name());
    let gradients = body().map_err(named)?;
    anomaly::check_computed(&gradients, node).map_err(named)?;
    Ok(gradients)
}

/// Runs a user's closure from inside an op or a pass. The ops in it are the user's own calls, with
/// their own lines and nodes, and its error says that it came from `place`.
pub(crate) fn user_code<R>(
    place: impl FnOnce() -> String,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    shielded(|| outside_ops(body))
        .map_err(|error| error.reworded(format!("in {}: {error}", place())))
}

/// The name that the running op gives its nodes.
#[inline]
pub(super) fn node_name() -> Option<&'static str> {
    CURRENT.get().node.map(|(name, _)| name)
}

/// The note for a node that is recorded now.
#[inline]
pub(super) fn note() -> Note {
    let Scope { location, node } = CURRENT.get();
    let began = node.map_or_else(next_sequence, |(_, began)| began);
    Note { location, parameter: None, began, epoch: Epoch::now(), derivative: Default::default() }
}
