//! Products with a sparse operand.
//!
//! The three primitives are closed under differentiation: the gradients of each are made of the
//! others, so they have every order.

use rushlight_dense::{Dims, shape};
use rushlight_sparse::circuit::Step;
use rushlight_sparse::{Factor, Major, Matrix, Product};

use super::Parts;
use crate::autograd::{Derivative, Partial, Record, op};
use crate::{Result, Tensor};

/// `[entries, heads]` on `matrix` times `[columns, heads, width]`, plus `[heads * width]`.
pub(crate) fn spmm(
    matrix: &Matrix,
    values: &Tensor,
    x: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    op("matmul", "MmBackward0", &[values, x], || {
        let result = matrix.spmm(
            &values.array()?,
            &x.array()?,
            bias.map(Tensor::array).transpose()?.as_ref(),
            Major::Row,
        )?;
        let (forward, transposed) = (matrix.clone(), matrix.t());
        let both = {
            let transposed = transposed.clone();
            move |grad: &Tensor, [x, values]: [&[Tensor]; 2]| {
                let (x, values) = (x[0].array()?, values[0].array()?);
                let gradients =
                    transposed.sddmm_and_spmm(&x, &grad.array()?, &values, Major::Row)?;
                Ok(gradients.map(Tensor::constant))
            }
        };
        let record = Record::new(result)
            .both_at_once(both)
            .input(values, [x], move |grad, [x]| sddmm(&forward, grad, x))
            .input(x, [values], move |grad, [values]| spmm(&transposed, values, grad, None));
        let derivative = || {
            let shape = [matrix.height(), x.shape()[1] * x.shape()[2]];
            let bias = bias.map(|bias| Partial::added(bias, &shape));
            let factors = [by_values(matrix, x), by_rows(matrix, values, x.shape())];
            Derivative::Partials(factors.into_iter().chain(bias).collect())
        };
        let Some(bias) = bias else { return record.finish_as(derivative) };
        let shape = Dims::from_slice(bias.shape());
        record.input(bias, [], move |grad, []| grad.sum(0)?.view_as(&shape)).finish_as(derivative)
    })
}

/// A part of a product's derivative that has a term for each entry of `matrix` and each element of
/// a row of `x`. The `sides` pick for each term the operand's element and the result's.
fn by_terms(
    matrix: &Matrix,
    x: &[usize],
    sides: [Side; 2],
    rule: impl Fn(&Matrix, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    factors: impl Fn(&Matrix) -> Result<Tensor> + Send + Sync + 'static,
) -> Partial {
    let (terms, [first, second, third]) =
        (shape::resized(x, 0, matrix.entries()), [(); 3].map(|()| matrix.clone()));
    let steps = move || {
        let [operand, result] = sides.map(|side| match side {
            Side::Entries => Ok(Step::expand(&shape::resized(&terms, 2, 1), &terms)),
            Side::Rows => second.row_map().map(|rows| Step::select(&terms, 0, &rows)),
            Side::Columns => second.t().row_map().map(|columns| Step::select(&terms, 0, &columns)),
        });
        Ok(vec![operand?, Step::Scale(terms.clone()), result?.t()])
    };
    Partial::weighted(move |tangent| rule(&first, tangent), steps, move || factors(&third))
}

/// What a tensor in a sparse product has a row for.
#[derive(Clone, Copy)]
enum Side {
    Entries,
    Rows,
    Columns,
}

/// How [`spmm`] follows its values.
fn by_values(matrix: &Matrix, x: &Tensor) -> Partial {
    let [whole, picked] = [x.snapshot(), x.snapshot()];
    let rule = move |matrix: &Matrix, tangent: &Tensor| spmm(matrix, tangent, &whole, None);
    let factors = move |matrix: &Matrix| picked.gather_by(&matrix.t().row_map()?, 0);
    by_terms(matrix, x.shape(), [Side::Entries, Side::Rows], rule, factors)
}

/// How [`spmm`] follows its dense operand of this `shape`.
fn by_rows(matrix: &Matrix, values: &Tensor, shape: &[usize]) -> Partial {
    let [whole, spread] = [values.snapshot(), values.snapshot()];
    let rule = move |matrix: &Matrix, tangent: &Tensor| spmm(matrix, &whole, tangent, None);
    by_terms(matrix, shape, [Side::Columns, Side::Rows], rule, move |_| spread.unsqueeze(2))
}

/// How [`sddmm`] follows its first operand, if `other` is the second.
fn by_first(matrix: &Matrix, other: &Tensor) -> Partial {
    let [whole, picked] = [other.snapshot(), other.snapshot()];
    let rule = move |matrix: &Matrix, tangent: &Tensor| sddmm(matrix, tangent, &whole);
    let factors = move |matrix: &Matrix| picked.gather_by(&matrix.t().row_map()?, 0);
    by_terms(matrix, other.shape(), [Side::Rows, Side::Entries], rule, factors)
}

/// For each entry and head, the dot product of its row of `a` and its column's row of `b`.
pub(crate) fn sddmm(matrix: &Matrix, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    op("sampled_addmm", "SparseSampledAddmmBackward0", &[a, b], || {
        let (forward, transposed) = (matrix.clone(), matrix.t());
        Record::new(matrix.sddmm(&a.array()?, &b.array()?)?)
            .input(a, [b], move |grad, [b]| spmm(&forward, grad, b, None))
            .input(b, [a], move |grad, [a]| spmm(&transposed, grad, a, None))
            .finish_as(|| Derivative::Partials(vec![by_first(matrix, b), by_first(&matrix.t(), a)]))
    })
}

/// The values of the `wanted` factor from those of the other two, in the order of [`Factor`].
fn contract(product: &Product, wanted: Factor, [first, second]: [&Tensor; 2]) -> Result<Tensor> {
    use Factor::{Left, Right};
    op("matmul", "MmBackward0", &[first, second], || {
        let result = product.contract(wanted, [&first.array()?, &second.array()?])?;
        let given = match wanted {
            Left => [Right, Factor::Result],
            Right => [Left, Factor::Result],
            Factor::Result => [Left, Right],
        };
        // The gradient takes the place of `wanted` beside the factor that is held fixed.
        let rule = |varied: Factor, fixed: Factor| {
            let product = product.clone();
            move |grad: &Tensor, [other]: &[Tensor; 1]| {
                let operands =
                    if (wanted as u8) < (fixed as u8) { [grad, other] } else { [other, grad] };
                contract(&product, varied, operands)
            }
        };
        let partial = |varied: usize| {
            let [mine, listing, scaling] = [(); 3].map(|()| product.clone());
            let [other, picked] = [(); 2].map(|()| [second, first][varied].snapshot());
            let rule = move |tangent: &Tensor| {
                contract(
                    &mine,
                    wanted,
                    if varied == 0 { [tangent, &other] } else { [&other, tangent] },
                )
            };
            let steps = move || {
                let [operand, result] = [given[varied], wanted].map(|factor| listing.terms(factor));
                let (operand, result) = (operand?, result?);
                let terms = shape::copy(&[operand.targets()]);
                let [gather, sum] = [operand, result].map(|map| Step::select(&terms, 0, &map));
                Ok(vec![gather, Step::Scale(terms), sum.t()])
            };
            Partial::weighted(rule, steps, move || {
                picked.gather_by(&scaling.terms(given[1 - varied])?, 0)
            })
        };
        Record::new(result)
            .input(first, [second], rule(given[0], given[1]))
            .input(second, [first], rule(given[1], given[0]))
            .finish_as(|| Derivative::Partials(vec![partial(0), partial(1)]))
    })
}

/// The product of two checked sparse matrices or batches of them.
pub(super) fn sparse_times_sparse(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let batch = shape::broadcast(&a.shape()[..a.dim() - 2], &b.shape()[..b.dim() - 2])?;
    let [a, b] = [a, b].map(|x| {
        x.parts()?.with_dense_dim(0)?.broadcast_pattern(&shape::join(&[&batch, &x.matrix_shape()?]))
    });
    let (a, b) = (a?, b?);
    let product = a.pattern.product(&b.pattern)?;
    let values = contract(&product, Factor::Result, [&a.values, &b.values])?;
    Parts { values: values.transfer(&product.plan.transfer)?, pattern: product.plan.pattern }
        .build()
}

/// Runs a `kernel` with the shapes of [`spmm`] on `[..., m, k, heads...]`, or its transpose, and
/// the dense `[..., k, heads..., width]`, whose batch dimensions broadcast.
///
/// Nothing is repeated for that. A batch dimension of both makes the matrix block-diagonal, one of
/// the sparse operand alone makes it taller, and one of the dense operand alone makes that wider.
pub(crate) fn times_dense(
    a: &Parts,
    transposed: bool,
    x: &Tensor,
    kernel: impl FnOnce(&Matrix, &Tensor, &Tensor) -> Result<Tensor>,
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
