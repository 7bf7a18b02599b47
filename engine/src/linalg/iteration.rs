//! When an iterative solve stops, and what it says if that is too early.

use rushlight_dense::{bail, ensure};

use super::Preconditioner;
use super::krylov::{Map, Method, Run};
use super::vectors::norm;
use crate::options::options;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`cg_with`](super::cg_with) and its like. They hold for backward too.
    #[derive(Copy)]
    IterativeOptions {
        /// The `|b - a @ x| / |b|` that each right-hand side must reach in `F64`. Default: 1e-8, or
        /// 1e-5 for a closure in `F32`.
        pub(super) tolerance(f64 => Some): Option<f64> = None;
        /// The most iterations for each right-hand side. Default: 10 times the rows, as in SciPy.
        max_iterations(usize => Some): Option<usize> = None;
        /// Whether to precondition with the diagonal of a matrix that has no other preconditioner.
        /// Default: true.
        pub(super) jacobi: bool = true;
        /// The iterations after which GMRES starts again. It keeps a vector for each. Default: 30.
        restart: usize = 30;
    }
}

impl IterativeOptions {
    pub(super) fn check(self) -> Result<()> {
        ensure!(self.restart > 0, Argument, "`restart` must be at least 1");
        self.tolerance.map_or(Ok(()), check_tolerance)
    }
}

pub(super) fn check_tolerance(tolerance: f64) -> Result<()> {
    let is_valid = tolerance > 0. && tolerance < 1.;
    ensure!(is_valid, Argument, "the tolerance must be between 0 and 1, got {tolerance}");
    Ok(())
}

/// How to solve with a matrix, and with its transpose.
#[derive(Clone)]
pub(super) struct Iteration {
    pub method: Method,
    pub options: IterativeOptions,
    pub preconditioner: Option<Preconditioner>,
}

impl Iteration {
    /// The solution for the vector `b`, and like it, where `times` is the matrix or its transpose.
    pub fn converge(
        &self,
        times: Map,
        transposed: bool,
        b: &Tensor,
        guess: Option<&Tensor>,
    ) -> Result<Tensor> {
        let IterativeOptions { tolerance, max_iterations, restart, .. } = self.options;
        let (tolerance, dtype) = (tolerance.unwrap_or(1e-8), b.dtype());
        // In these units no square of a residual overflows or vanishes.
        let unit: f64 = if b.numel()? == 0 { 0. } else { b.abs()?.amax(0)?.item()? };
        if unit == 0. {
            return Ok(b.clone());
        }
        let scaled = |x: &Tensor| x.detach().to_dtype(DType::F64)?.div(unit)?.compute();
        let (b, allowed) = (scaled(b)?, max_iterations.unwrap_or(10 * b.shape()[0]));
        let precondition = &|x: &Tensor| match &self.preconditioner {
            Some(preconditioner) => preconditioner.apply(x, transposed, dtype),
            None => Ok(x.clone()),
        };
        let size = norm(&b)?;
        let mut run =
            Run { times, precondition, goal: tolerance * size, iterations_left: allowed, restart };

        // A method's own residual drifts from the true one, so it starts again while that helps.
        let mut x = guess.map_or_else(|| b.zeros_like(), scaled)?;
        let mut residual = if guess.is_some() { b.sub(times(&x)?)? } else { b.clone() };
        let mut before = f64::INFINITY;
        loop {
            let now = norm(&residual)?;
            let advice = match run.iterations_left {
                _ if now <= run.goal => return x.mul(unit)?.to_dtype(dtype),
                0 => "raise `max_iterations`",
                _ if now < 0.9 * before => {
                    x = x.add((self.method)(&mut run, residual)?)?;
                    (residual, before) = (b.sub(times(&x)?)?, now);
                    continue;
                }
                _ => {
                    "it has stalled, so the matrix may be singular; raise `tolerance`, or `restart` for GMRES"
                }
            };
            bail!(
                Numerical,
                "did not converge: after {} iterations the relative residual is {:.2e}, above \
                 {tolerance:e}; {advice}, or use a preconditioner or `linalg::solve`",
                allowed - run.iterations_left,
                now / size
            );
        }
    }
}
