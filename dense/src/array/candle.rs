//! Shares buffers with candle's tensors. A shared buffer is never written or recycled here.

use std::cmp::Reverse;
use std::sync::Arc;

use candle_core::{DeviceLocation, Tensor};

use super::Array;
use crate::cuda::Gpu;
use crate::memory::Buffer;
use crate::shape::{self, Dims};
use crate::{DType, Device, Result, bail};

impl Device {
    /// Candle's handle of this device. On a GPU, tensors made with it convert without a copy; each
    /// `new_cuda` of candle's own is another device to it.
    pub fn to_candle(self) -> Result<candle_core::Device> {
        match self {
            Self::Cpu => Ok(candle_core::Device::Cpu),
            _ => Ok(Gpu::of(self)?.candle()),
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
    /// A view of the tensor's buffer; a copy for `u32`, and from another handle of a GPU.
    pub fn from_candle(tensor: &Tensor) -> Result<Self> {
        let tensor = tensor.detach();
        let dtype = match tensor.dtype() {
            candle_core::DType::U32 => {
                return Self::from_candle(&tensor.to_dtype(candle_core::DType::I64)?);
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
            return Self::from_candle(&tensor.to_device(&candle_core::Device::Cpu)?)?
                .to_device(device);
        }
        let layout = tensor.layout().clone();
        let (shape, strides) = (Dims::from_slice(layout.dims()), Dims::from_slice(layout.stride()));
        let buffer = Arc::new(Buffer::of_candle(tensor, dtype, device)?);
        Ok(Self { buffer, shape, strides, offset: layout.start_offset() })
    }

    /// A view of the buffer; a copy for bool, and if there are gaps between the elements.
    pub fn to_candle(&self) -> Result<Tensor> {
        if self.dtype() == DType::Bool {
            return self.to_dtype(DType::U8)?.to_candle();
        }
        // Candle takes no strides, but it can permute and broadcast a contiguous tensor.
        let compact = self.unexpanded();
        let order = outermost_first(&compact.strides);
        let packed = compact.permute(&order).contiguous()?;
        let (shared, first) = packed.buffer.share();
        let (whole, start) =
            (shared.permute(&outermost_first(shared.stride())[..])?, first + packed.offset);
        // A tensor that came from candle may itself have gaps.
        let skipped = start.checked_sub(whole.layout().start_offset());
        let Some(skipped) = skipped.filter(|_| whole.is_contiguous()) else {
            return packed
                .copy()?
                .permute(&shape::inverse(&order))
                .expand(self.shape())?
                .to_candle();
        };
        let elements = whole.flatten_all()?.narrow(0, skipped, packed.numel())?;
        let tensor = elements.reshape(packed.shape())?.permute(&shape::inverse(&order)[..])?;
        Ok(tensor.broadcast_as(self.shape())?)
    }
}
