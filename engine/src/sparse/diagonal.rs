//! The diagonals of a sparse matrix.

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
        let flat = values.view_as(&[values.dense()?.numel()])?;
        let pattern = Pattern::identity(&shape::join(&[values.shape(), &[values.size(-1)?]]))?;
        build_in(Parts { pattern, values: flat }, layout)
    })
}

/// `a` without the entries on its diagonal.
#[track_caller]
pub fn remove_diag(a: &Tensor) -> Result<Tensor> {
    remove_diag_with(a, 0)
}

/// [`remove_diag`] for the diagonal at `offset` above the main one.
#[track_caller]
pub fn remove_diag_with(a: &Tensor, offset: i64) -> Result<Tensor> {
    op("sparse::remove_diag", "MaskedFillBackward0", &[a], || {
        matrix_parts(a)?.apply(|pattern| pattern.band(offset, offset, false))?.build()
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
    set_diag_with(a, values, 0)
}

/// [`set_diag`] for the diagonal at `offset` above the main one, which is as long as
/// [`Tensor::diagonal`] gives it.
#[track_caller]
pub fn set_diag_with(a: &Tensor, values: impl Into<Operand>, offset: i64) -> Result<Tensor> {
    let values = &values.into().0;
    op("sparse::set_diag", "DiagonalScatterBackward0", &[a, values], || {
        let (parts, dtype) = (matrix_parts(a)?, result_dtype(&[a, values]));
        let values = values.or_scalar(dtype, a.device())?.to_dtype(dtype)?;
        values.dense()?.device().expect_same(a.device())?;
        let (pattern, len) = diagonal_of(&parts.pattern, offset)?;
        let batch = &pattern.shape()[..pattern.rank() - 2];
        let diagonal = shape::join(&[batch, &[len], parts.dense_shape()]);
        let values = values
            .expand_to(&diagonal)?
            .view_as(&shape::join(&[&[pattern.entries()], parts.dense_shape()]))?;

        let rest = parts
            .map(|values| values.to_dtype(dtype))?
            .apply(|pattern| pattern.band(offset, offset, false))?;
        let whole = rest.build()?.add(Parts { pattern, values }.build()?)?.parts()?;
        whole
            .apply(|pattern| {
                pattern.fit_to(a.layout().unblocked(), a.expect_sparse()?.pattern.index_dtype())
            })?
            .build()
    })
}

/// All positions on a diagonal of the matrices of `pattern`, and how many each matrix has.
fn diagonal_of(pattern: &Pattern, offset: i64) -> Result<(Pattern, usize)> {
    let (rows, mut sizes) = (pattern.rank() - 2, shape::copy(pattern.shape()));
    let shifted = rows + usize::from(offset > 0);
    let size = sizes[shifted];
    let skipped = usize::try_from(offset.unsigned_abs()).map_or(size, |skipped| skipped.min(size));
    sizes[shifted] -= skipped;
    let diagonal = match offset {
        0 => pattern.main_diagonal()?,
        _ => Pattern::identity(&sizes)?.pad(shifted, skipped, size)?.pattern,
    };
    Ok((diagonal, sizes[rows].min(sizes[rows + 1])))
}
