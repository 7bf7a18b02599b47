//! Makes an op read each leaf once.
//!
//! An op looks at an operand many times, and another thread may step it in between. So the first
//! look pins the leaf's version, and the thread sees that one until the user's call returns.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::leaf::Version;

/// A larger table is freed after its op, since clearing it would slow all later ones.
const KEPT_CAPACITY: usize = 32;

thread_local! {
    /// Apart from the table, so that an op without leaves pays one plain load.
    static HAS_PINS: Cell<bool> = const { Cell::new(false) };
    static PINS: RefCell<FxHashMap<u64, Arc<Version>>> = RefCell::default();
}

/// Shows `look` the version of `leaf` that the running op has seen, or else the `latest`. Only the
/// first look takes a lock. It must not read another leaf.
pub(super) fn inspect<R>(
    leaf: u64,
    latest: impl FnOnce() -> Arc<Version>,
    look: impl FnOnce(&Version) -> R,
) -> R {
    // The table is gone while the thread ends.
    if PINS.try_with(|_| ()).is_err() {
        return look(&latest());
    }
    HAS_PINS.set(true);
    PINS.with_borrow_mut(|pins| look(pins.entry(leaf).or_insert_with(latest)))
}

/// Lets this thread see what it is about to write to `leaf`.
pub(super) fn forget(leaf: u64) {
    if HAS_PINS.get() {
        PINS.with_borrow_mut(|pins| pins.remove(&leaf));
    }
}

/// Ends an op.
#[inline]
pub(crate) fn release() {
    if HAS_PINS.replace(false) {
        // Taken out first: a version may hold the last handle of a user's hook.
        let mut pins = PINS.take();
        if pins.capacity() <= KEPT_CAPACITY {
            pins.clear();
            PINS.set(pins);
        }
    }
}

/// Runs `body`, whose ops are not part of the running one and have pins of their own.
pub(crate) fn set_aside<R>(body: impl FnOnce() -> R) -> R {
    let outer = HAS_PINS.replace(false).then(|| PINS.take());
    let result = body();
    if let Some(outer) = outer {
        PINS.set(outer);
        HAS_PINS.set(true);
    }
    result
}
