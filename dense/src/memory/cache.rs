//! Keeps large buffers for reuse: faulting in fresh pages costs more than most kernels do.

use std::collections::VecDeque;

use candle_core::CpuStorage;
use parking_lot::Mutex;

use super::{budget, host};
use crate::{DType, Result};

/// Smaller buffers are left to the system allocator, which is quick for them.
pub(super) const MIN_BYTES: usize = 16 << 10;

/// Within the budget, the cache may hold this much. Beyond it, the cache and the live buffers together stay
/// within a sixteenth above the peak of the live ones. More would save page faults and cost memory.
const ALLOWANCE: usize = 32 << 20;

/// More blocks would serve more shapes and lengthen the search for one.
const MAX_BLOCKS: usize = 256;

/// The CPU memory in buffers of 16 KiB and more, and the memory of all GPUs together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes that tensors and patterns hold, with what they remember.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been since the start or [`reset_peak`].
    pub peak_bytes: usize,
    /// Bytes of freed buffers that wait for reuse.
    pub cached_bytes: usize,
    /// Bytes that are alive only because a pattern, an index tensor or a layer remembers them.
    /// This counts small buffers and those on GPUs too.
    pub remembered_bytes: usize,
    /// Buffers that came from the cache.
    pub hits: u64,
    /// Buffers that came from the system.
    pub misses: u64,
    /// Bytes in use on GPUs, by the count of the driver's pools.
    pub gpu_live_bytes: usize,
    /// The sum of each GPU's most live bytes since the start or [`reset_peak`].
    pub gpu_peak_bytes: usize,
    /// Bytes on GPUs that wait for reuse.
    pub gpu_cached_bytes: usize,
}

pub(super) struct Block {
    pub(super) storage: CpuStorage,
    pub(super) dtype: DType,
    /// The bytes of the storage before the aligned ones.
    pub(super) padding: usize,
    pub(super) bytes: usize,
}

struct Cache {
    /// Oldest first.
    blocks: VecDeque<Block>,
    stats: Stats,
}

static CACHE: Mutex<Cache> = Mutex::new(Cache {
    blocks: VecDeque::new(),
    stats: Stats {
        live_bytes: 0,
        peak_bytes: 0,
        cached_bytes: 0,
        remembered_bytes: 0,
        hits: 0,
        misses: 0,
        gpu_live_bytes: 0,
        gpu_peak_bytes: 0,
        gpu_cached_bytes: 0,
    },
});

impl Cache {
    fn count_live(&mut self, bytes: usize) {
        self.stats.live_bytes += bytes;
        self.stats.peak_bytes = self.stats.peak_bytes.max(self.stats.live_bytes);
    }

    fn remove(&mut self, position: usize) -> Option<Block> {
        let block = self.blocks.remove(position)?;
        self.stats.cached_bytes -= block.bytes;
        Some(block)
    }

    /// The tightest block that wastes at most a quarter; among equals, the one last used.
    fn reuse(&mut self, dtype: DType, bytes: usize) -> Option<Block> {
        let fitting = bytes..=bytes.saturating_add(bytes / 4);
        let (position, _) = (self.blocks.iter().enumerate().rev())
            .filter(|(_, block)| block.dtype == dtype && fitting.contains(&block.bytes))
            .min_by_key(|(_, block)| block.bytes)?;
        self.remove(position)
    }

    /// Removes the blocks over budget, for the caller to free outside the lock.
    fn evict(&mut self) -> Vec<Block> {
        let Stats { live_bytes, peak_bytes, .. } = self.stats;
        let budget = ALLOWANCE.max(peak_bytes + peak_bytes / 16 - live_bytes);
        let budget = budget.min(budget::room_for_buffers());
        let mut evicted = Vec::new();
        while self.stats.cached_bytes > budget || self.blocks.len() > MAX_BLOCKS {
            evicted.extend(self.remove(0));
        }
        evicted
    }
}

/// A block of at least `bytes`, and whether it is fresh and so all zero.
pub(super) fn take(dtype: DType, bytes: usize) -> Result<(Block, bool)> {
    let mut cache = CACHE.lock();
    if let Some(block) = cache.reuse(dtype, bytes) {
        cache.stats.hits += 1;
        cache.count_live(block.bytes);
        return Ok((block, false));
    }
    drop(cache);

    // Sixteen sizes to each power of two, so that shapes which drift share their blocks.
    let bytes = bytes.next_multiple_of(1 << (bytes.ilog2() - 4));
    let (storage, padding) = host::allocate_aligned(dtype, bytes)?;
    let mut cache = CACHE.lock();
    cache.stats.misses += 1;
    cache.count_live(bytes);
    let evicted = cache.evict();
    drop(cache);
    release(evicted);
    Ok((Block { storage, dtype, padding, bytes }, true))
}

/// Takes back a block from [`take`].
pub(super) fn give_back(block: Block) {
    let mut cache = CACHE.lock();
    cache.stats.live_bytes -= block.bytes;
    cache.stats.cached_bytes += block.bytes;
    cache.blocks.push_back(block);
    let _evicted = cache.evict();
    drop(cache);
}

/// Stops counting a block from [`take`] that went to candle.
pub(super) fn forget(bytes: usize) {
    CACHE.lock().stats.live_bytes -= bytes;
}

pub(super) fn stats() -> Stats {
    CACHE.lock().stats
}

/// Starts [`Stats::peak_bytes`] again from the bytes now live, which also lowers the cache's bound.
pub fn reset_peak() {
    crate::driver::Gpu::reset_peak();
    let stats = &mut CACHE.lock().stats;
    stats.peak_bytes = stats.live_bytes;
}

/// Frees the blocks that are over budget.
pub(super) fn trim() {
    let evicted = CACHE.lock().evict();
    release(evicted);
}

pub(super) fn free_blocks() {
    let mut cache = CACHE.lock();
    cache.stats.cached_bytes = 0;
    let blocks = std::mem::take(&mut cache.blocks);
    drop(cache);
    release(blocks);
}

fn release(blocks: impl IntoIterator<Item = Block>) {
    blocks.into_iter().for_each(|block| host::release(block.storage));
}
