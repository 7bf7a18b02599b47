//! One traced run of a function whose Jacobian is wanted.

use std::slice::from_ref;

use rushlight_autograd::next_sequence;
use rushlight_dense::ensure;

use crate::autograd::functional::{Traced, check_single};
use crate::autograd::pull_back;
use crate::modes::enable_grad;
use crate::tensor::with_tracing;
use crate::{Result, Tensor};

/// The graph from a variable to an output.
#[derive(Clone)]
pub(crate) struct Recording {
    /// The sequence at which it began.
    pub(crate) first: u64,
    pub(crate) variable: Tensor,
    pub(crate) output: Tensor,
    /// Whether the output is a gradient by the variable, so that its Jacobian is symmetric.
    pub(super) is_gradient: bool,
    /// Whether a graph outside wants gradients from what is derived from this one.
    pub(crate) is_wanted: bool,
}

impl Recording {
    /// That of `f` at `x`.
    pub(crate) fn of(f: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Self> {
        let first = next_sequence();
        let Traced { mut variables, outputs, is_recorded } =
            with_tracing(true, || Traced::new(|inputs| f(&inputs[0]), from_ref(&x), &[]))?;
        let (variable, output) = (variables.remove(0), enable_grad(|| outputs[0].snapshot()));
        let dtype = output.dtype();
        ensure!(dtype.is_float(), DType, "the closure returns {dtype}, which has no derivative");
        variable.device().expect_same(output.device())?;
        Ok(Self { first, variable, output, is_gradient: false, is_wanted: is_recorded })
    }

    /// That of the gradient of the one-element `f` at `x`.
    pub(super) fn of_gradient(
        f: impl FnOnce(&Tensor) -> Result<Tensor>,
        x: &Tensor,
    ) -> Result<Self> {
        let recording = Self::of(f, x)?;
        check_single(&recording.output)?;
        recording.gradient(&recording.output.slot().filled(1.)?)
    }

    /// That of the gradient of a function whose own gradient by the output is `seed`.
    pub(crate) fn gradient(&self, seed: &Tensor) -> Result<Self> {
        let pass = || pull_back([(&self.output, seed)], &[&self.variable], true);
        let output = with_tracing(true, || enable_grad(pass))?.remove(0);
        Ok(Self { output, is_gradient: true, ..self.clone() })
    }
}
