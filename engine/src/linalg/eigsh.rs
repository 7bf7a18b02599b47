//! A few eigenpairs of a large symmetric matrix.

use std::sync::Arc;

use rushlight_dense::{bail, ensure};
use rushlight_solve::Failure;
use rushlight_solve::dense::{ASYMMETRY, LARGE};

use super::checks::{check_finite, check_one_square};
use super::eigsh_gradient::{NODE, Spectrum};
use super::failure::explain;
use super::iteration::check_tolerance;
use super::lanczos::{Found, Search, least_rows};
use super::transform::{MARGIN, Transform};
use super::{SolveOptions, eigh};
use crate::options::options;
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

/// The products for each pair, and five more, after which a factorisation is considered.
const TRIAL: usize = 8;

options! {
    /// The options of [`eigsh_with`].
    #[derive(Copy)]
    EigshOptions {
        /// Whether to find the largest eigenvalues, by value and not by magnitude. Default: false.
        largest: bool = false;
        /// Finds the eigenvalues nearest to `shift` instead, by iterating with the inverse of `a -
        /// shift * I`, which takes an LU factorisation.
        shift(f64 => Some): Option<f64> = None;
        /// The residual that each pair must reach, as a share of the matrix's norm, or of the
        /// inverse's eigenvalue. Default: 1e-12.
        tolerance: f64 = 1e-12;
        /// The most products with the matrix or the inverse. Default: 10 times the rows, or 10,000.
        max_iterations(usize => Some): Option<usize> = None;
    }
}

/// The `k` smallest eigenvalues of the symmetric `[n, n]` matrix `a`, rising, and orthonormal
/// eigenvectors as the columns of `[n, k]`. A repeated eigenvalue comes as often as it is repeated.
///
/// It runs the Lanczos method. If that is slow and a Cholesky factor is cheap, as on a mesh, it
/// iterates with the inverse at a shift just outside the spectrum. No convergence is an error.
///
/// The gradient is symmetric, and is an error where [`eigh`]'s is. That of the values takes no
/// solve, and that of each vector an iterative one.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, linalg, sparse};
/// let a = sparse::diag(&Tensor::arange(1, 1001, DType::F32, Device::Cpu)?, Layout::Csr)?;
/// let (values, vectors) = linalg::eigsh(&a, 2)?;
/// assert_eq!((values.to_vec::<f32>()?, vectors.shape()), (vec![1., 2.], &[1000, 2][..]));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn eigsh(a: &Tensor, k: usize) -> Result<(Tensor, Tensor)> {
    eigsh_with(a, k, EigshOptions::new())
}

/// [`eigsh`] for the largest eigenvalues, or those nearest to a shift.
#[track_caller]
pub fn eigsh_with(a: &Tensor, k: usize, options: EigshOptions) -> Result<(Tensor, Tensor)> {
    call("linalg::eigsh", || {
        let rows = check_one_square(a)?;
        ensure!((1..=rows).contains(&k), Argument, "k must be from 1 to the {rows} rows, got {k}");
        check_tolerance(options.tolerance)?;
        let shift = options.shift.unwrap_or(0.);
        ensure!(shift.is_finite(), Argument, "the shift must be finite, got {shift}");
        check_finite(a)?;
        let wide = a.to_dtype(DType::F64)?;
        let pairs = if rows < least_rows(k) {
            from_all(&wide, k, options)?
        } else {
            iterate(&wide, k, options)?
        };
        let [values, vectors] =
            pairs.map(|x| op("linalg::eigsh", NODE, &[a], || x.to_dtype(a.dtype())));
        Ok((values?, vectors?))
    })
}

/// For a matrix that is hardly larger than the basis would be.
fn from_all(a: &Tensor, k: usize, options: EigshOptions) -> Result<[Tensor; 2]> {
    let (values, vectors) = eigh(&a.to_dense()?)?;
    let all = values.to_vec::<f64>()?;
    let first = match options.shift {
        Some(shift) => all.windows(k + 1).take_while(|run| shift - run[0] > run[k] - shift).count(),
        None if options.largest => all.len() - k,
        None => 0,
    };
    Ok([values.narrow(0, first, k)?, vectors.narrow(1, first, k)?.contiguous()?])
}

/// The symmetric part of `a`, in a unit that bounds its norm, and that unit.
fn normalized(a: &Tensor) -> Result<(Tensor, f64)> {
    let largest = |x: &Tensor| x.abs()?.amax_all()?.item::<f64>();
    let (a, transposed) = (a.detach().coalesce()?, a.detach().t()?);
    let a = match largest(&a.sub(&transposed)?)? {
        0. => a,
        gap if gap <= ASYMMETRY * largest(&a)? => a.add(transposed)?.mul(0.5)?,
        _ => return Err(explain(Failure::NotSymmetric)),
    };
    let norm = largest(&a.abs()?.sum(1)?)?;
    let unit = if norm == 0. { 1. } else { norm.log2().ceil().clamp(-1022., 1023.).exp2() };
    Ok((a.div(unit)?.compute()?, unit))
}

fn iterate(a: &Tensor, k: usize, options: EigshOptions) -> Result<[Tensor; 2]> {
    let like = Tensor::zeros([a.size(0)?], DType::F64, a.device())?;
    let ((matrix, unit), tolerance) = (normalized(a)?, options.tolerance.max(f64::EPSILON));
    let allowed = options.max_iterations.unwrap_or(10 * a.size(0)?.max(1000));
    let search = |transform: &Transform, products_left: usize| -> Result<_> {
        let (map, is_inverse) =
            (&|x: &Tensor| transform.apply(x), matches!(transform, Transform::Inverse { .. }));
        let estimate = [0., f64::INFINITY];
        let mut search =
            Search { map, is_inverse, tolerance, products_left, like: &like, estimate };
        Ok((search.leading(k)?, search.estimate))
    };

    let sign = if options.largest { 1. } else { -1. };
    let (mut transform, mut found) = (Transform::Plain { a: matrix.clone(), sign }, None);
    if let Some(shift) = options.shift {
        // Beyond the spectrum every shift asks for the same pairs, and a near one tells them apart.
        let shift = (shift / unit).clamp(-1. - MARGIN, 1. + MARGIN);
        let mut inverses = [shift, shift - MARGIN]
            .into_iter()
            .map(|at| Transform::inverse(&matrix, at, 1., SolveOptions::new()));
        transform =
            inverses.find_map(Result::transpose).unwrap_or(Err(explain(Failure::Singular)))?;
    } else if a.is_sparse() && allowed > TRIAL * (k + 5) {
        let estimate;
        (found, estimate) = search(&transform, TRIAL * (k + 5))?;
        if found.is_none() {
            transform = Transform::beyond(&matrix, sign, estimate)?.unwrap_or(transform);
        }
    }
    let Some(Found { mut pairs, next }) =
        (if found.is_some() { found } else { search(&transform, allowed)?.0 })
    else {
        bail!(
            Numerical,
            "did not converge in {allowed} iterations; raise `max_iterations` or `tolerance`, or give \
             a `shift` near the eigenvalues"
        );
    };

    pairs.sort_by(|a, b| transform.undo(a.0).total_cmp(&transform.undo(b.0)));
    let (mapped, vectors): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let vectors = oriented(&Tensor::stack(&vectors, 0)?)?;
    Arc::new(Spectrum { transform, unit, mapped, next, tolerance, allowed }).record(a, &vectors)
}

/// The rows as columns, with the signs that [`eigh`] gives.
fn oriented(rows: &Tensor) -> Result<Tensor> {
    let is_large = rows.abs()?.gt(rows.abs()?.amax_keepdim(1)?.mul(LARGE)?)?;
    let first = is_large.to_dtype(DType::U8)?.argmax_keepdim(1)?;
    rows.mul(rows.gather(1, &first)?.sign()?)?.t()?.contiguous()
}
