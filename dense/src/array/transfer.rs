//! Copies of bytes to and from a GPU. [`Array::to_device`] adds the report of failed checks.

use super::Array;
use crate::driver::Gpu;
use crate::{Device, Result};

impl Array {
    /// A copy on the CPU of a contiguous array on a GPU.
    pub(crate) fn downloaded(&self) -> Result<Self> {
        assert!(self.is_contiguous());
        let mut out = Self::empty(&self.shape, self.dtype(), Device::Cpu)?;
        let bytes = out.as_mut_bytes();
        if !bytes.is_empty() {
            // SAFETY: the array is contiguous, and as large as `out`.
            unsafe { Gpu::of(self.device())?.download(self.address(), bytes) }?;
        }
        Ok(out)
    }

    /// A copy on a GPU of a contiguous array on the CPU.
    pub(crate) fn uploaded(&self, device: Device) -> Result<Self> {
        let out = Self::empty(&self.shape, self.dtype(), device)?;
        let bytes = self.as_bytes();
        if !bytes.is_empty() {
            // SAFETY: `out` is new, and as large as the array.
            unsafe { Gpu::of(device)?.upload(bytes, out.address()) }?;
        }
        Ok(out)
    }
}
