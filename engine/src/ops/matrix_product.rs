//! The product of one sparse and one dense matrix, on either side, as a single node.

use rushlight_dense::Array;
use rushlight_sparse::{Major, Matrix, Pattern};

use super::Parts;
use super::sparse_matmul::sddmm;
use crate::autograd::{Record, op};
use crate::tensor::Sparse;
use crate::{Result, Tensor};

/// How the sparse matrix `a` meets the dense `x`.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// Whether the product is `x @ a` and not `a @ x`.
    is_on_right: bool,
    is_transposed: bool,
}

impl Form {
    pub(super) const LEFT: Self = Self { is_on_right: false, is_transposed: false };
    pub(super) const RIGHT: Self = Self { is_on_right: true, is_transposed: false };

    /// The form that takes the result's gradient to that of `x`.
    fn adjoint(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// Kernels have the sparse matrix on the left, so for them `x @ a` is `a.t() @ x.t()`.
    fn matrix(self, pattern: &Pattern) -> Result<Matrix> {
        let matrix = pattern.matrix(&[0], &[1])?;
        Ok(if self.is_on_right == self.is_transposed { matrix } else { matrix.t() })
    }

    fn major(self) -> Major {
        if self.is_on_right { Major::Column } else { Major::Row }
    }

    /// A dense matrix as kernels take it: `[rows, 1, width]`.
    fn operand(self, x: &Tensor) -> Result<Array> {
        let x = x.array()?;
        let x = if self.is_on_right { x.transpose(0, 1) } else { x };
        x.reshape(&[x.shape()[0], 1, x.shape()[1]])
    }

    /// [`operand`](Self::operand), with a gradient.
    fn recorded_operand(self, x: &Tensor) -> Result<Tensor> {
        if self.is_on_right { x.t()?.unsqueeze(1) } else { x.unsqueeze(1) }
    }

    /// Undoes [`operand`](Self::operand).
    fn result(self, y: &Array) -> Result<Array> {
        let y = y.reshape(&[y.shape()[0], y.shape()[2]])?;
        Ok(if self.is_on_right { y.transpose(0, 1) } else { y })
    }

    /// The product of checked matrices, plus a `bias` for each row. `a` has no dense dimension.
    pub(super) fn product(self, a: &Tensor, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let inputs = if self.is_on_right { [x, a] } else { [a, x] };
        op("matmul", "MmBackward0", &inputs, || {
            let (pattern, values) = column_of_values(a)?;
            let (matrix, added) = (self.matrix(&pattern)?, bias.map(Tensor::array).transpose()?);
            let result = matrix.spmm(&values, &self.operand(x)?, added.as_ref(), self.major())?;
            let of_sparse = |record: Record| {
                record.input(a, [x], move |grad, [x]| {
                    let dots =
                        sddmm(&matrix, &self.recorded_operand(grad)?, &self.recorded_operand(x)?)?;
                    Parts { values: dots.view_as(&[matrix.entries()])?, pattern: pattern.clone() }
                        .build()
                })
            };
            let of_dense = |record: Record| {
                record.input(x, [a], move |grad, [a]| self.adjoint().product(a, grad, None))
            };
            let record = Record::new(self.result(&result)?);
            let record = match self.is_on_right {
                true => of_sparse(of_dense(record)),
                false => of_dense(of_sparse(record)),
            };
            let record = record.both_at_once(move |grad, saved| self.both_gradients(grad, saved));
            match bias {
                Some(bias) => record.input(bias, [], |grad, []| Ok(grad.clone())).finish(),
                None => record.finish(),
            }
        })
    }

    /// The gradients of both factors in one pass, from what each saved: the other.
    fn both_gradients(self, grad: &Tensor, saved: [&[Tensor]; 2]) -> Result<[Tensor; 2]> {
        let [x, a] = if self.is_on_right { [saved[1], saved[0]] } else { saved };
        let (pattern, values) = column_of_values(&a[0])?;
        let (x, grad) = (self.operand(&x[0])?, self.operand(grad)?);
        let transposed = self.adjoint().matrix(&pattern)?;
        let [dots, sums] = transposed.sddmm_and_spmm(&x, &grad, &values, self.major())?;
        let of_a = Tensor::constant(Sparse::new(pattern, dots.reshape(&[transposed.entries()])?));
        let of_x = Tensor::constant(self.result(&sums)?);
        Ok(if self.is_on_right { [of_x, of_a] } else { [of_a, of_x] })
    }
}

/// The coalesced pattern of `a`, and its values as kernels take them: `[entries, 1]`.
fn column_of_values(a: &Tensor) -> Result<(Pattern, Array)> {
    let Sparse { pattern, values, .. } = a.expect_sparse()?.coalesced()?;
    Ok((pattern, values.array()?.reshape(&[values.shape()[0], 1])?))
}
