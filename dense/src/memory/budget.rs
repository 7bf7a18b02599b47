//! The one budget of all caches: freed buffers, and what [memos](super::Memo) remember.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cache::{self, Stats};
use super::{host, memo};
use crate::driver::Gpu;
use crate::{ErrorKind, Result};

/// Remembered lists grow as kernels use them, so they are measured again each time this share of
/// the limit has been allocated. A smaller share holds the limit more tightly and costs more time.
const MEASURED_EVERY: usize = 16;

/// And only after these bytes for each item, so that measuring takes less time than allocating.
const GROWTH_PER_ITEM: usize = 1 << 10;

static LIMIT: LazyLock<AtomicUsize> = LazyLock::new(|| (host::installed_bytes() / 2).into());

/// The bytes and the number of the remembered items at the last measurement.
static REMEMBERED: AtomicUsize = AtomicUsize::new(0);
static ITEMS: AtomicUsize = AtomicUsize::new(0);

/// The bytes allocated since then.
static GROWTH: AtomicUsize = AtomicUsize::new(0);

/// The bytes that all caches together may hold. It starts at half of the machine's memory.
pub fn cache_limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Sets [`cache_limit`], and frees what is over it. Results don't depend on it, only speed does.
pub fn set_cache_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
    enforce();
}

/// Half of the limit: unlike freed buffers, remembered lists add to a program's peak.
pub(super) fn room_to_remember() -> usize {
    cache_limit() / 2
}

pub(super) fn room_for_buffers() -> usize {
    cache_limit().saturating_sub(REMEMBERED.load(Relaxed))
}

/// Notes that `bytes` are being allocated, and makes the caches give way if that is due.
pub(super) fn count_growth(bytes: usize) {
    let due = (cache_limit() / MEASURED_EVERY).max(ITEMS.load(Relaxed) * GROWTH_PER_ITEM);
    if GROWTH.fetch_add(bytes, Relaxed).saturating_add(bytes) > due {
        enforce();
    }
}

/// Brings the caches within the limit, and returns the bytes that stay remembered.
fn enforce() -> usize {
    GROWTH.store(0, Relaxed);
    let (bytes, items) = memo::trim(room_to_remember());
    REMEMBERED.store(bytes, Relaxed);
    ITEMS.store(items, Relaxed);
    cache::trim();
    bytes
}

/// How much memory is in use and how much is cached. It visits all that is remembered.
pub fn stats() -> Stats {
    let (remembered_bytes, gpu) = (enforce(), Gpu::pool_usage());
    Stats {
        remembered_bytes,
        gpu_live_bytes: gpu.live,
        gpu_peak_bytes: gpu.peak,
        gpu_cached_bytes: gpu.cached,
        ..cache::stats()
    }
}

/// Returns all cached memory to the system, that of GPUs too: freed buffers, and all that patterns,
/// index tensors and layers remember.
pub fn empty_cache() {
    free_caches();
    Gpu::release_unused_memory();
}

fn free_caches() {
    memo::forget_all();
    REMEMBERED.store(0, Relaxed);
    cache::free_blocks();
    host::release_free_heap();
}

/// Runs `allocate`, and if memory is short, once more after the caches have given way.
pub fn retry_if_out_of_memory<T>(mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
    match allocate() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => {
            free_caches();
            allocate()
        }
        result => result,
    }
}
