//! The recurrences of CG and BiCGSTAB, in tensor ops so that they run on any device.

use rushlight_dense::ensure;

use crate::{Generator, Result, Tensor};

/// From zero, approaches the solution for a right-hand side until the run's goal is met, its
/// iterations are spent, or the recurrence breaks down.
pub(super) type Method = fn(&mut Run, Tensor) -> Result<Tensor>;

pub(super) struct Run<'a> {
    pub matrix: &'a Tensor,
    /// The preconditioner.
    pub divisors: Option<Tensor>,
    /// The norm of a residual that is small enough.
    pub goal: f64,
    pub iterations_left: usize,
}

impl Run<'_> {
    fn precondition(&self, x: &Tensor) -> Result<Tensor> {
        self.divisors.as_ref().map_or_else(|| Ok(x.clone()), |divisors| x.div(divisors))
    }

    /// Whether to take another iteration, which is then counted.
    fn goes_on(&mut self, residual: &Tensor) -> Result<bool> {
        let goes_on = self.iterations_left > 0 && norm(residual)? > self.goal;
        self.iterations_left -= usize::from(goes_on);
        Ok(goes_on)
    }
}

pub(super) fn cg(run: &mut Run, mut residual: Tensor) -> Result<Tensor> {
    let mut x = residual.zeros_like()?;
    let (mut direction, mut last_rho) = (x.clone(), 1.);
    while run.goes_on(&residual)? {
        let preconditioned = run.precondition(&residual)?;
        let rho = dot(&residual, &preconditioned)?;
        direction = plus(&preconditioned, rho / last_rho, &direction)?;
        let image = run.matrix.matmul(&direction)?;
        let curvature = dot(&direction, &image)?;
        ensure!(
            curvature > 0.,
            Numerical,
            "the matrix is indefinite or singular: a direction has the curvature {curvature:.2e}; \
             use `linalg::bicgstab` or `linalg::solve`"
        );
        x = plus(&x, rho / curvature, &direction)?;
        residual = plus(&residual, -rho / curvature, &image)?;
        last_rho = rho;
    }
    Ok(x)
}

pub(super) fn bicgstab(run: &mut Run, mut residual: Tensor) -> Result<Tensor> {
    // The usual shadow, the first residual, breaks down at once on many sparse right-hand sides.
    let shadow = Generator::new(run.iterations_left as u64).scope(|| residual.randn_like())?;
    let mut x = residual.zeros_like()?;
    let (mut direction, mut rho) = (residual.clone(), dot(&shadow, &residual)?);
    while run.goes_on(&residual)? {
        let step = run.precondition(&direction)?;
        let image = run.matrix.matmul(&step)?;
        let alpha = rho / dot(&shadow, &image)?;
        if !alpha.is_normal() {
            break;
        }
        x = plus(&x, alpha, &step)?;
        residual = plus(&residual, -alpha, &image)?;

        let smoothing = run.precondition(&residual)?;
        let smoothed = run.matrix.matmul(&smoothing)?;
        let omega = dot(&smoothed, &residual)? / dot(&smoothed, &smoothed)?;
        if !omega.is_normal() {
            break;
        }
        x = plus(&x, omega, &smoothing)?;
        residual = plus(&residual, -omega, &smoothed)?;

        let last_rho = std::mem::replace(&mut rho, dot(&shadow, &residual)?);
        let beta = rho / last_rho * alpha / omega;
        direction = plus(&residual, beta, &plus(&direction, -omega, &image)?)?;
    }
    Ok(x)
}

fn plus(x: &Tensor, factor: f64, y: &Tensor) -> Result<Tensor> {
    x.add(y.mul(factor)?)
}

fn dot(x: &Tensor, y: &Tensor) -> Result<f64> {
    x.mul(y)?.sum_all()?.item()
}

pub(super) fn norm(x: &Tensor) -> Result<f64> {
    dot(x, x).map(f64::sqrt)
}
