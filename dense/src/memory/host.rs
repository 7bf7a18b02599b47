//! Blocks of main memory, as candle's CPU storage.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::allocation::try_zeroed_vec;
use candle_core::CpuStorage;

use super::out_of_memory;
use crate::simd::CACHE_LINE;
use crate::{DType, Result};

/// The size of a huge page on x86-64, and the usual one on Arm.
const HUGE_PAGE: usize = 2 << 20;

/// Large blocks start at different multiples of this within a huge page. Else the same element of
/// each would compete for one set of every cache.
const STAGGER: usize = 4096 + 256;

/// Zeroed storage of `len` elements. Large ones are untouched pages, which cost nothing until used.
pub(super) fn allocate(dtype: DType, len: usize) -> Result<CpuStorage> {
    let storage = match dtype {
        DType::Bool | DType::U8 => try_zeroed_vec(len).map(CpuStorage::U8),
        DType::I32 => try_zeroed_vec(len).map(CpuStorage::I32),
        DType::I64 => try_zeroed_vec(len).map(CpuStorage::I64),
        DType::F16 => try_zeroed_vec(len).map(CpuStorage::F16),
        DType::BF16 => try_zeroed_vec(len).map(CpuStorage::BF16),
        DType::F32 => try_zeroed_vec(len).map(CpuStorage::F32),
        DType::F64 => try_zeroed_vec(len).map(CpuStorage::F64),
    };
    storage.map_err(|()| out_of_memory(len, dtype.size_in_bytes()))
}

/// Zeroed storage, and where in it these many `bytes` start a cache line.
pub(super) fn allocate_aligned(dtype: DType, bytes: usize) -> Result<(CpuStorage, usize)> {
    static LARGE_BLOCKS: AtomicUsize = AtomicUsize::new(0);
    let (alignment, stagger) = match bytes >= HUGE_PAGE {
        true => (HUGE_PAGE, LARGE_BLOCKS.fetch_add(1, Relaxed) % 16 * STAGGER),
        false => (CACHE_LINE, 0),
    };
    let mut storage = allocate(dtype, (bytes + alignment + stagger) / dtype.size_in_bytes())?;
    let memory = bytes_mut(&mut storage);
    let padding = memory.as_ptr().align_offset(alignment);
    if alignment == HUGE_PAGE {
        // Memory that the allocator has used before would keep its small pages.
        drop_pages(memory);
        ask_for_huge_pages(&mut memory[padding..][..bytes / HUGE_PAGE * HUGE_PAGE]);
    }
    Ok((storage, padding + stagger))
}

/// Frees a storage that is unlikely to be needed again. The allocator would keep it resident.
pub(super) fn release(mut storage: CpuStorage) {
    let memory = bytes_mut(&mut storage);
    if memory.len() >= HUGE_PAGE {
        drop_pages(memory);
    }
}

/// The memory of a storage from [`allocate`].
pub(super) fn bytes_mut(storage: &mut CpuStorage) -> &mut [u8] {
    match storage {
        CpuStorage::U8(data) => data,
        CpuStorage::I32(data) => bytemuck::cast_slice_mut(data),
        CpuStorage::I64(data) => bytemuck::cast_slice_mut(data),
        CpuStorage::F16(data) => bytemuck::cast_slice_mut(data),
        CpuStorage::BF16(data) => bytemuck::cast_slice_mut(data),
        CpuStorage::F32(data) => bytemuck::cast_slice_mut(data),
        CpuStorage::F64(data) => bytemuck::cast_slice_mut(data),
        _ => unreachable!("`allocate` makes no other storage"),
    }
}

/// The address and the bytes of a storage that has one of our dtypes.
pub(super) fn extent(storage: &CpuStorage) -> (u64, usize) {
    let bytes: &[u8] = match storage {
        CpuStorage::U8(data) => data,
        CpuStorage::I32(data) => bytemuck::cast_slice(data),
        CpuStorage::I64(data) => bytemuck::cast_slice(data),
        CpuStorage::F16(data) => bytemuck::cast_slice(data),
        CpuStorage::BF16(data) => bytemuck::cast_slice(data),
        CpuStorage::F32(data) => bytemuck::cast_slice(data),
        CpuStorage::F64(data) => bytemuck::cast_slice(data),
        _ => unreachable!("the caller has checked the dtype"),
    };
    (bytes.as_ptr() as u64, bytes.len())
}

/// Gives the whole pages of `memory` back to the system. They read as zeros afterwards.
#[cfg(target_os = "linux")]
fn drop_pages(memory: &mut [u8]) {
    /// A multiple of every size of small page.
    const PAGE: usize = 64 << 10;
    let skipped = memory.as_ptr().align_offset(PAGE);
    let pages = &mut memory[skipped..];
    // SAFETY: the pages are ours, and zeros are valid contents.
    unsafe {
        libc::madvise(pages.as_mut_ptr().cast(), pages.len() / PAGE * PAGE, libc::MADV_DONTNEED)
    };
}

/// Sparse kernels read rows at random, which with small pages misses the TLB on most of them.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(pages: &mut [u8]) {
    // SAFETY: the range is ours, and this advice changes no contents. It may be refused.
    unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
}

#[cfg(not(target_os = "linux"))]
fn drop_pages(_: &mut [u8]) {}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: &mut [u8]) {}

/// Gives the system the free pages of the allocator, which keeps those of small blocks resident.
pub(super) fn release_free_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The machine's main memory.
#[cfg(all(unix, not(miri)))]
pub(super) fn installed_bytes() -> usize {
    // SAFETY: these only read settings.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages as usize).saturating_mul(size as usize)
}

/// That of a usual machine.
#[cfg(not(all(unix, not(miri))))]
pub(super) fn installed_bytes() -> usize {
    16usize.saturating_mul(1 << 30)
}
