//! Buffers, the cache that recycles them, and allocation that fails with an error.

mod buffer;
mod cache;
mod host;

pub use buffer::requested_bytes;
pub(crate) use buffer::{Buffer, count_requested};
pub use cache::{Stats, empty_cache, reset_peak, stats};

use crate::{Error, Result, error};

pub(crate) fn out_of_memory(count: usize, size: usize) -> Error {
    let gibibytes = count as f64 * size as f64 / f64::from(1 << 30);
    error!(OutOfMemory, "out of memory: can't allocate {count} elements ({gibibytes:.1} GiB)")
}

/// An empty `Vec` with room for `len` items. Use it wherever a user's number decides the size.
pub fn try_with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    try_reserve(&mut vector, len)?;
    Ok(vector)
}

/// Makes room for `len` more items.
pub fn try_reserve<T>(vector: &mut Vec<T>, len: usize) -> Result<()> {
    vector.try_reserve(len).map_err(|_| out_of_memory(len, size_of::<T>()))
}

/// `vec![value; len]`, or an error if the memory can't be had.
pub fn try_filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut vector = try_with_capacity(len)?;
    vector.resize(len, value);
    Ok(vector)
}
