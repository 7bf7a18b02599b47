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
/// first look takes a lock.
#[inline]
pub(super) fn inspect<R>(
    leaf: u64,
    latest: impl Fn() -> Arc<Version>,
    look: impl FnOnce(&Version) -> R,
) -> R {
    let mut look = Some(look);
    let pinned = PINS.try_with(|pins| {
        let mut pins = pins.try_borrow_mut().ok()?;
        HAS_PINS.replace(true);
        look.take().map(|look| look(pins.entry(leaf).or_insert_with(&latest)))
    });
    // The table is out of reach only while the thread ends, or while `release` drops a user's hook.
    pinned.ok().flatten().unwrap_or_else(|| look.expect("it has not run")(&latest()))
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
        PINS.with_borrow_mut(|pins| match pins.capacity() {
            ..=KEPT_CAPACITY => pins.clear(),
            _ => *pins = FxHashMap::default(),
        });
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
