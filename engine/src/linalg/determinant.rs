//! Determinants and their logarithms.

use std::sync::Arc;

use rushlight_dense::{Array, Dims, ensure, shape};
use rushlight_solve::dense::Kernel;
use rushlight_solve::{Analysis, Supernodal};

use super::adjoint::flipped;
use super::checks::{check_square, is_finite};
use super::failure::attempt;
use super::host::{self, from_host, to_host};
use super::{inv, svd};
use crate::tensor::{Output, Record, call, op};
use crate::{DType, ErrorKind, Result, Tensor};

const LOG_NODE: &str = "LinalgSlogdetBackward0";

/// The determinant of each `[..., n, n]` matrix, as a dense `[...]`. See [`slogdet`].
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let a = Tensor::new([[1f32, 2.], [3., 4.]], Device::Cpu)?;
/// assert_eq!(linalg::det(&a)?.item::<f32>()?, -2.);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn det(a: &Tensor) -> Result<Tensor> {
    op("linalg::det", "LinalgDetBackward0", &[a], || {
        check_square(a)?;
        if a.is_sparse() {
            let (sign, log) = slogdet(&a.to_dtype(DType::F64)?)?;
            return sign.mul(log.exp()?)?.to_dtype(a.dtype());
        }
        if a.dtype() != DType::F64 && a.requires_grad() {
            // The gradient is a multiple of the determinant, and may fit a dtype where that does not.
            return det(&a.to_dtype(DType::F64)?)?.to_dtype(a.dtype());
        }
        Record::new(from_host(&host::run(Kernel::Determinant, &[&to_host(a)?])?[0], a)?)
            .input(a, [a, &Output], |grad, [a, det]| cofactors(a, det)?.mul(spread(grad)?))
            .finish()
    })
}

/// The sign of each `[..., n, n]` matrix's determinant, and the logarithm of its magnitude.
///
/// A dense matrix with a determinant of zero gives 0 and minus infinity. A sparse one that is
/// singular to working precision is an error. The gradient of a sparse matrix is its transposed
/// inverse at its entries; no other part of the inverse outside the factors' pattern is computed.
#[track_caller]
pub fn slogdet(a: &Tensor) -> Result<(Tensor, Tensor)> {
    call("linalg::slogdet", || {
        check_square(a)?;
        let mut sign = None;
        let log = op("linalg::slogdet", LOG_NODE, &[a], || {
            let (signs, record) = if a.is_sparse() { sparse_log(a)? } else { dense_log(a)? };
            sign = Some(Tensor::constant(from_host(&signs, a)?));
            record.finish()
        })?;
        Ok((sign.expect("the op has run"), log))
    })
}

/// The logarithm of each `[..., n, n]` matrix's determinant. One that is not positive is an error;
/// [`slogdet`] takes it.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[2f64, 0.], [3., 0.5]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let a = a.requires_grad_(true)?;
/// let logdet = linalg::logdet(&a)?;
/// assert!(logdet.item::<f64>()?.abs() < 1e-15);
/// logdet.backward()?;
/// assert_eq!(a.grad().unwrap().values()?.to_vec::<f32>()?[0], 0.5);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn logdet(a: &Tensor) -> Result<Tensor> {
    op("linalg::logdet", "WhereBackward0", &[a], || {
        let (sign, log) = slogdet(a)?;
        ensure!(
            sign.gt(0.)?.all_all()?.item()?,
            Numerical,
            "the determinant is negative or zero, and has no logarithm; use `linalg::slogdet`"
        );
        Ok(log)
    })
}

/// A number for each matrix, in a shape that broadcasts to the matrices.
fn spread(numbers: &Tensor) -> Result<Tensor> {
    numbers.view_as(&shape::join(&[numbers.shape(), &[1, 1]]))
}

/// The gradient of the determinant.
fn cofactors(a: &Tensor, det: &Tensor) -> Result<Tensor> {
    match inv(a) {
        Ok(inverse) => return flipped(&inverse)?.mul(spread(det)?),
        Err(error) if error.kind() != ErrorKind::Numerical => return Err(error),
        Err(_) => {}
    }
    // Without an inverse, each singular value is replaced by the product of the others.
    let (u, values, vh) = svd(a)?;
    let own = Tensor::eye(a.size(-1)?, DType::Bool, a.device())?;
    let others = own.where_cond(1., values.unsqueeze(-2)?)?.prod(-1)?;
    let sign = slogdet(&u.detach().matmul(&vh.detach())?)?.0;
    u.mul(others.unsqueeze(-2)?)?.matmul(&vh)?.mul(spread(&sign)?)
}

fn dense_log(a: &Tensor) -> Result<(Array, Record)> {
    let outputs = host::run(Kernel::Determinant, &[&to_host(a)?])?;
    let record = Record::new(from_host(&outputs[2], a)?)
        .input(a, [a], |grad, [a]| flipped(&inv(a)?)?.mul(spread(grad)?));
    Ok((outputs[1].clone(), record))
}

fn sparse_log(a: &Tensor) -> Result<(Array, Record)> {
    let ((pattern, values), (batch, size)) = (host::entries(a)?, a.shape().split_at(a.dim() - 2));
    if a.shape().contains(&0) {
        let record = Record::new(Array::zeros(batch, a.dtype(), a.device())?);
        return Ok((Array::from_fn(batch, |_| 1.)?, record.input(a, [a], |_, [a]| a.mul(0.))));
    }
    host::check_enough_entries(&pattern)?;
    let factored = Factored::new(host::analysis(&pattern)?, &values)?;
    let results = attempt(|| factored.factors.determinants(size[0]))?;
    let [signs, logs] = [0, 1].map(|which| Array::from_fn(batch, |at| results[at][which]));
    let record = Record::new(from_host(&logs?, a)?).input(a, [a], move |grad, [a]| {
        let batch: Dims = (0..a.dim() - 2).collect();
        let weights = grad.flatten_all()?.gather_by(&pattern.positions_in(&batch)?, 0)?;
        let inverse = |values: &Tensor| factored.inverse(&values.to_dtype(DType::F64)?);
        a.parts()?.map(|values| inverse(values)?.mul(weights))?.build()
    });
    Ok((signs?, record))
}

/// A sparse matrix that is known by the list of its values.
#[derive(Clone)]
struct Factored {
    analysis: Analysis,
    factors: Arc<Supernodal>,
}

impl Factored {
    fn new(analysis: Analysis, values: &Array) -> Result<Self> {
        let matrix = host::matrix(&analysis, values)?;
        Ok(Self { factors: Arc::new(attempt(|| analysis.supernodal(&matrix))?), analysis })
    }

    /// The transposed inverse at the entries, as a function of their `values` in `F64`.
    fn inverse(&self, values: &Tensor) -> Result<Tensor> {
        op("linalg::slogdet", "LinalgInvExBackward0", &[values], || {
            let structure = self.analysis.structure().clone();
            let entries = attempt(|| self.factors.inverse_transpose_on(&structure))?;
            let rule = move |grad: &Tensor, [values]: &[Tensor; 1]| {
                // This is `-a⁻ᵀ gradᵀ a⁻ᵀ`, a corner of the same function of `[[a, grad], [0, a]]`.
                // It is linear in `grad`, which is made too small to be taken for a pivot.
                ensure!(is_finite(grad)?, Numerical, "the gradient holds a NaN or an infinity");
                let largest = |x: &Tensor| x.detach().abs()?.amax_all()?.item::<f64>();
                let unit = 1e-40 * largest(values)? / largest(grad)?;
                let (unit, len) = (if unit.is_normal() { unit } else { 1e-40 }, values.numel()?);
                let blocks = [values, &grad.mul(unit)?, &values.zeros_like()?, values];
                let doubled = Tensor::cat(&blocks, 0)?;
                let analysis = Analysis::new(attempt(|| structure.doubled())?);
                let inverse = Self::new(analysis, &to_host(&doubled)?)?.inverse(&doubled)?;
                inverse.narrow(0, 2 * len, len)?.div(unit)
            };
            Record::new(from_host(&Array::from_slice(&entries)?, values)?)
                .input(values, [values], rule)
                .finish()
        })
    }
}
