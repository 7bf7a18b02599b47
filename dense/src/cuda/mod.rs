//! Runs CUDA C++ kernels. All of it compiles without the feature `cuda`; then no GPU can be opened.
//!
//! A kernel is a function template in a `.cu` file beside its CPU form, and may use `prelude.cuh`.
//! A [`Launch`] lists its arguments. From their types comes a `__global__` entry that calls the
//! template, so the C++ compiler deduces the dtypes and checks the arguments. NVRTC compiles each
//! distinct entry on first use.
//!
//! All threads share one stream per GPU, so work runs in the order in which it was issued.

#[cfg_attr(not(feature = "cuda"), path = "absent.rs")]
mod driver;
mod entry;
pub(crate) mod fault;
mod launch;

pub(crate) use driver::Gpu;
pub use entry::BLOCK;
pub use fault::set_running_op;
pub use launch::{Launch, WARP, pack_len};

use crate::DType;

/// Equally spaced matrices in a GPU's memory, as cuBLAS takes them: column by column.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Matrices {
    pub(crate) address: u64,
    pub(crate) transposed: bool,
    /// From one column to the next.
    pub(crate) pitch: i32,
    /// From one matrix to the next.
    pub(crate) step: i64,
}

/// `out = a * b`, or `out += a * b`, for each of `batches` matrices.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Gemm {
    pub(crate) dtype: DType,
    pub(crate) batches: i32,
    /// The rows and columns of `out`, and the summed size.
    pub(crate) sizes: [i32; 3],
    pub(crate) a: Matrices,
    pub(crate) b: Matrices,
    pub(crate) out: Matrices,
    pub(crate) adds: bool,
}
