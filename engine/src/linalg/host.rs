//! Tensors as the plain matrices and slices that the direct solvers take.

use rushlight_dense::{ensure, error};
use rushlight_solve::{Failure, Matrix, Structure};
use rushlight_sparse::Pattern;

use super::checks::check_finite;
use crate::{Device, Error, Layout, Result, Tensor};

/// A square matrix in compressed columns.
pub(super) struct HostMatrix {
    pub matrix: Matrix,
    pub structure: Structure,
    /// The pattern that remembers what follows from the structure: the user's, if there is one.
    pub keeper: Pattern,
}

impl HostMatrix {
    pub fn of(a: &Tensor) -> Result<Self> {
        ensure!(
            a.device() == Device::Cpu,
            Device,
            "a direct solve runs on the CPU, got a tensor on {}; use `linalg::cg` or \
             `linalg::bicgstab`, or `to_device`",
            a.device()
        );
        let a = a.detach().coalesce()?;
        check_finite(&a)?;
        let columns = a.to_layout(Layout::Csc)?;
        let keeper = if a.is_sparse() { &a } else { &columns }.expect_sparse()?.pattern;
        let structure = keeper.view("solver structure", &[], || {
            let list = |indices: Tensor| -> Result<_> {
                Ok(indices.to_vec::<i64>()?.into_iter().map(|index| index as usize).collect())
            };
            Ok(Structure::new(list(columns.ccol_indices()?)?, list(columns.row_indices()?)?))
        })?;
        let matrix = Matrix::new(structure.clone(), columns.values()?.to_vec()?);
        Ok(Self { matrix, structure, keeper })
    }
}

/// A copy of `sides` after `solve` has worked on it.
pub(super) fn solve_copy(
    sides: &Tensor,
    solve: impl FnOnce(&mut [f64]) -> Result<()>,
) -> Result<Tensor> {
    let mut copy = sides.array()?.copy()?;
    solve(copy.as_mut_slice())?;
    Ok(Tensor::constant(copy))
}

pub(super) fn explain(failure: Failure) -> Error {
    match failure {
        Failure::Singular => error!(
            Numerical,
            "the matrix is singular to working precision; look for an empty or repeated row or \
             column, or a missing boundary condition"
        ),
        Failure::Indefinite => error!(
            Numerical,
            "the matrix is indefinite or singular, and Cholesky's method needs a positive \
             definite one; use LU"
        ),
        Failure::OutOfMemory => error!(
            OutOfMemory,
            "out of memory for the factors; `linalg::cg` and `linalg::bicgstab` need none"
        ),
    }
}
