//! LU and Cholesky factorisations.

use std::fmt;
use std::sync::Arc;

use rushlight_solve::{Analysis, Factors};

use super::adjoint::{self, NODE, Solver};
use super::checks::{check_square, check_symmetric, check_system};
use super::host::{HostMatrix, Weighed, attempt, solve_copy};
use crate::autograd::{call, is_grad_enabled, op};
use crate::{Result, Tensor};

/// The options of [`solve_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SolveOptions {
    cholesky: bool,
}

impl SolveOptions {
    /// The default: LU with partial pivoting.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to use Cholesky's method, which does less work than LU but needs a symmetric
    /// positive definite matrix, with both triangles stored.
    pub fn cholesky(self, cholesky: bool) -> Self {
        Self { cholesky }
    }
}

/// The `x` with `a @ x = b`, by a sparse LU factorisation that backward uses again.
///
/// The pattern of `a` remembers its ordering, so new values on it are factorised sooner. A matrix
/// that is singular to working precision is an error.
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    solve_with(a, b, SolveOptions::new())
}

/// [`solve`] with options.
#[track_caller]
pub fn solve_with(a: &Tensor, b: &Tensor, options: SolveOptions) -> Result<Tensor> {
    op("linalg::solve", NODE, &[a, b], || {
        check_system(a, b)?;
        Factorization::new(a, options)?.solve(b)
    })
}

/// The LU factorisation of `a`, to solve with again and again.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[0f32, 2.], [4., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let lu = linalg::lu_factor(&a)?;
/// let x = lu.solve(&Tensor::new([8f32, 8.], Device::Cpu)?)?;
/// assert_eq!(lu.solve(&x)?.to_vec::<f32>()?, [1., 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn lu_factor(a: &Tensor) -> Result<Factorization> {
    call("linalg::lu_factor", || Factorization::new(a, SolveOptions::new()))
}

/// The Cholesky factorisation of the symmetric positive definite `a`, with both triangles stored.
#[track_caller]
pub fn cholesky_factor(a: &Tensor) -> Result<Factorization> {
    call("linalg::cholesky_factor", || Factorization::new(a, SolveOptions::new().cholesky(true)))
}

/// The factors of a matrix, with the values that it had then. Clones share them.
///
/// The gradients of its solves reach that matrix.
#[derive(Clone)]
pub struct Factorization {
    matrix: Tensor,
    factors: Arc<dyn Solver>,
}

impl Factorization {
    fn new(a: &Tensor, options: SolveOptions) -> Result<Self> {
        check_square(a)?;
        // Not the handle, whose values an optimizer may change.
        let a = Tensor::with_edge(a.data().into_owned(), a.edge().filter(|_| is_grad_enabled()));
        let HostMatrix { matrix, structure, keeper } = HostMatrix::of(&a)?;
        if options.cholesky {
            check_symmetric(&a, "LU")?;
        }
        let analyse = if options.cholesky { Analysis::cholesky } else { Analysis::lu };
        let Weighed(analysis, _) = keeper.view("analysis", &[options.cholesky.into()], || {
            Ok(Weighed(attempt(|| analyse(&structure))?, Analysis::bytes(&structure)))
        })?;
        Ok(Self { matrix: a, factors: Arc::new(attempt(|| analysis.factorize(&matrix))?) })
    }

    /// The `x` with `a @ x = b`.
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.solve_as("Factorization::solve", b, false)
    }

    /// The `x` with `a.t() @ x = b`.
    #[track_caller]
    pub fn solve_transposed(&self, b: &Tensor) -> Result<Tensor> {
        self.solve_as("Factorization::solve_transposed", b, true)
    }

    #[track_caller]
    fn solve_as(&self, name: &'static str, b: &Tensor, transposed: bool) -> Result<Tensor> {
        op(name, NODE, &[&self.matrix, b], || {
            check_system(&self.matrix, b)?;
            adjoint::solve(&self.factors, &self.matrix, b, transposed)
        })
    }
}

impl fmt::Debug for Factorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factorization(size={:?}, dtype={})", self.matrix.shape(), self.matrix.dtype())
    }
}

impl Solver for Factors {
    fn solve(&self, sides: &Tensor, transposed: bool) -> Result<Tensor> {
        solve_copy(sides, |sides| attempt(|| Factors::solve(self, transposed, sides)))
    }
}
