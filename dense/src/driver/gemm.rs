//! A matrix product, as cuBLAS takes it.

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
