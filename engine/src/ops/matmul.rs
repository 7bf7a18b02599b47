//! Matrix products.

use rushlight_dense::{ensure, shape};
use rushlight_sparse::circuit::Step;

use super::spgemm::sparse_times_sparse;
use super::spmm::{matrix_product, spmm};
use super::times_dense;
use crate::tensor::{Derivative, Partial, Record, is_tracing, op};
use crate::{Result, Tensor};

impl Tensor {
    /// The matrix product, by NumPy's rules: the last two dimensions are the matrix, the others a
    /// batch that broadcasts, and a vector counts as a row on the left and a column on the right.
    ///
    /// Both have one dtype and any layouts. The result is dense if either is; else it has the
    /// layout of the first, and an entry wherever two stored entries meet.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[0f32, 2.], [3., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.matmul(&Tensor::new([1f32, 10.], Device::Cpu)?)?.to_vec::<f32>()?, [20., 3.]);
    /// assert_eq!(a.matmul(&a)?.values()?.to_vec::<f32>()?, [6., 6.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let node = match (self.dim(), other.dim()) {
            (1, 1) => "DotBackward0",
            (1, 2) => "SqueezeBackward4",
            (2, 1) => "MvBackward0",
            (2, 2) => "MmBackward0",
            (2, _) if self.requires_grad() => "CloneBackward0",
            _ => "UnsafeViewBackward0",
        };
        op("matmul", node, &[self, other], || {
            check_factors(self, other)?;
            let a = if self.dim() == 1 { self.unsqueeze(0)? } else { self.clone() };
            let b = if other.dim() == 1 { other.unsqueeze(1)? } else { other.clone() };
            let product = product(&a, &b, None)?;
            let added = [(self, product.dim() - 2), (other, product.dim() - 1)];
            let added: Vec<_> =
                added.iter().filter(|(factor, _)| factor.dim() == 1).map(|&(_, dim)| dim).collect();
            if added.is_empty() { Ok(product) } else { product.without_dims(&added) }
        })
    }

    /// `self + mat1 @ mat2`, where `self` broadcasts to the product.
    #[track_caller]
    pub fn addmm(&self, mat1: &Self, mat2: &Self) -> Result<Self> {
        self.addmm_with(mat1, mat2, 1., 1.)
    }

    /// `beta * self + alpha * (mat1 @ mat2)`. With `beta` 0, not even a NaN in `self` counts.
    #[track_caller]
    pub fn addmm_with(&self, mat1: &Self, mat2: &Self, beta: f64, alpha: f64) -> Result<Self> {
        op("addmm", "AddmmBackward0", &[self, mat1, mat2], || {
            let ([rows, _], [_, columns]) = (mat1.matrix_shape()?, mat2.matrix_shape()?);
            let batch = check_factors(mat1, mat2)?;
            check_alike(self, mat1)?;
            shape::check_expands(self.shape(), &shape::join(&[&batch, &[rows, columns]]))?;
            if alpha == 1. && !self.is_sparse() && self.shape() == [columns] {
                return product(mat1, mat2, Some(&self.weighted(beta)?));
            }
            let product = product(&mat1.widen()?, &mat2.widen()?, None)?.weighted(alpha)?;
            self.widen()?.weighted(beta)?.add(product)?.to_dtype(self.dtype())
        })
    }

    /// The tensor times `weight`, in its own dtype. A weight of 0 gives zeros whatever it holds.
    pub(crate) fn weighted(&self, weight: f64) -> Result<Self> {
        match weight {
            1. => Ok(self.clone()),
            0. if self.is_sparse() => self.parts()?.map(|values| values.weighted(0.))?.build(),
            0. => Self::full((), false, crate::DType::Bool, self.device())?.where_cond(self, false),
            _ if self.dtype().is_float() => self.mul(weight),
            _ => {
                ensure!(
                    weight.fract() == 0.,
                    DType,
                    "{} can't be scaled by {weight}",
                    self.dtype()
                );
                self.mul(weight as i64)?.to_dtype(self.dtype())
            }
        }
    }
}

/// Fails unless both have one dtype and device.
pub(crate) fn check_alike(a: &Tensor, b: &Tensor) -> Result<()> {
    let dtypes = [a.dtype(), b.dtype()];
    ensure!(
        dtypes[0] == dtypes[1],
        DType,
        "the operands are {} and {}; convert one with `to_dtype`",
        dtypes[0],
        dtypes[1]
    );
    a.device().expect_same(b.device())
}

/// The batch shape of the product of `a` and `b`, if they can be multiplied.
fn check_factors(a: &Tensor, b: &Tensor) -> Result<shape::Dims> {
    check_alike(a, b)?;
    let (left, right) = (a.shape(), b.shape());
    let batches = [left, right].map(|shape| &shape[..shape.len().saturating_sub(2)]);
    let batch = shape::broadcast(batches[0], batches[1]).ok();
    match batch.filter(|_| !left.is_empty() && left.last() == right.get(batches[1].len())) {
        Some(batch) => Ok(batch),
        None => rushlight_dense::bail!(Shape, "shapes {left:?} and {right:?} can't be multiplied"),
    }
}

/// The product of checked matrices or batches of them, plus a dense vector for each row.
fn product(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    // A trace takes the general way, whose steps know their derivatives.
    let is_matrix = |sparse: &Tensor| sparse.dim() == 2 && sparse.dense_dim() == 0 && !is_tracing();
    let batched = |a: &Tensor, transposed: bool, x: &Tensor, bias: Option<&Tensor>| {
        let kernel = |matrix: &_, values: &_, x: &_| spmm(matrix, values, x, bias);
        times_dense(&a.parts()?.with_dense_dim(0)?, transposed, x, &kernel)
    };
    let product = match (a.is_sparse(), b.is_sparse()) {
        (false, false) => return dense_product(a, b, bias),
        (true, false) if is_matrix(a) && b.dim() == 2 => return matrix_product(a, false, b, bias),
        (false, true) if is_matrix(b) => {
            return in_rows(a, |rows| matrix_product(b, true, rows, bias));
        }
        (true, false) if b.dim() == 2 => return batched(a, false, b, bias),
        (true, false) => batched(a, false, b, None)?,
        (false, true) => batched(b, true, &a.transpose(-1, -2)?, None)?.transpose(-1, -2)?,
        (true, true) => sparse_times_sparse(a, b)?,
    };
    bias.map_or(Ok(product.clone()), |bias| product.add(bias))
}

/// `times` of all rows of the dense batch `a`. One tall product is faster than a batch, and its
/// gradient needs no sum over the batch.
fn in_rows(a: &Tensor, times: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (leading, inner) = a.shape().split_at(a.dim() - 1);
    let product = times(&a.view_as(&[leading.iter().product(), inner[0]])?)?;
    product.view_as(&shape::join(&[leading, &product.shape()[1..]]))
}

fn dense_product(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (left, right) = (a.shape().split_at(a.dim() - 2), b.shape().split_at(b.dim() - 2));
    if right.0.is_empty() && !left.0.is_empty() {
        return in_rows(a, |rows| dense_product(rows, b, bias));
    }
    let batch = shape::broadcast(left.0, right.0)?;
    let arrays = [
        a.array()?.expand(&shape::join(&[&batch, left.1]))?,
        b.array()?.expand(&shape::join(&[&batch, right.1]))?,
    ];
    let result = arrays[0].matmul(&arrays[1], bias.map(Tensor::array).transpose()?.as_ref())?;

    // The gradient of a transposed operand is computed transposed, so that a weight gets its own
    // in row-major order.
    let [a_flipped, b_flipped] = arrays.map(|array| array.strides()[array.rank() - 1] > 1);
    let times = |a: &Tensor, b: &Tensor, flipped: bool| match flipped {
        true => b.transpose(-1, -2)?.matmul(&a.transpose(-1, -2)?)?.transpose(-1, -2),
        false => a.matmul(b),
    };
    let mut record = Record::new(result);
    if bias.is_some() {
        record = record.input(bias, [], |grad, []| Ok(grad.clone()));
    }
    record
        .input(a, [b], move |grad, [b]| times(grad, &b.transpose(-1, -2)?, a_flipped))
        .input(b, [a], move |grad, [a]| times(&a.transpose(-1, -2)?, grad, b_flipped))
        .finish_as(|| derivative(a, b, bias, &shape::join(&[&batch, &[left.1[0], right.1[1]]])))
}

/// That of a dense product of this `shape`.
fn derivative(a: &Tensor, b: &Tensor, bias: Option<&Tensor>, shape: &[usize]) -> Derivative {
    // An element reaches its whole row or column of the product.
    let steps = |x: &Tensor, inner: usize| {
        let lines = shape::resized(x.shape(), x.dim() - inner, 1);
        let steps = [Step::sum_to(x.shape(), &lines), Step::expand(&lines, shape)];
        move || Ok(steps.to_vec())
    };
    let (left, right) = (a.snapshot(), b.snapshot());
    let factors = [
        Partial::linear(move |tangent| tangent.matmul(&right), steps(a, 1)),
        Partial::linear(move |tangent| left.matmul(tangent), steps(b, 2)),
    ];
    let bias = bias.map(|bias| Partial::added(bias, shape));
    Derivative::Partials(bias.into_iter().chain(factors).collect())
}
