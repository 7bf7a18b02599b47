//! Iterative solves: when to stop, and what to say if that is too early.

use std::sync::Arc;

use rushlight_dense::{bail, ensure};

use super::adjoint::{self, NODE, Solver};
use super::checks::{check_finite, check_symmetric, check_system, first_true};
use super::krylov::{self, Method, Run, norm};
use crate::autograd::op;
use crate::{DType, Result, Tensor};

/// The options of [`cg_with`] and [`bicgstab_with`]. They hold for backward too.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct IterativeOptions {
    tolerance: f64,
    max_iterations: Option<usize>,
    jacobi: bool,
}

impl Default for IterativeOptions {
    fn default() -> Self {
        Self { tolerance: 1e-8, max_iterations: None, jacobi: true }
    }
}

impl IterativeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The `|b - a @ x| / |b|` that each right-hand side must reach in `F64`. Default: 1e-8.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// The most iterations for each right-hand side. Default: 10 times the rows, as in SciPy.
    pub fn max_iterations(self, max_iterations: usize) -> Self {
        Self { max_iterations: Some(max_iterations), ..self }
    }

    /// Whether to precondition with the diagonal. Default: true.
    pub fn jacobi(self, jacobi: bool) -> Self {
        Self { jacobi, ..self }
    }
}

/// The `x` with `a @ x = b` for a symmetric positive definite `a`, by conjugate gradients.
///
/// Backward is another such solve, so memory does not grow with the iterations. Missing the
/// tolerance is an error that gives the residual.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[2f32, -1.], [-1., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let x = linalg::cg(&a, &Tensor::new([0f32, 3.], Device::Cpu)?)?;
/// assert_eq!(x.to_vec::<f32>()?, [1., 2.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn cg(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    cg_with(a, b, IterativeOptions::new())
}

/// [`cg`] with options.
#[track_caller]
pub fn cg_with(a: &Tensor, b: &Tensor, options: IterativeOptions) -> Result<Tensor> {
    op("linalg::cg", NODE, &[a, b], || {
        check_system(a, b)?;
        let iteration = Iteration::new(krylov::cg, a, options)?;
        check_symmetric(a, "`linalg::bicgstab`")?;
        if let Some(at) = first_true(&iteration.diagonal.le(0.)?)? {
            bail!(
                Numerical,
                "the matrix is indefinite or singular: its diagonal is not positive at ({at}, \
                 {at}); use `linalg::bicgstab`"
            );
        }
        iteration.record(a, b)
    })
}

/// The `x` with `a @ x = b`, by the stabilised biconjugate gradient method. See [`cg`].
#[track_caller]
pub fn bicgstab(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    bicgstab_with(a, b, IterativeOptions::new())
}

/// [`bicgstab`] with options.
#[track_caller]
pub fn bicgstab_with(a: &Tensor, b: &Tensor, options: IterativeOptions) -> Result<Tensor> {
    op("linalg::bicgstab", NODE, &[a, b], || {
        check_system(a, b)?;
        Iteration::new(krylov::bicgstab, a, options)?.record(a, b)
    })
}

struct Iteration {
    method: Method,
    matrix: Tensor,
    diagonal: Tensor,
    options: IterativeOptions,
}

impl Iteration {
    fn new(method: Method, a: &Tensor, options: IterativeOptions) -> Result<Self> {
        let tolerance = options.tolerance;
        let is_valid = tolerance > 0. && tolerance < 1.;
        ensure!(is_valid, Argument, "the tolerance must be between 0 and 1, got {tolerance}");
        let matrix = a.detach().coalesce()?.to_dtype(DType::F64)?;
        check_finite(&matrix)?;
        Ok(Self { method, diagonal: matrix.diagonal(0)?.to_dense()?, matrix, options })
    }

    fn record(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        adjoint::solve(&(Arc::new(self) as _), a, b, false)
    }

    /// The solution for one vector.
    fn converge(&self, matrix: &Tensor, b: &Tensor) -> Result<Tensor> {
        let IterativeOptions { tolerance, max_iterations, jacobi } = self.options;
        // In these units no square of a residual overflows or vanishes.
        let unit: f64 = b.abs()?.amax(0)?.item()?;
        if unit == 0. {
            return Ok(b.clone());
        }
        let (b, allowed) = (b.div(unit)?, max_iterations.unwrap_or(10 * b.shape()[0]));
        let divisors = jacobi.then(|| self.diagonal.eq(0.)?.where_cond(1., &self.diagonal));
        let (divisors, size) = (divisors.transpose()?, norm(&b)?);
        let mut run = Run { matrix, divisors, goal: tolerance * size, iterations_left: allowed };

        // A method's own residual drifts from the true one, so it starts again while that helps.
        let (mut x, mut residual, mut before) = (b.zeros_like()?, b.clone(), size);
        loop {
            x = x.add((self.method)(&mut run, residual)?)?;
            residual = b.sub(matrix.matmul(&x)?)?;
            let now = norm(&residual)?;
            if now <= run.goal {
                return x.mul(unit);
            }
            let advice = match run.iterations_left {
                0 => "raise `max_iterations`",
                _ if now < 0.9 * before => {
                    before = now;
                    continue;
                }
                _ => "it has stalled, so the matrix may be singular; raise `tolerance`",
            };
            bail!(
                Numerical,
                "did not converge: after {} iterations the relative residual is {:.2e}, above \
                 {tolerance:e}; {advice}, or use `linalg::solve`",
                allowed - run.iterations_left,
                now / size
            );
        }
    }
}

impl Solver for Iteration {
    fn solve(&self, sides: &Tensor, transposed: bool) -> Result<Tensor> {
        if sides.numel()? == 0 {
            return Ok(sides.clone());
        }
        let matrix = if transposed { self.matrix.t()? } else { self.matrix.clone() };
        let solve = |side: usize| self.converge(&matrix, &sides.select(0, side)?);
        Tensor::stack(&(0..sides.shape()[0]).map(solve).collect::<Result<Vec<_>>>()?, 0)
    }
}
