//! Buffers, the caches and their budget, and allocation that fails with an error.

mod budget;
mod buffer;
mod cache;
mod footprint;
mod host;
mod memo;
mod readers;

use std::sync::OnceLock;

pub use budget::{cache_limit, empty_cache, retry_if_out_of_memory, set_cache_limit, stats};
pub(crate) use buffer::count_requested;
pub use buffer::{Buffer, requested_bytes};
pub use cache::{Stats, reset_peak};
pub use footprint::{Footprint, Tally};
pub use memo::Memo;
pub(crate) use readers::{Occasion, Reader, Readers};

use crate::error::out_of_memory;
use crate::{Error, Result};

/// An empty `Vec` with room for `len` items. Use it wherever a user's number decides the size.
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    try_reserve(&mut vector, len)?;
    Ok(vector)
}

/// Makes room for `len` more items.
pub fn try_reserve<T>(vector: &mut Vec<T>, len: usize) -> Result<()> {
    retry_if_out_of_memory(|| {
        vector
            .try_reserve(len)
            .map_err(|_| out_of_memory(vector.len().saturating_add(len), size_of::<T>()))
    })
}

/// `vec![value; len]`, or an error if the memory can't be had.
pub fn try_filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(len)?;
    vector.resize(len, value);
    Ok(vector)
}

/// Carries the first failure, such as an allocation's, out of a kernel's tasks, which return nothing.
#[derive(Default)]
pub struct FirstError(OnceLock<Error>);

impl FirstError {
    /// The value, or `None` if the task has to give up.
    pub fn note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.0.set(error)).ok()
    }

    /// Fails if any task gave up.
    pub fn check(self) -> Result<()> {
        self.0.into_inner().map_or(Ok(()), Err)
    }
}
