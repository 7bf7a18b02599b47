//! Copies or shares candle's tensors. A shared buffer is never written or recycled here.
//!
//! Safe code can write to a candle tensor, or replace its storage. So sharing is `unsafe`.

use std::cmp::Reverse;
use std::sync::Arc;

use candle_core::{DeviceLocation, Storage, Tensor};

use crate::driver::Gpu;
use crate::memory::Buffer;
use crate::shape::{self, Dims};
use crate::{Array, Backend, DType, Device, Result, bail, ensure};

impl Device {
    /// Candle's handle of this device. On a GPU, tensors made with it convert without a copy; each
    /// `new_cuda` of candle's own is another device to it.
    pub fn to_candle(self) -> Result<candle_core::Device> {
        match self.backend() {
            Backend::Cpu => Ok(candle_core::Device::Cpu),
            Backend::Cuda => Ok(Gpu::of(self)?.candle()),
        }
    }
}

/// The dimensions in the order in which they lie in memory.
fn outermost_first(strides: &[usize]) -> Dims {
    let mut order: Dims = (0..strides.len()).collect();
    order.sort_by_key(|&dim| Reverse(strides[dim]));
    order
}

impl Array {
    /// A copy of the tensor.
    pub fn from_candle(tensor: &Tensor) -> Result<Self> {
        Self::look_at(tensor, Self::compact_copy)
    }

    /// A view of the tensor's buffer; a copy for `u32`, and from another handle of a GPU.
    ///
    /// # Safety
    /// Nothing writes to the tensor's storage or replaces it while a view of it exists.
    pub unsafe fn from_candle_shared(tensor: &Tensor) -> Result<Self> {
        Self::look_at(tensor, |view| Ok(view.clone()))
    }

    /// Shows `take` a view of the tensor's buffer, which is locked against writers meanwhile.
    fn look_at(tensor: &Tensor, take: fn(&Self) -> Result<Self>) -> Result<Self> {
        let dtype = match tensor.dtype() {
            candle_core::DType::U32 => {
                return Self::from_candle(&tensor.detach().to_dtype(candle_core::DType::I64)?);
            }
            candle_core::DType::U8 => DType::U8,
            candle_core::DType::I32 => DType::I32,
            candle_core::DType::I64 => DType::I64,
            candle_core::DType::F16 => DType::F16,
            candle_core::DType::BF16 => DType::BF16,
            candle_core::DType::F32 => DType::F32,
            candle_core::DType::F64 => DType::F64,
            other => bail!(DType, "there is no dtype {}; convert it in candle", other.as_str()),
        };
        let device = match tensor.device().location() {
            DeviceLocation::Cpu => Device::Cpu,
            DeviceLocation::Cuda { gpu_id } => Device::Cuda(gpu_id),
            other => bail!(Device, "there is no device {other:?}; move the tensor to the CPU"),
        };
        if shape::count(tensor.dims())? == 0 {
            return Self::empty(tensor.dims(), dtype, device);
        }
        // Another handle has another stream, whose work is not ordered with ours.
        if !tensor.device().same_device(&device.to_candle()?) {
            return Self::from_candle(&tensor.detach().to_device(&candle_core::Device::Cpu)?)?
                .to_device(device);
        }
        let own = tensor.detach();
        let (storage, layout) = tensor.storage_and_layout();
        take(&Self::of_storage(own, &storage, layout, dtype, device)?)
    }

    fn of_storage(
        tensor: Tensor,
        storage: &Storage,
        layout: &candle_core::Layout,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let (shape, strides) = (Dims::from_slice(layout.dims()), Dims::from_slice(layout.stride()));
        let reach: usize = shape.iter().zip(&strides).map(|(size, step)| (size - 1) * step).sum();
        let has_dtype = storage.dtype() == tensor.dtype();
        let (buffer, offset) =
            (Buffer::of_candle(tensor, storage, dtype, device)?, layout.start_offset());
        ensure!(
            has_dtype && offset + reach < buffer.len(),
            Argument,
            "the tensor's storage does not hold its elements; an in-place op has replaced it"
        );
        Ok(Self::of(Arc::new(buffer), &[]).view(shape, strides, offset))
    }

    /// A copy that stores a broadcast element once.
    fn compact_copy(&self) -> Result<Self> {
        self.unexpanded().copy()?.expand(self.shape())
    }

    /// A copy of the array, in which bool is `u8`.
    pub fn to_candle(&self) -> Result<Tensor> {
        // SAFETY: no view of the copy outlives this call.
        unsafe { self.compact_copy()?.to_candle_shared() }
    }

    /// A view of the buffer; a copy for bool, and if there are gaps between the elements.
    ///
    /// # Safety
    /// As for [`from_candle_shared`](Self::from_candle_shared).
    pub unsafe fn to_candle_shared(&self) -> Result<Tensor> {
        if self.dtype() == DType::Bool {
            return self.to_dtype(DType::U8)?.to_candle();
        }
        // Candle takes no strides, but it can permute and broadcast a contiguous tensor.
        let compact = self.unexpanded();
        let order = outermost_first(compact.strides());
        let packed = compact.permute(&order).contiguous()?;
        let (shared, first) = packed.source().share()?;
        let (whole, start) =
            (shared.permute(&outermost_first(shared.stride())[..])?, first + packed.offset());
        // A tensor that came from candle may itself have gaps.
        let skipped = start.checked_sub(whole.layout().start_offset());
        let Some(skipped) = skipped.filter(|_| whole.is_contiguous()) else {
            return self.to_candle();
        };
        let elements = whole.flatten_all()?.narrow(0, skipped, packed.numel())?;
        let tensor = elements.reshape(packed.shape())?.permute(&shape::inverse(&order)[..])?;
        Ok(tensor.broadcast_as(self.shape())?)
    }
}
