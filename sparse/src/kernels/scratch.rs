//! Working rows for the kernels of sparse times sparse.

use parking_lot::Mutex;
use rushlight_dense::Result;
use rushlight_dense::memory::try_filled;

/// Rows as wide as a matrix, of which each running task borrows one.
pub(super) struct Scratch<T> {
    fill: T,
    len: usize,
    idle: Mutex<Vec<Vec<T>>>,
}

impl<T: Copy> Scratch<T> {
    pub(super) fn new(fill: T, len: usize) -> Self {
        Self { fill, len, idle: Mutex::new(Vec::new()) }
    }

    /// Lends a row as the last borrower left it.
    pub(super) fn with<R>(&self, body: impl FnOnce(&mut [T]) -> Result<R>) -> Result<R> {
        let idle = self.idle.lock().pop();
        let mut row = idle.map_or_else(|| try_filled(self.fill, self.len), Ok)?;
        let result = body(&mut row);
        self.idle.lock().push(row);
        result
    }
}
