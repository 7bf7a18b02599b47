//! Forward and back substitution.

use std::sync::Arc;

use rushlight_dense::{Array, bail};
use rushlight_solve::Matrix;
use rushlight_solve::dense::{Kernel, Triangle};

use super::adjoint::{self, Sides, Solver};
use super::checks::{check_finite, check_square, diagonal, first_true};
use super::host::{self, from_host, to_host};
use crate::options::options;
use crate::tensor::op;
use crate::{Result, Tensor};

options! {
    /// The options of [`solve_triangular_with`].
    #[derive(Copy)]
    TriangularOptions {
        /// Whether to solve with the transpose of the triangle. Default: false.
        transpose: bool = false;
        /// Whether the diagonal counts as ones, whatever is stored there. Default: false.
        unitriangular: bool = false;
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
        check_square(a)?;
        let (sides, unit) = (Sides::new(a, b)?, options.unitriangular);
        let part = |a: &Tensor, gap: i64| if upper { a.triu(gap) } else { a.tril(-gap) };
        let read = part(a, unit.into())?;
        check_finite(&read)?;
        let diagonal = diagonal(&a.detach())?;
        let diagonal = if unit { diagonal.ones_like()? } else { diagonal };
        if let Some(at) = first_true(&diagonal.eq(0.)?)? {
            bail!(
                Numerical,
                "the matrix is singular: its diagonal is zero at ({at}, {at}); if ones are meant, \
                 use `unitriangular`"
            );
        }
        let solver: Arc<dyn Solver> = Arc::new(if a.is_sparse() {
            let (pattern, values) = host::entries(&part(&a.detach(), 1)?)?;
            let strict = host::matrix(&host::analysis(&pattern)?, &values)?;
            Substitution::Sparse { strict, diagonal: to_host(&diagonal)?, upper }
        } else {
            Substitution::Dense(to_host(&read)?, Triangle { upper, unit })
        });
        sides.restore(&adjoint::solve(&solver, &read, &sides.columns, options.transpose)?)
    })
}

enum Substitution {
    Dense(Array, Triangle),
    Sparse { strict: Matrix, diagonal: Array, upper: bool },
}

impl Solver for Substitution {
    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor> {
        match self {
            &Self::Dense(ref a, triangle) => {
                let kernel = Kernel::Substitute { sides: b.size(-1)?, triangle, transposed };
                Ok(Tensor::constant(from_host(&host::run(kernel, &[a, &to_host(b)?])?[0], b)?))
            }
            Self::Sparse { strict, diagonal, upper } => host::solve_columns(b, |sides| {
                strict.substitute(diagonal.as_slice(), *upper, transposed, sides);
                Ok(())
            }),
        }
    }
}
