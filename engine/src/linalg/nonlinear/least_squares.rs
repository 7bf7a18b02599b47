//! Nonlinear least squares by the method of Levenberg and Marquardt.

use rushlight_dense::{bail, ensure, error};

use super::{NewtonOptions, Point, Problem, largest, length};
use crate::autograd::Plan;
use crate::linalg::{LstsqOptions, lstsq_with, lu_factor};
use crate::tensor::{call, is_grad_enabled};
use crate::{ErrorKind, Result, Tensor};

/// The first damping, beside columns of length 1.
const FIRST_DAMPING: f64 = 1e-3;

/// A step is taken if the sum of squares falls by this share of what the Jacobian promised.
const LEAST_GAIN: f64 = 1e-4;

/// The last step gains next to nothing, or towards a sum of zero more than 1 - 1/e² of it. Near a
/// pole steps are short too, but gain a share in between.
const FINAL_GAIN: f64 = 0.8;

/// The `u` near `guess` at which the sum of the squares of `f(u)` is least, by the method of
/// Levenberg and Marquardt on the sparse [Jacobian](crate::autograd::sparse_jacobian).
///
/// `f` returns any number of residuals, and the result has the form of `guess`, which is `F32` or
/// `F64`. A failure to converge is an error.
///
/// Gradients of any order reach the tensors that `f` captures, by one solve with the exact Hessian of
/// the sum. If the minimum is not unique they don't exist, and backward is an error.
///
/// ```
/// # use rushlight::{Device, Tensor, linalg};
/// let times = Tensor::new([0f64, 1., 2.], Device::Cpu)?;
/// let measured = Tensor::new([3f64, 1.5, 0.75], Device::Cpu)?;
/// let misfit = |p: &Tensor| p.i(1)?.pow(&times)?.mul(p.i(0)?)?.sub(&measured);
/// let fitted = linalg::least_squares(misfit, &Tensor::new([1f64, 1.], Device::Cpu)?)?;
/// assert_eq!(fitted.to_vec::<f32>()?, [3., 0.5]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn least_squares(f: impl FnMut(&Tensor) -> Result<Tensor>, guess: &Tensor) -> Result<Tensor> {
    least_squares_with(f, guess, NewtonOptions::new())
}

/// [`least_squares`] with options.
#[track_caller]
pub fn least_squares_with(
    mut f: impl FnMut(&Tensor) -> Result<Tensor>,
    guess: &Tensor,
    options: NewtonOptions,
) -> Result<Tensor> {
    call("linalg::least_squares", || minimum(Problem::start(&mut f, guess, options)?))
}

fn minimum((mut problem, point): (Problem<'_>, Point)) -> Result<Tensor> {
    let point = problem.descend(point)?;
    if !point.recording.is_wanted {
        return Ok(point.constant());
    }
    // A minimum is a root of the gradient.
    let slope = point.recording.gradient(&point.recording.output)?;
    Ok(slope.into_root("LeastSquaresBackward", |slope, gradient| {
        let hessian = Plan::find(slope)?.matrix(slope, is_grad_enabled())?;
        let factors = lu_factor(&hessian).map_err(|cause| match cause.kind() {
            ErrorKind::Numerical => error!(
                Numerical,
                "the minimum has no gradient, since the Hessian there is singular or not finite; add \
                 residuals that fix every unknown"
            ),
            _ => cause,
        })?;
        factors.solve_transposed(gradient)
    }))
}

/// The residuals near a point, as a linear function of unknowns in units of their own.
struct Model {
    /// The Jacobian with its columns divided by the `scales`.
    matrix: Tensor,
    scales: Tensor,
    /// The length of the unknowns in these units, and that of the residuals.
    size: f64,
    misfit: f64,
}

/// A step that was tried. Changes are shares of the sum of squares before it.
struct Trial {
    point: Point,
    length: f64,
    promised: f64,
    gained: f64,
    /// The change that rounding the residuals could make.
    noise: f64,
}

impl Problem<'_> {
    fn descend(&mut self, mut point: Point) -> Result<Point> {
        let (allowed, mut damping) = (self.options.max_iterations, Damping::new(self.epsilon));
        let (mut scales, mut peaks) = (point.unknowns.zeros_like()?, point.unknowns.zeros_like()?);
        let mut last_length = f64::INFINITY;
        for iteration in 0..allowed {
            if self.is_met_by(&point) || point.unknowns.numel()? == 0 {
                return Ok(point);
            }
            let jacobian = self.jacobian(&point, iteration)?;
            let lengths = jacobian.norm(2., 0)?;
            // An unknown whose column fades would leap, were it measured by that column alone.
            (scales, peaks) = (lengths.maximum(scales.div(2)?)?, lengths.maximum(&peaks)?);
            let model = self.model(&point, &jacobian, &scales)?;
            let is_negligible = model.misfit <= self.least_size()? * length(&lengths)?;
            let taken = loop {
                let trial = self.try_step(&point, &model, damping.value)?;
                let is_blind = trial.promised <= trial.noise;
                // Below the noise the sum tells nothing, but shrinking steps still gain digits.
                let helps = match is_blind {
                    true => trial.gained >= -trial.noise && trial.length < 0.9 * last_length,
                    false => trial.gained > LEAST_GAIN * trial.promised,
                };
                if trial.length <= self.tolerance * model.size || (is_blind && !helps) {
                    // The damping alone may have made it short.
                    let fresh = self.model(&point, &jacobian, &lengths)?;
                    let bold = self.try_step(&point, &fresh, damping.least)?;
                    let gains = bold.gained > bold.noise;
                    let is_midway = (self.tolerance.sqrt()..FINAL_GAIN).contains(&bold.gained);
                    if gains && (is_midway || bold.length > self.tolerance * fresh.size) {
                        (scales, damping.value) = (lengths, damping.least);
                        break bold;
                    }
                    let is_short = bold.length <= self.tolerance * fresh.size;
                    if is_short && bold.gained >= -bold.noise {
                        return Ok(bold.point);
                    }
                    self.check_level(&point, &jacobian, &peaks, iteration)?;
                    return Ok(if helps { trial.point } else { point });
                }
                if helps {
                    damping.ease(if is_blind { 1. } else { trial.gained / trial.promised });
                    break trial;
                }
                damping.stiffen();
            };
            // Towards a singular minimum at zero, even the least damping slows the steps to a crawl.
            if is_negligible && damping.value <= damping.least && taken.gained < 0.5 {
                return Ok(taken.point);
            }
            (point, last_length) = (taken.point, taken.length);
        }
        if self.is_met_by(&point) {
            return Ok(point);
        }
        bail!(
            Numerical,
            "did not converge: after {allowed} iterations the residuals have the norm {:.2e}; start \
             nearer to a minimum, or raise `max_iterations`",
            length(&point.residuals)?
        )
    }

    fn model(&self, point: &Point, jacobian: &Tensor, scales: &Tensor) -> Result<Model> {
        let size = length(&point.unknowns.abs()?.add(self.least_size()?)?.mul(scales)?)?;
        let scales = scales.eq(0)?.where_cond(1, scales)?.compute()?;
        Ok(Model {
            matrix: jacobian.div(&scales)?,
            scales,
            size,
            misfit: length(&point.residuals)?,
        })
    }

    fn try_step(&mut self, from: &Point, model: &Model, damping: f64) -> Result<Trial> {
        let Model { matrix, scales, size, misfit } = model;
        let options = LstsqOptions::new().damping(damping.sqrt());
        let step = lstsq_with(matrix, &from.residuals.neg()?, options)?;
        let point = self.beside(from, &step.div(scales)?)?;
        let (change, stride) = (length(&matrix.matmul(&step)?)? / misfit, length(&step)?);
        let left = if point.worst.is_finite() { length(&point.residuals)? } else { f64::INFINITY };
        Ok(Trial {
            point,
            length: stride,
            promised: change.powi(2) + 2. * damping * (stride / misfit).powi(2),
            gained: 1. - (left / misfit).powi(2),
            noise: 8. * self.epsilon * (1. + size / misfit),
        })
    }

    /// Fails unless the sum has no slope at `point`, beside the `peaks` of the columns' lengths.
    fn check_level(
        &self,
        point: &Point,
        jacobian: &Tensor,
        peaks: &Tensor,
        iteration: usize,
    ) -> Result<()> {
        let Model { matrix, size, misfit, .. } = self.model(point, jacobian, peaks)?;
        let slope = largest(&point.residuals.matmul(&matrix)?)?;
        ensure!(
            slope
                <= self.tolerance.max(self.epsilon.sqrt()).sqrt() * misfit + self.tolerance * size,
            Numerical,
            "did not converge: after {iteration} iterations no step helps, though the residuals, of \
             norm {misfit:.2e}, are not least; the closure may have a kink or a NaN nearby"
        );
        Ok(())
    }
}

/// How strongly long steps are held back. It changes the faster, the longer it keeps its direction.
struct Damping {
    value: f64,
    least: f64,
    /// The next factors down and up.
    factors: [f64; 2],
}

impl Damping {
    const FACTORS: [f64; 2] = [3., 2.];

    fn new(least: f64) -> Self {
        Self { value: FIRST_DAMPING, least, factors: Self::FACTORS }
    }

    /// After a step that gained this `share` of its promise, by Nielsen's rule.
    fn ease(&mut self, share: f64) {
        let [down, _] = std::mem::replace(&mut self.factors, Self::FACTORS);
        self.value = (self.value * (1. - (2. * share - 1.).powi(3)).max(1. / down)).max(self.least);
        if share > 0.9 {
            self.factors[0] = 3. * down;
        }
    }

    /// After a step that was refused.
    fn stiffen(&mut self) {
        self.value *= self.factors[1];
        self.factors = [Self::FACTORS[0], 2. * self.factors[1]];
    }
}
