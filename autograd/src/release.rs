//! Drops chains of any length in constant stack space.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::mem::{ManuallyDrop, take};

/// Deeper drops wait in a queue. A larger value saves allocations and costs stack.
const MAX_DEPTH: usize = 16;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    // Without a destructor, the queue still works while other thread-locals drop their graphs.
    static WAITING: RefCell<ManuallyDrop<Vec<Box<dyn Any>>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Drops `remains` now, or before the outermost `release` on this thread returns.
pub fn release(remains: impl Any) {
    let depth = DEPTH.get();
    if depth == MAX_DEPTH {
        return WAITING.with_borrow_mut(|waiting| waiting.push(Box::new(remains)));
    }
    DEPTH.set(depth + 1);
    drop(remains);
    if depth == 0 {
        while !WAITING.with_borrow_mut(|waiting| take(&mut **waiting)).is_empty() {}
    }
    DEPTH.set(depth);
}
