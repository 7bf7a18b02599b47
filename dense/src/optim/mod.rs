//! Optimizer steps, each one pass over the parameter and its moments.

mod cpu;
mod cuda;

use crate::{Array, Device, Dims, Indices, Result, ensure};

/// How a gradient `g` becomes the direction in which an element moves.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    /// `g` itself. Keeps no moment.
    Gradient,
    /// Keeps `v = momentum * v + intake * g`, and gives `v`.
    Momentum {
        /// The share of `v` that stays.
        momentum: f64,
        /// The share of `g` that joins it.
        intake: f64,
        /// Gives `g + momentum * v` instead.
        nesterov: bool,
    },
    /// Keeps running means `m` of `g` and `v` of its square, and gives `m / (sqrt(v) + eps)`.
    Adam {
        /// The shares of `m` and `v` that stay.
        betas: [f64; 2],
        /// Keeps the divisor away from zero.
        eps: f64,
        /// Also keeps the largest `v` so far, and divides by its root instead.
        amsgrad: bool,
    },
    /// Keeps the sum `s` of the squares of `g`, and gives `g / (sqrt(s) + eps)`.
    Adagrad {
        /// Keeps the divisor away from zero.
        eps: f64,
    },
}

/// The step `x = shrink * x - rate * direction(gradient + decay * x)`.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// What is made of the gradient.
    pub direction: Direction,
    /// The length of the step.
    pub rate: f64,
    /// Weight decay that passes through the moments.
    pub decay: f64,
    /// Weight decay that does not.
    pub shrink: f64,
}

impl Step {
    /// Updates `parameter` and its `moments`, which have its shape and the widened dtype.
    ///
    /// With `rows`, which must rise, `grad` has only those rows and no other is touched.
    pub fn apply(
        self,
        parameter: &mut Array,
        moments: &mut [&mut Array],
        grad: &Array,
        rows: Option<&Indices>,
    ) -> Result<()> {
        let mut expected = Dims::from_slice(parameter.shape());
        if let Some(rows) = rows {
            expected[0] = rows.len();
        }
        ensure!(
            grad.shape() == &expected[..]
                && moments.iter().all(|moment| moment.shape() == parameter.shape()),
            Shape,
            "the parameter's pattern changed during the step"
        );
        if grad.numel() == 0 {
            return Ok(());
        }
        let grad = grad.packed(parameter.dtype().widened())?;
        moments.iter_mut().try_for_each(|moment| moment.make_writable())?;
        parameter.make_writable()?;
        let pass = Pass { step: self, parameter, moments, grad: &grad, rows };
        if grad.device() != Device::Cpu {
            return pass.on_gpu();
        }
        pass.on_cpu();
        Ok(())
    }
}

/// A step and its checked arrays.
struct Pass<'a, 'm> {
    step: Step,
    parameter: &'a mut Array,
    moments: &'a mut [&'m mut Array],
    grad: &'a Array,
    rows: Option<&'a Indices>,
}
