//! Settings of a thread that last for one call.

use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `body` with `setting` at `value`, and puts the old one back, after a panic too.
#[inline]
pub(crate) fn with<T: Copy, R>(
    setting: &'static LocalKey<Cell<T>>,
    value: T,
    body: impl FnOnce() -> R,
) -> R {
    let _restore = Restore(setting, setting.replace(value));
    body()
}

struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<T>>, T);

impl<T: Copy> Drop for Restore<T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}
