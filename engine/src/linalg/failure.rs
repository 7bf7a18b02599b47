//! The failures of the factorisations as errors.

use rushlight_dense::error;
use rushlight_dense::memory::retry_if_out_of_memory;
use rushlight_solve::Failure;

use crate::{Error, Result};

/// Runs a `step` of the solver that may be tried again.
pub(super) fn attempt<T>(mut step: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    retry_if_out_of_memory(|| step().map_err(explain))
}

pub(super) fn explain(failure: Failure) -> Error {
    match failure {
        Failure::Singular => error!(
            Numerical,
            "the matrix is singular to working precision; look for an empty or repeated row or \
             column, or a missing boundary condition. A solve goes on regardless with \
             `allow_singular`"
        ),
        Failure::Indefinite => error!(
            Numerical,
            "the matrix is indefinite or singular, and Cholesky's method needs a positive \
             definite one; use LU"
        ),
        Failure::NotSymmetric => error!(
            Numerical,
            "the matrix is not symmetric; give both triangles, or the mean of it and its transpose"
        ),
        Failure::RankDeficient => error!(
            Numerical,
            "the matrix does not have full rank, so many solutions fit equally well; choose one \
             with `damping`"
        ),
        Failure::NotFinite => error!(Numerical, "the matrix holds a NaN or an infinity"),
        Failure::NotConverged => {
            error!(Numerical, "the iteration for its spectrum did not converge")
        }
        Failure::OutOfMemory => error!(
            OutOfMemory,
            "out of memory for the factors; `linalg::cg` and `linalg::gmres` need none"
        ),
    }
}
