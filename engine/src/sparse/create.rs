//! New sparse tensors, and ones made of others.

use rushlight_dense::ensure;
use rushlight_sparse::Pattern;

use super::matrix_parts;
use crate::args::shape_of;
use crate::ops::{Parts, cat_sparse, joint_dtype};
use crate::tensor::{call, op, tensors};
use crate::{DType, Device, IntList, Layout, Result, Tensor};

/// The parts in the sparse `layout`, as a tensor.
pub(super) fn build_in(parts: Parts, layout: Layout) -> Result<Tensor> {
    ensure!(layout != Layout::Strided, Layout, "needs a sparse layout, got {layout}");
    parts.apply(|pattern| pattern.convert(layout, false))?.build()
}

/// A tensor of `shape` that stores nothing.
#[track_caller]
pub fn zeros(shape: impl IntList, layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
    call("sparse::zeros", || {
        let pattern = Pattern::empty(&shape_of(shape)?)?;
        build_in(Parts { pattern, values: Tensor::zeros([0], dtype, device)? }, layout)
    })
}

/// The `n` by `n` identity matrix.
///
/// ```
/// # use rushlight::{DType, Device, Layout, sparse};
/// let identity = sparse::eye(1000, Layout::Csr, DType::F32, Device::Cpu)?;
/// assert_eq!(identity.nnz()?, 1000);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn eye(n: usize, layout: Layout, dtype: DType, device: Device) -> Result<Tensor> {
    call("sparse::eye", || {
        build_in(
            Parts {
                pattern: Pattern::identity(&[n, n], device)?,
                values: Tensor::ones([n], dtype, device)?,
            },
            layout,
        )
    })
}

/// The sparse matrices along the diagonal of one large one, in the layout of the first. They agree
/// in their batch and dense sizes.
#[track_caller]
pub fn block_diag(matrices: &[impl AsRef<Tensor>]) -> Result<Tensor> {
    let matrices = tensors(matrices);
    op("sparse::block_diag", "BlockDiagBackward0", &matrices, || {
        let dtype = joint_dtype(&matrices)?;
        let rank = matrix_parts(&matrices[0].detach())?.pattern.rank();
        let (first, dense_dim) = (matrices[0].shape(), matrices[0].dense_dim());
        for (index, matrix) in matrices.iter().enumerate() {
            let other = matrix.shape();
            let agrees = (other.len(), matrix.expect_sparse()?.dense_shape().len())
                == (first.len(), dense_dim)
                && (&other[..rank - 2], &other[rank..]) == (&first[..rank - 2], &first[rank..]);
            ensure!(
                agrees,
                Shape,
                "matrix {index} has shape {other:?} and matrix 0 has {first:?}; only rows and columns may differ"
            );
        }
        cat_sparse(&matrices, &[rank - 2, rank - 1], dtype)
    })
}

/// `a`, of any layout, in the compressed `layout`, with stored zeros added to the matrices of its
/// batch until all store as many entries as the fullest.
#[track_caller]
pub fn pad_batches(a: &Tensor, layout: Layout) -> Result<Tensor> {
    op("sparse::pad_batches", "ToSparseBackward1", &[a], || {
        ensure!(layout.is_compressed(), Layout, "needs a compressed layout, got {layout}");
        a.converted(layout, None, true)?.build()
    })
}
