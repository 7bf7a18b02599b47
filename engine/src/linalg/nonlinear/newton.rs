//! Newton's method, damped by Deuflhard's natural monotonicity test.
//!
//! The line search measures a point by the step that the present factors would take from it. Unlike
//! the norm of the residuals, that does not depend on the units of the equations.

use rushlight_dense::{bail, ensure, error};

use super::{NewtonOptions, Point, Problem, largest, length};
use crate::autograd::Plan;
use crate::linalg::{Factorization, lu_factor};
use crate::tensor::{call, is_grad_enabled};
use crate::{ErrorKind, Result, Tensor};

/// The line search gives up below this share of a step.
const LEAST_SHARE: f64 = 1e-12;

/// Near a root of any multiplicity, a correction is less than 1/e of the step before it. Near a
/// pole steps are short too, but do not shrink like that.
const CONTRACTION: f64 = 0.4;

/// How many roundings of its terms a residual may hold.
const ROUNDINGS: f64 = 16.;

/// The `u` with `f(u) = 0`, by Newton's method with a line search from `guess`.
///
/// `f` returns as many numbers as `guess` has, in any shape, and the root has the form of `guess`,
/// which is `F32` or `F64`. The pattern of the [Jacobian](crate::autograd::sparse_jacobian), its
/// colouring and the ordering of its factors are found once.
///
/// Gradients of any order reach the tensors that `f` captures. A backward takes one solve, however
/// many steps the root took. A singular Jacobian and a failure to converge are errors.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let area = Tensor::new([4f64, 25.], Device::Cpu)?.requires_grad_(true)?;
/// let side = linalg::newton(|u| u.square()?.sub(&area), &area.ones_like()?)?;
/// side.sum_all()?.backward()?;
/// assert_eq!(side.to_vec::<f32>()?, [2., 5.]);
/// assert_eq!(area.grad().unwrap().to_vec::<f32>()?, [0.25, 0.1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn newton(f: impl FnMut(&Tensor) -> Result<Tensor>, guess: &Tensor) -> Result<Tensor> {
    newton_with(f, guess, NewtonOptions::new())
}

/// [`newton`] with options.
#[track_caller]
pub fn newton_with(
    mut f: impl FnMut(&Tensor) -> Result<Tensor>,
    guess: &Tensor,
    options: NewtonOptions,
) -> Result<Tensor> {
    call("linalg::newton", || root(Problem::start(&mut f, guess, options)?))
}

fn root((mut problem, point): (Problem<'_>, Point)) -> Result<Tensor> {
    let (equations, unknowns) = (point.residuals.shape()[0], point.unknowns.shape()[0]);
    ensure!(
        equations == unknowns,
        Shape,
        "the closure gives {equations} numbers for {unknowns} unknowns; use `linalg::least_squares`"
    );
    let point = problem.converge(point)?;
    if !point.recording.is_wanted {
        return Ok(point.constant());
    }
    let (plan, is_given) = (problem.plan, problem.options.jacobian.is_some());
    Ok(point.recording.into_root("NewtonBackward", move |recording, gradient| {
        let (_, jacobian) = Plan::matrix_by(plan.as_ref(), is_given, recording, is_grad_enabled())?;
        lu_factor(&jacobian)?.solve_transposed(gradient)
    }))
}

impl Problem<'_> {
    fn converge(&mut self, mut point: Point) -> Result<Point> {
        let (allowed, mut share) = (self.options.max_iterations, 1f64);
        for iteration in 0..allowed {
            if self.is_met_by(&point) {
                return Ok(point);
            }
            let (jacobian, worst) = (self.jacobian(&point, iteration)?, point.worst);
            let factors = lu_factor(&jacobian).map_err(|cause| match cause.kind() {
                ErrorKind::Numerical => error!(
                    Numerical,
                    "the Jacobian is singular after {iteration} iterations, where the largest residual \
                     is {worst:.2e}; start elsewhere, or use `linalg::least_squares`"
                ),
                _ => cause,
            })?;
            let (step, sizes) = (factors.solve(&point.residuals.neg()?)?, jacobian.abs()?);
            let (stride, size) = (largest(&step)?, largest(&point.unknowns)?);
            let is_rounding = stride <= self.tolerance.sqrt() * size
                && self.is_nearly_root(&point, &sizes, ROUNDINGS * self.epsilon)?;
            // A step that no longer helps a point this good is made of roundings.
            let shares = if is_rounding { [1., 1.] } else { [(4. * share).min(1.), LEAST_SHARE] };
            let Some(found) = self.search(&point, &step, &factors, shares)? else {
                ensure!(
                    is_rounding || stride <= self.tolerance * size.max(1.),
                    Numerical,
                    "did not converge: after {iteration} iterations no step along Newton's direction \
                     helps, and the largest residual is {worst:.2e}; there may be no root near the guess"
                );
                return Ok(point);
            };
            (point, share) = (found.point, found.share);
            let size = largest(&point.unknowns)? + self.least_size()?;
            let correction = largest(&found.correction)?;
            if correction <= (self.tolerance * size).min(CONTRACTION * stride)
                && self.is_nearly_root(&point, &sizes, self.tolerance)?
            {
                let last = self.beside(&point, &found.correction)?;
                return Ok(if last.worst.is_finite() { last } else { point });
            }
        }
        if self.is_met_by(&point) {
            return Ok(point);
        }
        bail!(
            Numerical,
            "did not converge: after {allowed} iterations the largest residual is {:.2e}; start \
             nearer to a root, or raise `max_iterations`",
            point.worst
        )
    }

    /// Whether changing each unknown by this `share` could make each equation hold, given the
    /// `sizes` of the Jacobian's entries. This sees a small unknown beside large ones.
    fn is_nearly_root(&self, point: &Point, sizes: &Tensor, share: f64) -> Result<bool> {
        let least = self.epsilon * largest(&point.unknowns)? + share * self.least_size()?;
        let changes = point.unknowns.abs()?.mul(share)?.add(least)?;
        point.residuals.abs()?.le(sizes.matmul(&changes)?)?.all_all()?.item()
    }

    /// The first point along `step`, between two `shares` of it, from which the next step is shorter.
    fn search(
        &mut self,
        from: &Point,
        step: &Tensor,
        factors: &Factorization,
        [mut share, least]: [f64; 2],
    ) -> Result<Option<Found>> {
        let whole = length(step)?;
        while share >= least {
            let point = self.beside(from, &step.mul(share)?)?;
            // The residuals, or the solution for them, may overflow.
            let correction = match factors.solve(&point.residuals.neg()?) {
                Err(error) if error.kind() == ErrorKind::Numerical => None,
                result => Some(result?),
            };
            let Some(correction) = correction else {
                share /= 4.;
                continue;
            };
            if length(&correction)? <= (1. - share / 4.) * whole {
                return Ok(Some(Found { point, share, correction }));
            }
            // The best share if the closure were quadratic along the step.
            let bend = length(&correction.sub(step.mul(1. - share)?)?)?;
            share *= (share * whole / (2. * bend + f64::MIN_POSITIVE)).clamp(0.1, 0.5);
        }
        Ok(None)
    }
}

/// What a line search accepted.
struct Found {
    point: Point,
    /// How much of the step leads there.
    share: f64,
    /// The step from there by the old factors.
    correction: Tensor,
}
