//! The main diagonal of a sparse matrix.

use rushlight_dense::{ensure, shape};
use rushlight_sparse::Pattern;

use super::create::build_in;
use super::matrix_parts;
use crate::autograd::op;
use crate::ops::{Parts, result_dtype};
use crate::{Layout, Operand, Result, Tensor};

/// The square matrix with the dense vector `values` on its diagonal. Leading dimensions are a batch.
#[track_caller]
pub fn diag(values: &Tensor, layout: Layout) -> Result<Tensor> {
    op("sparse::diag", "DiagEmbedBackward0", &[values], || {
        ensure!(values.dim() > 0, Shape, "needs a vector, got a scalar");
        let flat = values.view_as(&[values.array()?.numel()])?;
        let pattern = Pattern::identity(&shape::join(&[values.shape(), &[values.size(-1)?]]))?;
        build_in(Parts { pattern, values: flat }, layout)
    })
}

/// `a` without the entries on its diagonal.
#[track_caller]
pub fn remove_diag(a: &Tensor) -> Result<Tensor> {
    op("sparse::remove_diag", "MaskedFillBackward0", &[a], || {
        matrix_parts(a)?.apply(|pattern| pattern.band(0, 0, false))?.build()
    })
}

/// `a` with its whole diagonal stored and set to `values`: a number, or a dense tensor that
/// broadcasts to `[batch..., min(rows, columns), dense...]`.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let a = Tensor::new([[5f32, 2.], [0., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// assert_eq!(sparse::set_diag(&a, 1)?.values()?.to_vec::<f32>()?, [1., 2., 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn set_diag(a: &Tensor, values: impl Into<Operand>) -> Result<Tensor> {
    let values = &values.into().0;
    op("sparse::set_diag", "DiagonalScatterBackward0", &[a, values], || {
        let (parts, dtype) = (matrix_parts(a)?, result_dtype(&[a, values]));
        let values = values.or_scalar(dtype, a.device())?.to_dtype(dtype)?;
        values.array()?.device().expect_same(a.device())?;
        let pattern = parts.pattern.main_diagonal()?;
        let (batch, matrix) = pattern.shape().split_at(pattern.rank() - 2);
        let diagonal = shape::join(&[batch, &[matrix[0].min(matrix[1])], parts.dense_shape()]);
        let values = values
            .expand_to(&diagonal)?
            .view_as(&shape::join(&[&[pattern.entries()], parts.dense_shape()]))?;

        let rest = parts
            .map(|values| values.to_dtype(dtype))?
            .apply(|pattern| pattern.band(0, 0, false))?;
        let whole = rest.build()?.add(Parts { pattern, values }.build()?)?.parts()?;
        whole
            .apply(|pattern| {
                pattern.fit_to(a.layout().unblocked(), a.expect_sparse()?.pattern.index_dtype())
            })?
            .build()
    })
}
