//! The only code that calls CUDA's driver, NVRTC and cuBLAS, and all that the feature `cuda` changes.
//!
//! Without that feature `Gpu` has no values, so no array can be on one.

#[cfg(feature = "cuda")]
mod compiler;
mod entry;
mod gemm;
#[cfg_attr(not(feature = "cuda"), path = "absent.rs")]
mod gpu;
mod kernel_cache;
mod target;

pub use entry::BLOCK;
pub(crate) use entry::{Entry, Token};
pub(crate) use gemm::{Gemm, Matrices};
pub(crate) use gpu::Gpu;
pub use kernel_cache::KernelCache;
pub use target::Target;

use crate::{Device, Result};

/// The bytes in the memory pools of all GPUs.
#[derive(Default)]
pub(crate) struct PoolUsage {
    pub(crate) live: usize,
    pub(crate) peak: usize,
    pub(crate) cached: usize,
}

/// How many kernels have been compiled for `device`, or fetched from the cache on disk.
pub fn loaded_kernels(device: Device) -> Result<usize> {
    Gpu::of(device).map(Gpu::kernel_count)
}
