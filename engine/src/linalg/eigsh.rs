//! A few eigenpairs of a large symmetric matrix.

use std::sync::Arc;

use rushlight_dense::{bail, ensure};
use rushlight_solve::Failure;
use rushlight_solve::dense::{ASYMMETRY, LARGE};

use super::checks::{check_finite, check_one_square, diagonal};
use super::eigsh_gradient::Spectrum;
use super::iterative::check_tolerance;
use super::lanczos::{Found, Search, least_rows};
use super::{Factorization, SolveOptions, eigh, host};
use crate::autograd::{call, op};
use crate::{DType, ErrorKind, Result, Tensor, sparse};

pub(super) const NODE: &str = "EigshBackward0";

/// The products for each pair, and five more, after which a factorisation is considered.
const TRIAL: usize = 8;

/// It is made if it takes at most this many multiplications for each that a Lanczos step takes.
const AFFORDABLE: f64 = 1e4;

/// How far, as a share of the norm, a shift keeps from a likely eigenvalue.
const MARGIN: f64 = 1e-9;

/// The options of [`eigsh_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EigshOptions {
    largest: bool,
    shift: Option<f64>,
    tolerance: f64,
    max_iterations: Option<usize>,
}

impl Default for EigshOptions {
    fn default() -> Self {
        Self { largest: false, shift: None, tolerance: 1e-12, max_iterations: None }
    }
}

impl EigshOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to find the largest eigenvalues, by value and not by magnitude. Default: false.
    pub fn largest(self, largest: bool) -> Self {
        Self { largest, ..self }
    }

    /// Finds the eigenvalues nearest to `shift` instead, by iterating with the inverse of
    /// `a - shift * I`, which takes an LU factorisation.
    pub fn shift(self, shift: f64) -> Self {
        Self { shift: Some(shift), ..self }
    }

    /// The residual that each pair must reach, as a share of the matrix's norm, or of the inverse's
    /// eigenvalue. Default: 1e-12.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// The most products with the matrix or the inverse. Default: 10 times the rows, or 10,000.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations: Some(max_iterations), ..self }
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

/// The map whose leading pairs are the wanted ones, for a matrix with a norm of at most 1.
pub(super) enum Transform {
    /// `sign * a`
    Plain { a: Tensor, sign: f64 },
    /// The inverse of `a - shift`, by the factors of `sign` times that.
    Inverse { factors: Factorization, sign: f64, shift: f64 },
}

impl Transform {
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let (image, sign) = match self {
            Self::Plain { a, sign } => (a.matmul(x)?, *sign),
            Self::Inverse { factors, sign, .. } => (factors.apply(x, false)?, *sign),
        };
        if sign < 0. { image.neg() } else { Ok(image) }
    }

    /// The matrix's eigenvalue for one of the map's.
    pub fn undo(&self, value: f64) -> f64 {
        match *self {
            Self::Plain { sign, .. } => sign * value,
            Self::Inverse { shift, .. } => shift + 1. / value,
        }
    }

    /// The inverse at `shift`, unless the factorisation fails there.
    fn inverse(a: &Tensor, shift: f64, sign: f64, options: SolveOptions) -> Result<Option<Self>> {
        match Factorization::new(&shifted(a, shift)?.mul(sign)?, options) {
            Ok(factors) => Ok(Some(Self::Inverse { factors, sign, shift })),
            Err(error) if error.kind() == ErrorKind::Numerical => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The inverse at a shift just beyond the top of `sign * a`, if that is cheap. A Cholesky factor
    /// proves that it lies beyond.
    fn beyond(a: &Tensor, sign: f64, [value, residual]: [f64; 2]) -> Result<Option<Self>> {
        let Some(sparse) = shifted(a, 0.)?.as_sparse() else { return Ok(None) };
        let (analysis, step) =
            (host::analysis(&sparse.pattern)?, sparse.pattern.entries() + 20 * a.size(0)?);
        if host::attempt(|| analysis.cholesky_work())? > AFFORDABLE * step as f64 {
            return Ok(None);
        }
        let own = diagonal(a)?;
        let gershgorin =
            a.abs()?.sum(1)?.sub(own.abs()?)?.add(own.mul(sign)?)?.amax_all()?.item::<f64>()?;
        // Zero bounds the many matrices that are semidefinite.
        let mut tops = [0., MARGIN, value + 2. * residual + MARGIN, gershgorin + MARGIN];
        tops.sort_by(f64::total_cmp);
        for top in tops.into_iter().filter(|&top| top > value) {
            if let Some(inverse) =
                Self::inverse(a, sign * top, -sign, SolveOptions::new().cholesky(true))?
            {
                return Ok(Some(inverse));
            }
        }
        Ok(None)
    }
}

fn shifted(a: &Tensor, shift: f64) -> Result<Tensor> {
    match a.is_sparse() {
        true => sparse::set_diag(a, diagonal(a)?.sub(shift)?),
        false => a.sub(Tensor::eye(a.size(0)?, a.dtype(), a.device())?.mul(shift)?),
    }
}

/// The symmetric part of `a`, in a unit that bounds its norm, and that unit.
fn normalized(a: &Tensor) -> Result<(Tensor, f64)> {
    let largest = |x: &Tensor| x.abs()?.amax_all()?.item::<f64>();
    let (a, transposed) = (a.detach().coalesce()?, a.detach().t()?);
    let a = match largest(&a.sub(&transposed)?)? {
        0. => a,
        gap if gap <= ASYMMETRY * largest(&a)? => a.add(transposed)?.mul(0.5)?,
        _ => return Err(host::explain(Failure::NotSymmetric)),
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
        transform = inverses
            .find_map(Result::transpose)
            .unwrap_or(Err(host::explain(Failure::Singular)))?;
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
