//! A batch of sparse matrices times a dense batch, as one product.

use rushlight_dense::{Dims, shape};
use rushlight_sparse::Matrix;

use super::Parts;
use crate::{Result, Tensor};

/// Runs a `kernel` with the shapes of [`spmm`](super::spmm()) on `[..., m, k, heads...]`, or its transpose, and
/// the dense `[..., k, heads..., width]`, whose batch dimensions broadcast.
///
/// Nothing is repeated for that. A batch dimension of both makes the matrix block-diagonal, one of
/// the sparse operand alone makes it taller, and one of the dense operand alone makes that wider.
pub(crate) fn times_dense(
    a: &Parts,
    transposed: bool,
    x: &Tensor,
    kernel: &dyn Fn(&Matrix, &Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (own_batch, head_shape) = (a.pattern.rank() - 2, a.dense_shape());
    let (x_batch, heads) = (x.dim() - 2 - head_shape.len(), head_shape.iter().product());
    let rank = own_batch.max(x_batch);
    let padded = |sizes: &[usize]| shape::join(&[&vec![1; rank - sizes.len()], sizes]);
    let (a_sizes, x_sizes) =
        (padded(&a.pattern.shape()[..own_batch]), padded(&x.shape()[..x_batch]));
    let batch = shape::broadcast(&a_sizes, &x_sizes)?;
    let in_matrix: Dims = (0..rank).filter(|&dim| a_sizes[dim] != 1).collect();
    let in_width = shape::others(rank, &in_matrix);

    let [row, column] =
        if transposed { [own_batch + 1, own_batch] } else { [own_batch, own_batch + 1] };
    let own = |dim: &usize| dim + own_batch - rank;
    let row_dims: Dims = in_matrix.iter().map(own).chain([row]).collect();
    let column_dims: Dims =
        in_matrix.iter().filter(|&&dim| x_sizes[dim] != 1).map(own).chain([column]).collect();
    let matrix = a.pattern.matrix(&row_dims, &column_dims)?;

    let (rows, width) = (a.pattern.shape()[row], x.shape()[x.dim() - 1]);
    let order = shape::join(&[&in_matrix, &[rank, rank + 1], &in_width, &[rank + 2]]);
    let wide = shape::pick(&batch, &in_width).iter().product::<usize>() * width;
    let result_shape = shape::join(&[&batch, &[rows], head_shape, &[width]]);
    let values = a.values.view_as(&[matrix.entries(), heads])?;
    if rank == 0 {
        return kernel(&matrix, &values, &x.view_as(&[matrix.width(), heads, width])?)?
            .view_as(&result_shape);
    }

    let x = x
        .view_as(&shape::join(&[&x_sizes, &[x.shape()[x_batch], heads, width]]))?
        .permuted(&order)?;
    let result = kernel(&matrix, &values, &x.view_as(&[matrix.width(), heads, wide])?)?;
    let result =
        result.view_as(&shape::pick(&shape::join(&[&batch, &[rows, heads, width]]), &order))?;
    result.permuted(&shape::inverse(&order))?.view_as(&result_shape)
}
