//! Sparse times dense, and the sampled product. The gradients of each are made of both, so they have
//! every order.

use rushlight_dense::{Array, shape};
use rushlight_sparse::circuit::Step;
use rushlight_sparse::{Major, Matrix, Pattern};

use super::Parts;
use crate::tensor::{Derivative, Partial, Record, Sparse, op};
use crate::{Result, Tensor};

/// `[entries, heads]` on `matrix` times `[columns, heads, width]`, plus `[heads * width]`.
pub(crate) fn spmm(
    matrix: &Matrix,
    values: &Tensor,
    x: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    Spmm { matrix: matrix.clone(), is_on_right: false }.apply(values, x, bias)
}

/// `a @ x`, or `x @ a` if `a` `is_on_right`, plus a `bias` for each row, as a single node. Both are
/// checked matrices, and the sparse `a` has no dense dimension.
pub(super) fn matrix_product(
    a: &Tensor,
    is_on_right: bool,
    x: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let matrix = a.expect_sparse()?.pattern.coalesce()?.pattern.matrix(&[0], &[1])?;
    Spmm { matrix: if is_on_right { matrix.t() } else { matrix }, is_on_right }.apply(a, x, bias)
}

/// The product with a `matrix`. Its operands are those of [`spmm`] or of [`matrix_product`].
#[derive(Clone)]
struct Spmm {
    matrix: Matrix,
    /// Kernels have the sparse matrix on the left, so for them `x @ a` is `a.t() @ x.t()`.
    is_on_right: bool,
}

impl Spmm {
    fn apply(&self, a: &Tensor, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        op("matmul", "MmBackward0", &self.in_order([a, x]), || {
            let ((pattern, values), added) = (entries(a)?, bias.map(Tensor::array).transpose()?);
            let y = self.matrix.spmm(&values, &self.operand(x)?, added.as_ref(), self.major())?;
            let (own, adjoint, both) = (self.clone(), self.adjoint(), self.adjoint());
            let of_a = |record: Record| {
                record.input(a, [x], move |grad, [x]| {
                    let dots = sddmm(&own.matrix, &own.recorded(grad)?, &own.recorded(x)?)?;
                    laid_out_on(pattern.clone(), dots)
                })
            };
            let of_x = |record: Record| {
                record.input(x, [a], move |grad, [a]| adjoint.apply(a, grad, None))
            };
            let record = Record::new(self.result(y, x)?)
                .both_at_once(move |grad, saved| both.gradients(grad, saved));
            let mut record = if self.is_on_right { of_a(of_x(record)) } else { of_x(of_a(record)) };
            if let Some(bias) = bias {
                let shape = shape::copy(bias.shape());
                record = record.input(bias, [], move |grad, []| grad.sum(0)?.view_as(&shape));
            }
            if a.is_sparse() {
                return record.finish();
            }
            record.finish_as(|| {
                let Self { matrix, .. } = self;
                let shape = [matrix.height(), x.shape()[1] * x.shape()[2]];
                let bias = bias.map(|bias| Partial::added(bias, &shape));
                let factors = [by_values(matrix, x), by_rows(matrix, a, x.shape())];
                Derivative::Partials(factors.into_iter().chain(bias).collect())
            })
        })
    }

    /// The product that takes the result's gradient to that of the dense operand.
    fn adjoint(&self) -> Self {
        Self { matrix: self.matrix.t(), is_on_right: self.is_on_right }
    }

    /// As an [`adjoint`](Self::adjoint), the gradients of both factors in one pass, from what each
    /// saved: the other.
    fn gradients(&self, grad: &Tensor, saved: [&[Tensor]; 2]) -> Result<[Tensor; 2]> {
        let [x, a] = self.in_order(saved).map(|saved| &saved[0]);
        let ((pattern, values), grad) = (entries(a)?, self.operand(grad)?);
        let [dots, sums] =
            self.matrix.sddmm_and_spmm(&self.operand(x)?, &grad, &values, self.major())?;
        let of_a = match pattern {
            Some(pattern) => Tensor::constant(Sparse::new(pattern, dots.reshape(&[dots.numel()])?)),
            None => Tensor::constant(dots),
        };
        Ok(self.in_order([of_a, Tensor::constant(self.result(sums, x)?)]))
    }

    /// Swaps between the order of the factors, and that with the sparse one first.
    fn in_order<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.is_on_right { [second, first] } else { [first, second] }
    }

    fn major(&self) -> Major {
        if self.is_on_right { Major::Column } else { Major::Row }
    }

    /// A dense operand as kernels take it: `[rows, heads, width]`.
    fn operand(&self, x: &Tensor) -> Result<Array> {
        let x = if self.is_on_right { x.array()?.transpose(0, 1) } else { x.array()? };
        if let [rows, width] = *x.shape() { x.reshape(&[rows, 1, width]) } else { Ok(x) }
    }

    /// [`operand`](Self::operand), with a gradient.
    fn recorded(&self, x: &Tensor) -> Result<Tensor> {
        let x = if self.is_on_right { x.t()? } else { x.clone() };
        if x.dim() == 2 { x.unsqueeze(1) } else { Ok(x) }
    }

    /// A kernel's result `y` in the form of the dense operand `x`.
    fn result(&self, y: Array, x: &Tensor) -> Result<Array> {
        let y = if x.dim() == 2 { y.reshape(&[y.shape()[0], y.shape()[2]])? } else { y };
        Ok(if self.is_on_right { y.transpose(0, 1) } else { y })
    }
}

/// The coalesced pattern of `a` if it is sparse, and its values as `[entries, heads]`.
fn entries(a: &Tensor) -> Result<(Option<Pattern>, Array)> {
    let Some(sparse) = a.as_sparse() else { return Ok((None, a.array()?)) };
    let Sparse { pattern, values, .. } = sparse.coalesced()?;
    Ok((Some(pattern), values.array()?.reshape(&[values.shape()[0], 1])?))
}

/// Undoes [`entries`], with a gradient.
fn laid_out_on(pattern: Option<Pattern>, values: Tensor) -> Result<Tensor> {
    let Some(pattern) = pattern else { return Ok(values) };
    Parts { values: values.view_as(&[pattern.entries()])?, pattern }.build()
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
