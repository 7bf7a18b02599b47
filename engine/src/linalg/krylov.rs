//! The recurrences of CG, BiCGSTAB and GMRES, in tensor ops so that they run on any device.

use rushlight_dense::ensure;

use super::basis::Basis;
use super::vectors::{dot, norm, plus};
use crate::{Generator, Result, Tensor};

/// From zero, approaches the solution for a right-hand side until the run's goal is met, its
/// iterations are spent, or the recurrence breaks down.
pub(super) type Method = fn(&mut Run, Tensor) -> Result<Tensor>;

/// A linear map of vectors of `F64`.
pub(super) type Map<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

pub(super) struct Run<'a> {
    pub times: Map<'a>,
    pub precondition: Map<'a>,
    /// The norm of a residual that is small enough.
    pub goal: f64,
    pub iterations_left: usize,
    /// The iterations of a cycle of GMRES.
    pub restart: usize,
}

impl Run<'_> {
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
        let preconditioned = (run.precondition)(&residual)?;
        let rho = dot(&residual, &preconditioned)?;
        direction = plus(&preconditioned, rho / last_rho, &direction)?;
        let image = (run.times)(&direction)?;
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
        let step = (run.precondition)(&direction)?;
        let image = (run.times)(&step)?;
        let alpha = rho / dot(&shadow, &image)?;
        if !alpha.is_normal() {
            break;
        }
        x = plus(&x, alpha, &step)?;
        residual = plus(&residual, -alpha, &image)?;

        let smoothing = (run.precondition)(&residual)?;
        let smoothed = (run.times)(&smoothing)?;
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

pub(super) fn gmres(run: &mut Run, b: Tensor) -> Result<Tensor> {
    let (mut x, mut basis) = (b.zeros_like()?, Basis::empty(&b)?);
    let (mut residual, mut before) = (b.clone(), f64::INFINITY);
    loop {
        // A cycle that gains nothing would be repeated for ever.
        let now = norm(&residual)?;
        if run.iterations_left == 0 || !(run.goal < now && now < (1. - 1e-6) * before) {
            return Ok(x);
        }
        let step = gmres_cycle(run, &mut basis, residual.div(now)?, now)?;
        x = x.add((run.precondition)(&step)?)?.compute()?;
        (residual, before) = (b.sub((run.times)(&x)?)?, now);
    }
}

/// The best step, before preconditioning, for a residual of this `size` and `direction`.
fn gmres_cycle(
    run: &mut Run,
    basis: &mut Basis,
    mut direction: Tensor,
    size: f64,
) -> Result<Tensor> {
    // Rotations keep the small least-squares problem triangular, and its last side is the residual.
    let (mut columns, mut rotations, mut sides) = (Vec::new(), Vec::<[f64; 2]>::new(), vec![size]);
    basis.truncate(0);
    for step in 0..run.restart.min(run.iterations_left).min(direction.numel()?) {
        run.iterations_left -= 1;
        direction = direction.compute()?;
        basis.push(&direction)?;
        let split = basis.split(&(run.times)(&(run.precondition)(&direction)?)?, 0.1)?;
        let mut column = split.coordinates;
        let noise = f64::EPSILON * column.iter().fold(split.norm, |all, &part| all.hypot(part));
        for (at, [cos, sin]) in rotations.iter().enumerate() {
            let (upper, lower) = (column[at], column[at + 1]);
            (column[at], column[at + 1]) = (cos * upper + sin * lower, cos * lower - sin * upper);
        }
        let pivot = column[step].hypot(split.norm);
        if pivot <= noise || !pivot.is_finite() {
            break;
        }
        let [cos, sin] = [column[step] / pivot, split.norm / pivot];
        column[step] = pivot;
        sides.push(-sin * sides[step]);
        sides[step] *= cos;
        rotations.push([cos, sin]);
        columns.push(column);
        if sides[step + 1].abs() <= run.goal || split.norm <= noise {
            break;
        }
        direction = split.rest.div(split.norm)?;
    }
    sides.truncate(columns.len());
    for (step, column) in columns.iter().enumerate().rev() {
        sides[step] /= column[step];
        (0..step).for_each(|at| sides[at] -= column[at] * sides[step]);
    }
    basis.truncate(columns.len());
    Tensor::new(sides, direction.device())?.matmul(&basis.rows())
}
