//! What sets one optimizer apart from another.

use rushlight_dense::optim::Step;

use crate::Result;

/// The circumstances of one parameter's step.
#[derive(Clone, Copy)]
pub(super) struct StepContext {
    pub(super) rate: f64,
    pub(super) weight_decay: f64,
    /// The number of this step, from 1.
    pub(super) number: f64,
    pub(super) row_sparse: bool,
}

/// An optimizer's own settings.
pub(super) trait Rule {
    /// Fails on a setting that is out of range.
    fn check(&self) -> Result<()>;

    /// PyTorch's names for the arrays that the kernel keeps.
    fn moments(&self) -> &'static [&'static str];

    fn step(&self, context: StepContext) -> Step;
}
