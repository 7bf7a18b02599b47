//! The memory behind an array.

use std::cell::{Cell, UnsafeCell};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, OnceLock};

use candle_core::op::BackpropOp;
use candle_core::{Storage, Tensor};
use parking_lot::Mutex;

use super::cache::{self, Block};
use super::{Footprint, Memo, Readers, Tally, budget, host, out_of_memory, retry_if_out_of_memory};
use crate::driver::Gpu;
use crate::shape::MAX_SIZE;
use crate::{Backend, DType, Device, Result};

thread_local! {
    static REQUESTED: Cell<u64> = const { Cell::new(0) };
}

/// The bytes of all buffers that this thread and its helpers have asked for, on any device.
pub fn requested_bytes() -> u64 {
    REQUESTED.get()
}

/// Adds to [`requested_bytes`].
#[inline]
pub(crate) fn count_requested(bytes: u64) {
    REQUESTED.set(REQUESTED.get().wrapping_add(bytes));
}

/// The words that a buffer holds in itself, which saves a tiny one an allocation.
const INLINE_WORDS: usize = 8;

/// Candle storage, with the address that kernels use.
pub struct Buffer {
    /// `None` if `shared` or `inline` holds the elements.
    storage: Mutex<Option<Storage>>,
    shared: OnceLock<Tensor>,
    /// The size of the cache's block, if the storage is one.
    cached_bytes: Option<usize>,
    /// The bytes of the storage before `start`.
    padding: usize,
    /// Null while the elements are `inline`.
    start: AtomicPtr<u8>,
    inline: UnsafeCell<[u64; INLINE_WORDS]>,
    len: usize,
    dtype: DType,
    device: Device,
    version: OnceLock<u64>,
    pub(crate) readers: Readers,
    /// What was derived from the present contents.
    pub(crate) derived: Memo<16>,
}

// SAFETY: the elements are written only with `&mut self`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Room for `len` elements, and whether they are zero. If not, they hold stale numbers.
    #[inline(always)]
    pub(crate) fn new(dtype: DType, len: usize, device: Device) -> Result<(Arc<Self>, bool)> {
        let bytes = len.saturating_mul(dtype.size_in_bytes());
        if device != Device::Cpu || bytes > INLINE_WORDS * size_of::<u64>() {
            return Self::on_storage(dtype, len, device);
        }
        count_requested(bytes as u64);
        Ok((Arc::new(Self::at(None, null_mut(), len, dtype, device)), true))
    }

    fn on_storage(dtype: DType, len: usize, device: Device) -> Result<(Arc<Self>, bool)> {
        let size = dtype.size_in_bytes();
        let bytes = len.checked_mul(size).filter(|&bytes| bytes <= MAX_SIZE);
        let bytes = bytes.ok_or_else(|| out_of_memory(len, size))?;
        count_requested(bytes as u64);
        if bytes >= cache::MIN_BYTES {
            budget::count_growth(bytes);
        }
        match device.backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                let (storage, address) =
                    retry_if_out_of_memory(|| Gpu::of(device)?.allocate(dtype, len))?;
                let buffer = Self::at(Some(storage), address as *mut u8, len, dtype, device);
                return Ok((Arc::new(buffer), false));
            }
        }
        let (mut storage, padding, cached_bytes, zeroed) = if bytes < cache::MIN_BYTES {
            (retry_if_out_of_memory(|| host::allocate(dtype, len))?, 0, None, true)
        } else {
            let (block, zeroed) = retry_if_out_of_memory(|| cache::take(dtype, bytes))
                .map_err(|_| out_of_memory(len, size))?;
            (block.storage, block.padding, Some(block.bytes), zeroed)
        };
        let start = host::bytes_mut(&mut storage).as_mut_ptr();
        let storage = Some(Storage::Cpu(storage));
        let mut buffer = Self::at(storage, start.wrapping_add(padding), len, dtype, device);
        (buffer.cached_bytes, buffer.padding) = (cached_bytes, padding);
        Ok((Arc::new(buffer), zeroed))
    }

    #[inline(always)]
    fn at(
        storage: Option<Storage>,
        start: *mut u8,
        len: usize,
        dtype: DType,
        device: Device,
    ) -> Self {
        let (storage, shared, version) = (Mutex::new(storage), OnceLock::new(), OnceLock::new());
        let (cached_bytes, readers, derived) = (None, Readers::default(), Memo::new());
        Self {
            storage,
            shared,
            cached_bytes,
            padding: 0,
            start: start.into(),
            inline: UnsafeCell::default(),
            len,
            dtype,
            device,
            version,
            readers,
            derived,
        }
    }

    /// The whole `storage` of `tensor`, which has `dtype` and lives on `device`.
    pub(crate) fn of_candle(
        tensor: Tensor,
        storage: &Storage,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let (start, bytes) = match storage {
            Storage::Cpu(storage) => host::extent(storage),
            storage => Gpu::of(device)?.extent(storage),
        };
        let buffer = Self::at(None, start as *mut u8, bytes / dtype.size_in_bytes(), dtype, device);
        buffer.shared.get_or_init(|| tensor);
        Ok(buffer)
    }

    /// A tensor that shares the memory from now on, and the position in it of our first element.
    /// For a buffer that came from candle, it is that tensor, which may be any view of the storage.
    pub(crate) fn share(&self) -> Result<(&Tensor, usize)> {
        let first = self.padding / self.dtype.size_in_bytes();
        self.move_into_storage()?;
        let whole = self.shared.get_or_init(|| {
            let storage = self.storage.lock().take().expect("an unshared buffer has its storage");
            Tensor::from_storage(storage, first + self.len, BackpropOp::none(), false)
        });
        Ok((whole, first))
    }

    /// Gives inline elements a storage. Whoever is reading them still finds them in the old place.
    fn move_into_storage(&self) -> Result<()> {
        let mut storage = self.storage.lock();
        if self.is_inline() {
            let mut moved = host::allocate(self.dtype, self.len)?;
            let bytes = host::bytes_mut(&mut moved);
            // SAFETY: both hold the bytes of all elements.
            unsafe { bytes.as_mut_ptr().copy_from(self.start(), bytes.len()) };
            self.start.store(bytes.as_mut_ptr(), Release);
            *storage = Some(Storage::Cpu(moved));
        }
        Ok(())
    }

    #[inline(always)]
    fn is_inline(&self) -> bool {
        self.start.load(Acquire).is_null() && self.device == Device::Cpu
    }

    #[inline(always)]
    fn start(&self) -> *mut u8 {
        if self.is_inline() { self.inline.get().cast() } else { self.start.load(Acquire) }
    }

    /// Whether a candle tensor outside rushlight may read or write the elements.
    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.shared.get().is_some()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len * self.dtype.size_in_bytes()
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// Where the elements start in their device's memory.
    pub(crate) fn address(&self) -> u64 {
        self.start() as u64
    }

    /// Gives up the version and what was derived, since the elements are about to change.
    #[inline]
    pub(crate) fn mark_written(&mut self) {
        self.version.take();
        self.derived.reset();
    }

    /// All elements, as any type of their size.
    #[inline]
    pub(crate) fn host<T: bytemuck::Pod>(&self) -> &[T] {
        self.assert_holds::<T>();
        // SAFETY: `len` initialised elements of this size and alignment start there.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.len) }
    }

    /// All elements, to be written.
    #[inline]
    pub(crate) fn host_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        self.assert_holds::<T>();
        self.mark_written();
        // SAFETY: as in `host`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start().cast(), self.len) }
    }

    #[inline]
    fn assert_holds<T>(&self) {
        assert!(self.device == Device::Cpu && size_of::<T>() == self.dtype.size_in_bytes());
    }

    /// A number that no other buffer has, and that changes when this one is written.
    pub(crate) fn version(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *self.version.get_or_init(|| NEXT.fetch_add(1, Relaxed))
    }
}

impl Footprint for Buffer {
    fn tally(&self, tally: &mut Tally) {
        tally.add(self.cached_bytes.unwrap_or(self.len * self.dtype.size_in_bytes()));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match self.device.backend() {
            Backend::Cpu => {}
            Backend::Cuda => _ = Gpu::of(self.device).map(Gpu::bind),
        }
        let Some(bytes) = self.cached_bytes else { return };
        match self.storage.get_mut().take() {
            Some(Storage::Cpu(storage)) => {
                cache::give_back(Block {
                    storage,
                    dtype: self.dtype,
                    padding: self.padding,
                    bytes,
                });
            }
            _ => cache::forget(bytes),
        }
    }
}
