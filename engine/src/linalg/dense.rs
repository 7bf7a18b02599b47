//! The inverse, and the Cholesky and QR factors, of dense matrices.

use rushlight_dense::{Array, ensure};
use rushlight_solve::dense::Kernel;

use super::adjoint::flipped;
use super::checks::{check_matrices, check_square, diagonal, is_finite};
use super::host::{self, from_host, to_host};
use super::{TriangularOptions, solve_triangular, solve_triangular_with};
use crate::tensor::{Output, Record, call, op, record_joint};
use crate::{Result, Tensor};

/// The outputs of `kernel` for `a`, with its dtype and on its device. A sparse `a` is sent to
/// `counterpart`.
pub(super) fn factors(kernel: Kernel, a: &Tensor, counterpart: &str) -> Result<Vec<Array>> {
    ensure!(
        !a.is_sparse(),
        Layout,
        "the result of a sparse matrix would be dense; use `to_dense`, or `linalg::{counterpart}`"
    );
    host::run(kernel, &[&to_host(a)?])?.iter().map(|output| from_host(output, a)).collect()
}

/// The inverse of each dense `[..., n, n]` matrix. A singular one is an error.
///
/// [`solve`](super::solve) is faster and more accurate than a product with the inverse.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let a = Tensor::new([[0f32, 2.], [4., 0.]], Device::Cpu)?;
/// assert_eq!(linalg::inv(&a)?.to_vec::<f32>()?, [0., 0.25, 0.5, 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn inv(a: &Tensor) -> Result<Tensor> {
    op("linalg::inv", "LinalgInvExBackward0", &[a], || {
        check_square(a)?;
        let inverse = factors(Kernel::Inverse, a, "lu_factor")?.remove(0);
        let fits = is_finite(&Tensor::constant(inverse.clone()))?;
        ensure!(fits, Numerical, "the inverse overflows {}; scale the matrix", a.dtype());
        Record::new(inverse)
            .input(a, [&Output], |grad, [inverse]| {
                let transposed = flipped(inverse)?;
                transposed.matmul(grad)?.matmul(&transposed)?.neg()
            })
            .finish()
    })
}

/// The lower triangular `l` with `l @ l.t() = a`, for each dense, symmetric and positive definite
/// `[..., n, n]` matrix. Its gradient is symmetric.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let a = Tensor::new([[4f32, 2.], [2., 10.]], Device::Cpu)?;
/// assert_eq!(linalg::cholesky(&a)?.to_vec::<f32>()?, [2., 0., 1., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn cholesky(a: &Tensor) -> Result<Tensor> {
    op("linalg::cholesky", "LinalgCholeskyExBackward0", &[a], || {
        check_square(a)?;
        let kernel = Kernel::Cholesky { allow_singular: true };
        Record::new(factors(kernel, a, "cholesky_factor")?.remove(0))
            .input(a, [&Output], |grad, [l]| {
                let transpose = TriangularOptions::new().transpose(true);
                let solve = |x: &Tensor| solve_triangular_with(l, x, false, transpose);
                solve(&flipped(&solve(&mirror_lower(&flipped(l)?.matmul(grad)?)?.mul(0.5)?)?)?)
            })
            .finish()
    })
}

/// `(q, r)` with `q @ r = a` for each dense `[..., m, n]` matrix. With `k` the lesser of `m` and `n`,
/// `q` is `[..., m, k]` with orthonormal columns, and `r` is `[..., k, n]` and upper triangular.
///
/// The diagonal of `r` may have either sign. The gradient needs the first `k` columns of `a` to be
/// independent, and is an error otherwise.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let (q, r) = linalg::qr(&Tensor::new([[3f32], [4.]], Device::Cpu)?)?;
/// assert_eq!((q.to_vec::<f32>()?, r.item::<f32>()?), (vec![-0.6, -0.8], -5.));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn qr(a: &Tensor) -> Result<(Tensor, Tensor)> {
    call("linalg::qr", || {
        let [rows, columns] = check_matrices(a)?;
        let outputs = factors(Kernel::Qr, a, "lstsq")?.into_iter().map(Into::into).collect();
        let outputs = record_joint("LinalgQrBackward0", &[a], outputs, (&[], true), move |joint| {
            let (q, r) = (&joint.saved[0], &joint.saved[1]);
            let (of_q, of_r) = (&joint.gradients[0], &joint.gradients[1]);
            if rows >= columns {
                return Ok(vec![Some(tall_qr_gradient(q, r, of_q, of_r)?)]);
            }
            // The first columns make the factors, and the others are only turned by `q`.
            let sizes = [rows, columns - rows];
            let (r, of_r) = (r.split_with_sizes(&sizes, -1)?, of_r.split_with_sizes(&sizes, -1)?);
            let of_q = of_q.add(q.matmul(&r[1].matmul(&flipped(&of_r[1])?)?)?)?;
            let first = tall_qr_gradient(q, &r[0], &of_q, &of_r[0])?;
            Ok(vec![Some(Tensor::cat(&[first, q.matmul(&of_r[1])?], -1)?)])
        });
        Ok((outputs[0].clone(), outputs[1].clone()))
    })
}

fn tall_qr_gradient(q: &Tensor, r: &Tensor, of_q: &Tensor, of_r: &Tensor) -> Result<Tensor> {
    let noise = r.detach().norm(2., -2)?.mul(f64::EPSILON * q.size(-2)?.max(16) as f64)?;
    ensure!(
        diagonal(&r.detach())?.abs()?.gt(noise)?.all_all()?.item()?,
        Numerical,
        "the columns of the matrix are dependent, so its factors have no gradient"
    );
    let middle = r.matmul(&flipped(of_r)?)?.sub(flipped(of_q)?.matmul(q)?)?;
    let scaled = of_q.add(q.matmul(&mirror_lower(&middle)?)?)?;
    flipped(&solve_triangular(r, &flipped(&scaled)?, true)?)
}

/// The symmetric matrix with the lower triangle of `a`.
fn mirror_lower(a: &Tensor) -> Result<Tensor> {
    a.tril(0)?.add(flipped(&a.tril(-1)?)?)
}
