//! Stochastic gradient descent.

use rushlight_dense::ensure;
use rushlight_dense::optim::{Direction, Step};

use super::declare::optimizer;
use super::rule::{Rule, StepContext};
use crate::Result;
use crate::options::{check_amount, check_share};

#[derive(Debug, Default)]
struct Settings {
    momentum: f64,
    dampening: f64,
    nesterov: bool,
}

optimizer! {
    /// Stochastic gradient descent, with momentum on request.
    ///
    /// Under a row-sparse gradient, momentum moves a row only in the steps that list it.
    Sgd, Settings = Settings::default(), weight_decay = 0.0
}

impl Sgd {
    /// The share of the last step's velocity that stays. The default is 0.
    #[must_use]
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.rule.momentum = momentum;
        self
    }

    /// The share of the gradient that the velocity leaves out after the first step. The default is 0.
    #[must_use]
    pub fn dampening(mut self, dampening: f64) -> Self {
        self.rule.dampening = dampening;
        self
    }

    /// Whether to look ahead along the velocity, which needs momentum and no dampening.
    #[must_use]
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        let Self { momentum, dampening, nesterov } = *self;
        check_amount("the momentum", momentum)?;
        check_share("the dampening", dampening)?;
        ensure!(
            !nesterov || (momentum > 0. && dampening == 0.),
            Argument,
            "Nesterov needs a momentum above 0 and no dampening, got {momentum} and {dampening}"
        );
        Ok(())
    }

    fn moments(&self) -> &'static [&'static str] {
        if self.momentum == 0. { &[] } else { &["momentum_buffer"] }
    }

    fn step(&self, context: StepContext) -> Step {
        let Self { momentum, dampening, nesterov } = *self;
        let intake = if context.number == 1. { 1. } else { 1. - dampening };
        let direction = match self.moments() {
            [] => Direction::Gradient,
            _ => Direction::Momentum { momentum, intake, nesterov },
        };
        Step { direction, rate: context.rate, decay: context.weight_decay, shrink: 1. }
    }
}
