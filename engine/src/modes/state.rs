//! All of a thread's modes as one value.

use std::sync::Arc;

use rushlight_autograd::{is_grad_enabled, with_grad_enabled};

use crate::random::with_own_generator;
use crate::tensor::{
    AnomalyOptions, Journal, Reads, detection, is_tracing, outside_ops, with_detection,
    with_tracing,
};

#[derive(Clone)]
pub(super) struct Modes {
    pub(super) records: bool,
    detects: Option<AnomalyOptions>,
    traces: bool,
    journal: Option<Arc<Journal>>,
    reads: Option<Reads>,
}

impl Modes {
    pub(super) fn current() -> Self {
        Self {
            records: is_grad_enabled(),
            detects: detection(),
            traces: is_tracing(),
            journal: Journal::current(),
            reads: Reads::current(),
        }
    }

    pub(super) fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        let Self { records, detects, traces, journal, reads } = self;
        let body = || Journal::scope(journal, || Reads::scope(reads, || outside_ops(body)));
        with_grad_enabled(records, || with_detection(detects, || with_tracing(traces, body)))
    }
}

/// Runs `body` as a new thread would, and leaves this one's modes and generator as they are.
pub(super) fn afresh<R>(body: impl FnOnce() -> R) -> R {
    let modes = Modes { records: true, detects: None, traces: false, journal: None, reads: None };
    modes.scope(|| with_own_generator(&mut None, body))
}
