//! Linear least squares, by QR.
//!
//! The gradients of a fit need solves with the Gram matrix `aᵀ a`, and so do theirs. The factor `R`
//! gives those, so that matrix is never formed.

use std::sync::Arc;

use rushlight_dense::{ensure, shape};
use rushlight_solve::{Failure, Qr, QrAnalysis};

use super::adjoint::{Sides, annotated, checked, flipped, outer_on};
use super::checks::{check_matrices, diagonal};
use super::failure::{attempt, explain};
use super::host::{self, WithBytes};
use super::{TriangularOptions, qr, solve_triangular, solve_triangular_with};
use crate::options::options;
use crate::tensor::{op, record_joint};
use crate::{DType, Result, Tensor};

const NODE: &str = "LinalgLstsqBackward0";

options! {
    /// The options of [`lstsq_with`].
    #[derive(Copy)]
    LstsqOptions {
        /// Minimises `|a @ x - b|² + damping² |x|²`, which has one solution whatever the rank of
        /// `a`. Default: 0.
        damping: f64 = 0.;
    }
}

/// The `x` of least `|a @ x - b|` for a tall `a`, and the shortest with `a @ x = b` for a wide one.
///
/// `a` is `[..., m, n]` in any layout, `b` is `[m]` or `[..., m, k]`, and `x` has `n` for `m`. A
/// matrix without full rank is an error. A sparse matrix's pattern remembers its analysis. Its
/// factor has the fill of `a.t() @ a`, so one full row makes that dense.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[1f32, 0.], [1., 1.], [1., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let line = linalg::lstsq(&a, &Tensor::new([1f32, 2., 6.], Device::Cpu)?)?;
/// assert_eq!(line.to_vec::<f32>()?, [0.5, 2.5]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn lstsq(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    lstsq_with(a, b, LstsqOptions::new())
}

/// [`lstsq`] with damping.
#[track_caller]
pub fn lstsq_with(a: &Tensor, b: &Tensor, options: LstsqOptions) -> Result<Tensor> {
    op("linalg::lstsq", NODE, &[a, b], || {
        let ([rows, columns], damping) = (check_matrices(a)?, options.damping);
        let is_valid = damping >= 0. && damping.is_finite();
        ensure!(is_valid, Argument, "the damping must be finite and not negative, got {damping}");
        let sides = Sides::new(a, b)?;
        if a.shape().contains(&0) {
            return sides.restore(&flipped(a)?.matmul(&sides.columns)?);
        }
        // The terms of the gradients cancel, as do those of a wide matrix's solution.
        let (a, b) = (a.to_dtype(DType::F64)?, sides.columns.to_dtype(DType::F64)?);
        let (a, b, damping) = match unit_of(&a, damping)? {
            Some(unit) => (a.div(unit)?, b.div(unit)?, damping / unit),
            None => (a, b, damping),
        };
        let x = if rows >= columns {
            fit(&Factors::new(&a, damping)?, &a, &b)?
        } else {
            let tall = flipped(&a)?;
            tall.matmul(&solve_gram(&Factors::new(&tall, damping)?, &tall, &b)?)?
        };
        sides.restore(&x.to_dtype(sides.columns.dtype())?)
    })
}

/// A power of two by which to divide the problem, if the squares in its Gram matrix could overflow
/// or vanish.
fn unit_of(a: &Tensor, damping: f64) -> Result<Option<f64>> {
    let numbers = a.detach().stored_values()?;
    let peak = if numbers.numel()? == 0 { 0. } else { numbers.abs()?.amax_all()?.item::<f64>()? };
    let octave = peak.max(damping).log2().floor();
    Ok((octave.is_finite() && octave.abs() > 200.).then(|| octave.max(-1022.).exp2()))
}

/// Those of a tall matrix that stands on the damping times the identity.
#[derive(Clone)]
enum Factors {
    Dense { q: Tensor, r: Tensor },
    Sparse(Arc<Qr>),
}

impl Factors {
    fn new(a: &Tensor, damping: f64) -> Result<Self> {
        let (mut a, [rows, columns]) = (a.detach(), a.matrix_shape()?);
        // The cutoff of PyTorch and NumPy, with room for the rounding in a small matrix.
        let noise = f64::EPSILON * rows.max(16) as f64;
        if a.is_sparse() {
            let (pattern, values) = host::entries(&a)?;
            if damping == 0. && pattern.entries() < columns {
                return Err(explain(Failure::RankDeficient));
            }
            let WithBytes(analysis, _) = pattern.view("QR analysis", &[], || {
                let (shape, [rows, columns]) = host::positions(&pattern)?;
                let analysis = attempt(|| QrAnalysis::new(shape, &rows, &columns))?;
                let bytes = analysis.bytes();
                Ok(WithBytes(analysis, bytes))
            })?;
            let factors = attempt(|| analysis.factorize(values.as_slice(), damping, noise))?;
            return Ok(Self::Sparse(Arc::new(factors)));
        }
        if damping > 0. {
            let base = Tensor::eye(columns, a.dtype(), a.device())?.mul(damping)?;
            let base = base.expand_to(&shape::resized(a.shape(), a.dim() - 2, columns))?;
            a = Tensor::cat(&[&a, &base], -2)?;
        }
        let (q, r) = qr(&a)?;
        match diagonal(&r)?.abs()?.gt(r.norm(2., -2)?.mul(noise)?)?.all_all()?.item()? {
            true => Ok(Self::Dense { q: q.narrow(-2, 0, rows)?, r }),
            false => Err(explain(Failure::RankDeficient)),
        }
    }
}

/// The `x` of least `|a @ x - b|`.
fn fit(factors: &Factors, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let x = checked(b, |b| match factors {
        Factors::Dense { q, r } => solve_triangular(r, &flipped(q)?.matmul(b)?, true),
        Factors::Sparse(qr) => host::map_columns(b, a.size(-1)?, &|sides, x| qr.fit(sides, x)),
    })?;
    let (factors, x) = (factors.clone(), vec![x.array()?.into()]);
    let mut outputs = record_joint(NODE, &[a, b], x, (&[a, b], true), move |joint| {
        let [a, b, x] = [0, 1, 2].map(|at| &joint.saved[at]);
        let y = solve_gram(&factors, a, &joint.gradients[0])?;
        let image = a.matmul(&y)?;
        let of_matrix = || outer_on(a, &b.sub(a.matmul(x)?)?, &y)?.sub(outer_on(a, &image, x)?);
        Ok(vec![joint.needed[0].then(of_matrix).transpose()?, joint.needed[1].then_some(image)])
    });
    Ok(annotated(outputs.remove(0), a))
}

/// The `x` with `(aᵀ a + damping²) x = b`.
fn solve_gram(factors: &Factors, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let x = checked(b, |b| match factors {
        Factors::Dense { r, .. } => {
            let half = solve_triangular_with(r, b, true, TriangularOptions::new().transpose(true))?;
            solve_triangular(r, &half, true)
        }
        Factors::Sparse(qr) => host::solve_columns(b, |sides| qr.solve_gram(sides)),
    })?;
    let (factors, x) = (factors.clone(), vec![x.array()?.into()]);
    let mut outputs = record_joint(NODE, &[a, b], x, (&[a], true), move |joint| {
        let (a, x) = (&joint.saved[0], &joint.saved[1]);
        let y = solve_gram(&factors, a, &joint.gradients[0])?;
        let of_matrix =
            || outer_on(a, &a.matmul(&y)?, x)?.add(outer_on(a, &a.matmul(x)?, &y)?)?.neg();
        Ok(vec![joint.needed[0].then(of_matrix).transpose()?, joint.needed[1].then_some(y)])
    });
    Ok(annotated(outputs.remove(0), a))
}
