//! Products that see the stored entries only.
//!
//! A dense dimension of the sparse operand is a *head*: an independent product on the same pattern.

use rushlight_dense::{Dims, ensure, shape};
use rushlight_sparse::{Matrix, Pattern};

use super::matrix_parts;
use crate::ops::{Parts, Reduce, check_alike, sddmm, spmm, times_dense, widened};
use crate::tensor::op;
use crate::{Result, Tensor};

/// For each row of `a`, combines `a[i, j] * x[j]` over its stored entries.
///
/// `[m, n]` times `[n, d]` gives `[m, d]`, and with heads `[m, n, h]` times `[n, h, d]` gives
/// `[m, h, d]`. Leading batch dimensions broadcast.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse::{self, Reduce}};
/// let a = Tensor::new([[1f32, 1.], [0., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let x = Tensor::new([[-4f32], [-2.]], Device::Cpu)?;
/// assert_eq!(sparse::mm(&a, &x, Reduce::Max)?.to_vec::<f32>()?, [-2., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn mm(a: &Tensor, x: &Tensor, how: Reduce) -> Result<Tensor> {
    op("sparse::mm", "SparseMmReduceImplBackward0", &[a, x], || {
        let parts = matrix_parts(a)?;
        check_alike(a, x)?;
        let expected = &a.shape()[parts.pattern.rank() - 1..];
        let fits =
            x.dense()?.shape().split_last().is_some_and(|(_, sizes)| sizes.ends_with(expected));
        ensure!(
            fits,
            Shape,
            "shapes {:?} and {:?} can't be multiplied: the dense one needs sizes {expected:?} before its last",
            a.shape(),
            x.shape()
        );
        times_dense(&parts, false, x, &|matrix, values, x| combine(matrix, values, x, how))
    })
}

fn combine(matrix: &Matrix, values: &Tensor, x: &Tensor, how: Reduce) -> Result<Tensor> {
    match how {
        Reduce::Sum => spmm(matrix, values, x, None),
        Reduce::Mean => widened(x, |x| mean(matrix, &values.to_dtype(x.dtype())?, x)),
        Reduce::Max | Reduce::Min => {
            let [weights, features] =
                matrix.extreme_terms(&values.array()?, &x.array()?, how.fold())?;
            let weights = values.view_as(&[weights.bound()])?.gather_by(&weights, 0)?;
            let features = x.view_as(&[features.bound()])?.gather_by(&features, 0)?;
            let winners =
                weights.mul(features)?.view_as(&shape::resized(x.shape(), 0, matrix.height()))?;
            winners.picked_among(|| spmm(matrix, values, x, None))
        }
    }
}

/// Divides the values or the sums, whichever are fewer. Only the first way never overflows.
fn mean(matrix: &Matrix, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let counts = Tensor::constant(matrix.row_lengths(x.device())?);
    // To ask a GPU whether a sum has overflowed would wait for it.
    if x.device().is_synchronous()
        && matrix.height().saturating_mul(x.shape()[2]) < matrix.entries()
    {
        let sums = spmm(matrix, values, x, None)?;
        if sums.is_surely_within(f64::MIN, f64::MAX)? {
            return sums.div(counts.clamp_min(1)?.as_column(3)?);
        }
    }
    spmm(matrix, &values.div(counts.as_column(2)?.gather_by(&matrix.row_map()?, 0)?)?, x, None)
}

/// At each stored position `(i, j)` of `a`, the dot product of `left[i]` and `right[j]`. The values
/// of `a` don't count.
///
/// `[m, d]` and `[n, d]` give `[m, n]`, and with heads `[m, h, d]` and `[n, h, d]` give
/// `[m, n, h]`. This is the adjoint of [`mm`]. If `a` has batch dimensions, both operands have
/// them too, with the same size or 1.
#[track_caller]
pub fn sampled_dot(a: &Tensor, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    op("sparse::sampled_dot", "SparseSampledAddmmBackward0", &[left, right], || {
        a.device().expect_same(left.device())?;
        let pattern = matrix_parts(&a.detach())?.pattern;
        Parts { values: dots(&pattern, left, right)?, pattern }.build()
    })
}

fn dots(pattern: &Pattern, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    check_alike(left, right)?;
    let batch = pattern.rank() - 2;
    let features = left.shape().get(batch + 1..).unwrap_or_default();
    let side = |operand: &Tensor, dim: usize| -> Result<Dims> {
        let (expected, given) = (
            shape::join(&[&pattern.shape()[..batch], &[pattern.shape()[dim]], features]),
            operand.shape(),
        );
        let fits = !features.is_empty()
            && given.len() == expected.len()
            && given[batch..] == expected[batch..];
        ensure!(
            fits && shape::check_expands(given, &expected).is_ok(),
            Shape,
            "operands of shapes {:?} and {:?} don't fit the rows and columns of size {:?}",
            left.shape(),
            right.shape(),
            pattern.shape()
        );
        Ok((0..batch).filter(|&dim| given[dim] != 1).chain([dim]).collect())
    };
    let matrix = pattern.matrix(&side(left, batch)?, &side(right, batch + 1)?)?;
    let (head_shape, width) = (&features[..features.len() - 1], features[features.len() - 1]);
    let heads = head_shape.iter().product();
    let (left, right) = (
        left.view_as(&[matrix.height(), heads, width])?,
        right.view_as(&[matrix.width(), heads, width])?,
    );
    sddmm(&matrix, &left, &right)?.view_as(&shape::join(&[&[pattern.entries()], head_shape]))
}

/// `beta * a + alpha * (mat1 @ mat2)` at the stored entries of `a`.
///
/// For `[m, n]`, the dense operands are `[m, k]` and `[k, n]`; for `[m, n, h]` they are `[m, k, h]`
/// and `[k, n, h]`. Their leading batch dimensions broadcast to those of `a`.
#[track_caller]
pub fn sampled_addmm(
    a: &Tensor,
    mat1: &Tensor,
    mat2: &Tensor,
    beta: f64,
    alpha: f64,
) -> Result<Tensor> {
    op("sparse::sampled_addmm", "SparseSampledAddmmBackward0", &[a, mat1, mat2], || {
        let parts = matrix_parts(a)?;
        check_alike(a, mat1)?;
        let (rank, batch) = (a.dim(), parts.pattern.rank() - 2);
        // Moves the summed dimension last.
        let arrange = |operand: &Tensor, summed: usize| {
            let shape = operand.dense()?.shape().to_vec();
            let fits = (rank - batch..=rank).contains(&shape.len())
                && shape.ends_with(parts.dense_shape());
            ensure!(
                fits,
                Shape,
                "an operand of shape {shape:?} does not fit a sparse tensor of shape {:?}",
                a.shape()
            );
            let padded = operand.view_as(&shape::join(&[&vec![1; rank - shape.len()], &shape]))?;
            padded.permuted(&shape::join(&[&shape::others(rank, &[summed]), &[summed]]))
        };
        let (left, right) = (arrange(mat1, batch + 1)?, arrange(mat2, batch)?);
        check_alike(&left, &right)?;
        let products = dots(&parts.pattern, &left.widen()?, &right.widen()?)?.weighted(alpha)?;
        if beta == 0. && !a.requires_grad() {
            return parts.map(|_| products.to_dtype(a.dtype()))?.build();
        }
        parts
            .map(|values| values.widen()?.weighted(beta)?.add(products)?.to_dtype(a.dtype()))?
            .build()
    })
}
