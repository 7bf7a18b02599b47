//! Roots and least squares of a closure, by its sparse Jacobian, with implicit gradients.

mod least_squares;
mod newton;

use std::sync::Arc;

pub use least_squares::{least_squares, least_squares_with};
pub use newton::{newton, newton_with};
use rushlight_dense::ensure;

use super::checks::check_dtype;
use super::iteration::check_tolerance;
use crate::autograd::{Plan, Recording, SparseJacobian};
use crate::options::{kept, options};
use crate::{Result, Tensor};

options! {
    /// The options of [`newton_with`] and [`least_squares_with`].
    NewtonOptions {
        /// Stops once a step is this small beside the unknowns. Default: the square root of the
        /// dtype's precision, which is 1.5e-8 for `F64` and 3.5e-4 for `F32`.
        tolerance(f64 => Some): Option<f64> = None;
        /// Also stops once no residual is larger than this. Default: 0.
        residual: f64 = 0.;
        /// The most Jacobians to compute. Default: 200.
        max_iterations: usize = 200;
        /// The closure's prepared Jacobian, so that many calls share its pattern and colouring, and
        /// the ordering of its factors.
        jacobian(&SparseJacobian => kept): Option<SparseJacobian> = None;
    }
}

/// A closure, and what is kept from one of its points to the next.
struct Problem<'a> {
    function: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>,
    options: NewtonOptions,
    guess: Tensor,
    plan: Option<Arc<Plan>>,
    /// The precision of the unknowns.
    epsilon: f64,
    tolerance: f64,
}

/// One run of the closure. The vectors have the unknowns' dtype, and no graph.
struct Point {
    recording: Recording,
    unknowns: Tensor,
    residuals: Tensor,
    /// The largest magnitude of a residual.
    worst: f64,
}

impl<'a> Problem<'a> {
    /// The problem, and its first point.
    fn start(
        function: &'a mut dyn FnMut(&Tensor) -> Result<Tensor>,
        guess: &Tensor,
        options: NewtonOptions,
    ) -> Result<(Self, Point)> {
        let (dtype, residual) = (guess.dtype(), options.residual);
        check_dtype(dtype)?;
        let epsilon = dtype.epsilon();
        let tolerance = options.tolerance.unwrap_or(epsilon.sqrt());
        check_tolerance(tolerance)?;
        ensure!(residual >= 0., Argument, "the residual must be 0 or more, got {residual}");
        let (guess, plan) = (guess.detach(), options.jacobian.clone().map(|it| it.0));
        let unknowns = guess.numbers()?.flatten_all()?;
        ensure!(largest(&unknowns)?.is_finite(), Numerical, "the guess holds a NaN or an infinity");

        let tolerance = tolerance.max(epsilon);
        let mut problem = Self { function, options, guess, plan, epsilon, tolerance };
        let point = problem.at(unknowns)?;
        ensure!(
            point.worst.is_finite(),
            Numerical,
            "the closure gives a NaN or an infinity at the guess"
        );
        Ok((problem, point))
    }

    fn at(&mut self, unknowns: Tensor) -> Result<Point> {
        let unknowns = unknowns.compute()?;
        let recording = Recording::of(&mut *self.function, &self.guess.slot().holding(&unknowns)?)?;
        let residuals = recording.output.detach().numbers()?.flatten_all()?;
        let residuals = residuals.to_dtype(unknowns.dtype())?.compute()?;
        Ok(Point { worst: largest(&residuals)?, recording, unknowns, residuals })
    }

    /// The point that lies `step` away from `point`.
    fn beside(&mut self, point: &Point, step: &Tensor) -> Result<Point> {
        let moved = self.at(point.unknowns.add(step)?)?;
        let [before, now] = [point, &moved].map(|it| it.residuals.shape()[0]);
        ensure!(before == now, Shape, "the closure gave {before} numbers, and then {now}");
        Ok(moved)
    }

    fn jacobian(&mut self, point: &Point, iteration: usize) -> Result<Tensor> {
        let is_given = self.options.jacobian.is_some();
        let (plan, jacobian) =
            Plan::matrix_by(self.plan.as_ref(), is_given, &point.recording, false)?;
        self.plan = Some(plan);
        ensure!(
            largest(&jacobian.values()?)?.is_finite(),
            Numerical,
            "the Jacobian holds a NaN or an infinity after {iteration} iterations; start elsewhere"
        );
        Ok(jacobian)
    }

    /// A size for unknowns that tend to zero, beside which no step would ever be small.
    fn least_size(&self) -> Result<f64> {
        Ok(self.epsilon * largest(&self.guess.numbers()?)?.min(1.))
    }

    fn is_met_by(&self, point: &Point) -> bool {
        point.worst <= self.options.residual
    }
}

impl Point {
    /// The unknowns in the form of the guess, with no graph.
    fn constant(&self) -> Tensor {
        self.recording.variable.detach()
    }
}

/// The largest magnitude in `x`, or NaN if it holds one.
fn largest(x: &Tensor) -> Result<f64> {
    if x.numel()? == 0 { Ok(0.) } else { x.abs()?.amax_all()?.item() }
}

fn length(x: &Tensor) -> Result<f64> {
    x.norm_all(2.)?.item()
}
