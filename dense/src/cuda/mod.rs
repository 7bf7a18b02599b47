//! Runs CUDA C++ kernels. All of it compiles without the feature `cuda`; then no GPU can be opened.
//!
//! A kernel is a function template in a `.cu` file beside its CPU form, and may use `prelude.cuh`,
//! `split.cuh` and `formulas.cuh`.
//! A [`Launch`] lists its arguments. From their types comes a `__global__` entry that calls the
//! template, so the C++ compiler deduces the dtypes and checks the arguments. NVRTC compiles each
//! distinct entry on first use.
//!
//! All threads share one stream per GPU, so work runs in the order in which it was issued.

#[cfg(feature = "cuda")]
mod compiler;
#[cfg_attr(not(feature = "cuda"), path = "absent.rs")]
mod driver;
mod entry;
pub mod fault;
mod kernel_cache;
mod launch;
mod matmul;
mod packs;
mod split;
mod target;
pub(crate) mod tiles;

pub(crate) use driver::Gpu;
pub use entry::BLOCK;
pub use fault::{running_op, set_running_op};
pub use kernel_cache::KernelCache;
pub use launch::{Launch, TABLE_WORDS, WARP};
pub(crate) use matmul::matmul;
pub use packs::pack_len;
pub(crate) use packs::{Packs, reads_packs};
pub use split::Split;
pub use target::Target;

/// How many kernels have been compiled for `device`, or fetched from the cache on disk.
pub fn loaded_kernels(device: crate::Device) -> crate::Result<usize> {
    Gpu::of(device).map(Gpu::kernel_count)
}
