//! The spectral transformations that make the wanted eigenpairs the leading ones.

use super::checks::diagonal;
use super::failure::attempt;
use super::{Factorization, SolveOptions, host};
use crate::{ErrorKind, Result, Tensor, sparse};

/// A factorisation is made if it takes at most this many times the work of a Lanczos step.
const AFFORDABLE: f64 = 1e4;

/// How far, as a share of the norm, a shift keeps from a likely eigenvalue.
pub(super) const MARGIN: f64 = 1e-9;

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
    pub fn inverse(
        a: &Tensor,
        shift: f64,
        sign: f64,
        options: SolveOptions,
    ) -> Result<Option<Self>> {
        match Factorization::new_with(&shifted(a, shift)?.mul(sign)?, options) {
            Ok(factors) => Ok(Some(Self::Inverse { factors, sign, shift })),
            Err(error) if error.kind() == ErrorKind::Numerical => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The inverse at a shift just beyond the top of `sign * a`, if that is cheap. A Cholesky factor
    /// proves that it lies beyond.
    pub fn beyond(a: &Tensor, sign: f64, [value, residual]: [f64; 2]) -> Result<Option<Self>> {
        let Some(sparse) = shifted(a, 0.)?.as_sparse() else { return Ok(None) };
        let (analysis, step) =
            (host::analysis(&sparse.pattern)?, sparse.pattern.entries() + 20 * a.size(0)?);
        if attempt(|| analysis.cholesky_work())? > AFFORDABLE * step as f64 {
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
