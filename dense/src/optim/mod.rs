//! Optimizer steps, each one pass over the parameter and its moments, and clipping.

mod clip;
mod cpu;
mod cuda;

pub use clip::{clip_to_norm, joint_norm};

use crate::{Array, Backend, Dims, Extent, Indices, Result};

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
    /// Gets all the memory that updating `parameter` and its `moments` needs, and changes no number.
    /// The moments have the parameter's shape and the widened dtype.
    ///
    /// With `rows`, `grad` has only those rows and no other is touched.
    pub fn prepare<'a>(
        self,
        parameter: &'a mut Array,
        mut moments: Vec<&'a mut Array>,
        grad: &Array,
        rows: Option<Indices>,
    ) -> Result<Pass<'a>> {
        let mut expected = Dims::from_slice(parameter.shape());
        if let Some(rows) = &rows {
            rows.check_disjoint(Extent::Below(expected[0]))?;
            rows.on(grad.device())?;
            expected[0] = rows.len();
        }
        assert_eq!(grad.shape(), &expected[..]);
        assert!(moments.iter().all(|moment| moment.shape() == parameter.shape()));
        let grad = grad.packed(parameter.dtype())?.into_owned();
        if grad.numel() > 0 {
            moments.iter_mut().try_for_each(|moment| moment.make_writable())?;
            parameter.make_writable()?;
        }
        Ok(Pass { step: self, parameter, moments, grad, rows })
    }
}

/// A step and its checked arrays.
pub struct Pass<'a> {
    step: Step,
    parameter: &'a mut Array,
    moments: Vec<&'a mut Array>,
    grad: Array,
    rows: Option<Indices>,
}

impl Pass<'_> {
    /// Takes the steps. Only a GPU that is out of order fails.
    pub fn take_all(passes: Vec<Self>) -> Result<()> {
        let mut on_gpus = Vec::new();
        for pass in passes.into_iter().filter(|pass| pass.grad.numel() > 0) {
            match pass.grad.device().backend() {
                Backend::Cpu => pass.on_cpu(),
                Backend::Cuda => on_gpus.push(pass),
            }
        }
        cuda::take_all(on_gpus)
    }
}
