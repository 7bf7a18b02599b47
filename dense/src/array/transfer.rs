//! Copies between devices.

use super::Array;
use crate::cuda::{Gpu, fault};
use crate::dtype::with_bits;
use crate::{Device, Result};

impl Array {
    /// The array on `device`. Leaving a GPU waits for it, and reports what its checks have found.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let mut moved = self.unexpanded().contiguous()?;
        if self.device() != Device::Cpu {
            moved = moved.downloaded()?;
            fault::report(self.device())?;
        }
        if device != Device::Cpu {
            moved = moved.uploaded(device)?;
        }
        moved.expand(&self.shape)
    }

    /// A copy on the CPU of a contiguous array on a GPU.
    pub(crate) fn downloaded(&self) -> Result<Self> {
        assert!(self.is_contiguous());
        let mut out = Self::empty(&self.shape, self.dtype(), Device::Cpu)?;
        let bytes =
            with_bits!(self.dtype(), T => bytemuck::cast_slice_mut(out.as_mut_slice::<T>()));
        if !bytes.is_empty() {
            // SAFETY: the array is contiguous, and as large as `out`.
            unsafe { Gpu::of(self.device())?.download(self.address(), bytes) }?;
        }
        Ok(out)
    }

    fn uploaded(&self, device: Device) -> Result<Self> {
        let out = Self::empty(&self.shape, self.dtype(), device)?;
        let bytes = with_bits!(self.dtype(), T => bytemuck::cast_slice(self.as_slice::<T>()));
        if !bytes.is_empty() {
            // SAFETY: `out` is new, and as large as the array.
            unsafe { Gpu::of(device)?.upload(bytes, out.address()) }?;
        }
        Ok(out)
    }
}
