//! Forward and back substitution.

use std::sync::Arc;

use rushlight_dense::bail;
use rushlight_dense::memory::try_filled;
use rushlight_solve::Matrix;

use super::adjoint::{self, Solver};
use super::checks::{check_finite, check_system};
use super::host::{HostMatrix, solve_copy};
use crate::autograd::op;
use crate::{Result, Tensor};

/// The options of [`solve_triangular_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct TriangularOptions {
    transpose: bool,
    unitriangular: bool,
}

impl TriangularOptions {
    /// The defaults: both false.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to solve with the transpose of the triangle.
    pub fn transpose(self, transpose: bool) -> Self {
        Self { transpose, ..self }
    }

    /// Whether the diagonal counts as ones, whatever is stored there.
    pub fn unitriangular(self, unitriangular: bool) -> Self {
        Self { unitriangular, ..self }
    }
}

/// The `x` with `t @ x = b`, where `t` is the `upper` or the lower triangle of `a`. The other
/// entries are not read, and their gradient is zero.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let lower = Tensor::new([[2f32, 0.], [1., 1.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let x = linalg::solve_triangular(&lower, &Tensor::new([4f32, 5.], Device::Cpu)?, false)?;
/// assert_eq!(x.to_vec::<f32>()?, [2., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn solve_triangular(a: &Tensor, b: &Tensor, upper: bool) -> Result<Tensor> {
    solve_triangular_with(a, b, upper, TriangularOptions::new())
}

/// [`solve_triangular`] with the transpose, or with a unit diagonal.
#[track_caller]
pub fn solve_triangular_with(
    a: &Tensor,
    b: &Tensor,
    upper: bool,
    options: TriangularOptions,
) -> Result<Tensor> {
    op("linalg::solve_triangular", "LinalgSolveTriangularBackward0", &[a, b], || {
        check_system(a, b)?;
        let triangle = |a: &Tensor, gap: i64| if upper { a.triu(gap) } else { a.tril(-gap) };
        let read = triangle(a, options.unitriangular.into())?;
        let strict = HostMatrix::of(&triangle(&a.detach(), 1)?)?.matrix;
        let diagonal = match options.unitriangular {
            true => try_filled(1., a.shape()[0])?,
            false => nonzero_diagonal(a)?,
        };
        let solver: Arc<dyn Solver> = Arc::new(Substitution { strict, diagonal, upper });
        adjoint::solve(&solver, &read, b, options.transpose)
    })
}

fn nonzero_diagonal(a: &Tensor) -> Result<Vec<f64>> {
    let diagonal = a.detach().diagonal(0)?.to_dense()?;
    check_finite(&diagonal)?;
    let diagonal = diagonal.to_vec()?;
    match diagonal.iter().position(|&value| value == 0.) {
        Some(at) => bail!(
            Numerical,
            "the matrix is singular: its diagonal is zero at ({at}, {at}); if ones are meant, use \
             `unitriangular`"
        ),
        None => Ok(diagonal),
    }
}

struct Substitution {
    /// The triangle without its diagonal.
    strict: Matrix,
    diagonal: Vec<f64>,
    upper: bool,
}

impl Solver for Substitution {
    fn solve(&self, sides: &Tensor, transposed: bool) -> Result<Tensor> {
        solve_copy(sides, |sides| {
            self.strict.substitute(&self.diagonal, self.upper, transposed, sides);
            Ok(())
        })
    }
}
