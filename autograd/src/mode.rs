//! Whether the calling thread records a graph.

use std::cell::Cell;
use std::thread::LocalKey;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Whether ops on this thread record a graph.
#[inline]
pub fn is_grad_enabled() -> bool {
    ENABLED.get()
}

/// Runs `body` with recording switched on or off for this thread.
pub fn with_grad_enabled<R>(enabled: bool, body: impl FnOnce() -> R) -> R {
    with_flag(&ENABLED, enabled, body)
}

/// Runs `body` with this thread's `flag` at `value`, and sets it back afterwards, also on a panic.
#[inline]
pub fn with_flag<R>(
    flag: &'static LocalKey<Cell<bool>>,
    value: bool,
    body: impl FnOnce() -> R,
) -> R {
    struct Restore(&'static LocalKey<Cell<bool>>, bool);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(flag, flag.replace(value));
    body()
}
