//! Tensors as the plain matrices and slices that the direct solvers take.

use rushlight_dense::memory::{Footprint, Tally, giving_way, try_with_capacity};
use rushlight_dense::{Ints, ensure, error};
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

/// Something of the solver's that a pattern remembers, and its bytes.
#[derive(Clone)]
pub(super) struct Weighed<T>(pub T, pub usize);

impl<T> Footprint for Weighed<T> {
    fn tally(&self, tally: &mut Tally) {
        tally.add(self.1);
    }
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
        let Weighed(structure, _) = keeper.view("solver structure", &[], || {
            let list = |indices: Tensor| -> Result<_> {
                let indices = indices.array()?;
                let (ints, mut list) = (Ints::of(&indices), try_with_capacity(indices.numel())?);
                list.extend((0..indices.numel()).map(|position| ints.at(position)));
                Ok(list)
            };
            let structure =
                Structure::new(list(columns.ccol_indices()?)?, list(columns.row_indices()?)?);
            let bytes = structure.bytes();
            Ok(Weighed(structure, bytes))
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

/// Runs a `step` of the solver that may be tried again.
pub(super) fn attempt<T>(mut step: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    giving_way(|| step().map_err(explain))
}

fn explain(failure: Failure) -> Error {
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
