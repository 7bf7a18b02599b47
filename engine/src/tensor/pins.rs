//! Makes an op read each leaf once.
//!
//! An op looks at an operand many times, and another thread may step it in between. So the first
//! look pins the leaf's version, and the thread sees that one until the user's call returns.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::leaf::{Leaf, Version};

/// Up to this many leaves are found faster by a search than by their hash.
const FEW: usize = 8;

struct Pins {
    few: Vec<(u64, Arc<Version>)>,
    others: Option<FxHashMap<u64, Arc<Version>>>,
}

const NO_PINS: Pins = Pins { few: Vec::new(), others: None };

thread_local! {
    /// Apart from the pins, so that an op without leaves pays one plain load.
    static HAS_PINS: Cell<bool> = const { Cell::new(false) };
    static PINS: RefCell<Pins> = const { RefCell::new(NO_PINS) };
}

impl Pins {
    #[inline]
    fn version_of(&mut self, leaf: &Leaf) -> &Arc<Version> {
        match self.few.iter().position(|(id, _)| *id == leaf.id()) {
            Some(position) => &self.few[position].1,
            None => self.pin(leaf),
        }
    }

    fn pin(&mut self, leaf: &Leaf) -> &Arc<Version> {
        HAS_PINS.set(true);
        if self.few.len() == FEW || self.others.is_some() {
            return self
                .others
                .get_or_insert_default()
                .entry(leaf.id())
                .or_insert_with(|| leaf.latest());
        }
        self.few.push((leaf.id(), leaf.latest()));
        &self.few[self.few.len() - 1].1
    }
}

/// Shows `look` the version of `leaf` that the running op has seen, or else the latest. Only the
/// first look takes a lock.
#[inline]
pub(super) fn inspect<R>(leaf: &Leaf, look: impl FnOnce(&Arc<Version>) -> R) -> R {
    let mut look = Some(look);
    let pinned = PINS.try_with(|pins| {
        let mut pins = pins.try_borrow_mut().ok()?;
        look.take().map(|look| look(pins.version_of(leaf)))
    });
    // The pins are out of reach only while the thread ends, or while `release` drops a user's hook.
    pinned.ok().flatten().unwrap_or_else(|| look.expect("it has not run")(&leaf.latest()))
}

/// Lets this thread see what it is about to write to `leaf`.
pub(super) fn forget(leaf: u64) {
    if HAS_PINS.get() {
        PINS.with_borrow_mut(|Pins { few, others }| {
            few.retain(|(id, _)| *id != leaf);
            others.as_mut().and_then(|others| others.remove(&leaf));
        });
    }
}

/// Ends an op.
#[inline]
pub(crate) fn release() {
    if HAS_PINS.replace(false) {
        PINS.with_borrow_mut(|Pins { few, others }| {
            few.clear();
            *others = None;
        });
    }
}

/// Runs `body`, whose ops are not part of the running one and have pins of their own.
pub(crate) fn set_aside<R>(body: impl FnOnce() -> R) -> R {
    let outer = HAS_PINS.replace(false).then(|| PINS.replace(NO_PINS));
    let result = body();
    if let Some(outer) = outer {
        PINS.set(outer);
        HAS_PINS.set(true);
    }
    result
}
