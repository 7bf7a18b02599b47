//! The frame around every public op.
//!
//! Ops call other ops, but the user called one. The outermost one gives its name to errors and to
//! the nodes that are recorded, and shows as a single node whatever it is made of. It sees each
//! leaf as that was when first read.

use std::cell::Cell;
use std::panic::Location;

use rushlight_autograd::next_sequence;
use rushlight_dense::fault::Epoch;

use super::{Node, Note};
use crate::profiler::Span;
use crate::tensor::pins;
use crate::{Error, Result};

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
    #[inline(never)]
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

/// A public function while it runs. Every op makes one, so all of this is kept out of line.
pub(super) struct Frame {
    name: &'static str,
    _span: Option<Span>,
    entered: Entered,
}

impl Frame {
    /// Begins the function `name`, which shows as `node` unless it is part of another op.
    #[track_caller]
    #[inline(never)]
    pub(super) fn enter(name: &'static str, node: Option<&'static str>) -> Self {
        let outer = CURRENT.get();
        let location = outer.location.or(Some(Location::caller()));
        let node = outer.node.or_else(|| Some((node?, next_sequence())));
        let (entered, mut span) = (Entered::new(Scope { location, node }), None);
        if outer.location.is_none() {
            rushlight_dense::fault::set_running_op(name);
            span = Span::open(name, location, None);
        }
        Self { name, _span: span, entered }
    }

    /// Whether an op around this one gives the nodes its name.
    pub(super) fn is_part_of_op(&self) -> bool {
        self.entered.0.node.is_some()
    }

    /// `error` with this function's name, if the user called it.
    #[cold]
    pub(super) fn named(&self, error: Error) -> Error {
        if self.entered.0.location.is_none() { error.in_op(self.name) } else { error }
    }
}

/// Runs the body of the public function `name`, which records no node of its own.
#[track_caller]
pub(crate) fn call<R>(name: &'static str, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let frame = Frame::enter(name, None);
    match body() {
        Err(error) => Err(frame.named(error)),
        result => result,
    }
}

/// Runs the rule of `node`. Its errors name the node, and the nodes that it records point at the
/// user's forward call.
#[inline]
pub(super) fn in_backward_of<R>(node: &Node, body: impl FnOnce() -> Result<R>) -> Result<R> {
    let _entered = Entered::new(Scope { location: node.note().location, node: None });
    rushlight_dense::fault::set_running_op(node.name());
    let _span = Span::open(node.name(), node.note().location, Some(node.note().began));
    body().map_err(|error| error.in_op(node.name()))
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
