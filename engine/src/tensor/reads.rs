//! Notes which tracked tensors a user's rule turns into plain numbers, where the graph ends.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Edge, Tensor, is_grad_enabled, is_inside_op};

/// The edges of the tensors that were read.
#[derive(Clone, Default)]
pub(crate) struct Reads(Arc<Mutex<Vec<Edge>>>);

thread_local! {
    static OPEN: RefCell<Option<Reads>> = const { RefCell::new(None) };
}

impl Reads {
    /// Those that this thread adds to.
    pub(crate) fn current() -> Option<Self> {
        OPEN.try_with(|open| open.borrow().clone()).unwrap_or_default()
    }

    /// Runs `body` with `reads` as this thread's.
    pub(crate) fn scope<R>(reads: Option<Self>, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Reads>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OPEN.set(self.0.take());
            }
        }
        let _restore = Restore(OPEN.replace(reads));
        body()
    }

    pub(crate) fn into_edges(self) -> Vec<Edge> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Tensor {
    /// Notes that the user takes this tensor's numbers. An op that does so has a rule for them.
    pub(crate) fn note_read(&self) {
        if let Some(reads) = Reads::current().filter(|_| is_grad_enabled() && !is_inside_op()) {
            let edge = self.edge();
            reads.0.lock().extend(edge);
        }
    }
}
