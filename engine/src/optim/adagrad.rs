//! Adagrad.

use rushlight_dense::optim::{Direction, Step};

use super::declare::optimizer;
use super::rule::{Rule, StepContext};
use crate::Result;
use crate::options::check_amount;

#[derive(Debug)]
struct Settings {
    lr_decay: f64,
    eps: f64,
}

optimizer! {
    /// Adagrad (Duchi et al. 2011): each element's steps shrink as its squared gradients add up.
    Adagrad, Settings = Settings { lr_decay: 0., eps: 1e-10 }, weight_decay = 0.0
}

impl Adagrad {
    /// After `n` steps, the learning rate is divided by `1 + n * lr_decay`. The default is 0.
    #[must_use]
    pub fn lr_decay(mut self, lr_decay: f64) -> Self {
        self.rule.lr_decay = lr_decay;
        self
    }

    /// What is added to the divisor. The default is 1e-10.
    #[must_use]
    pub fn eps(mut self, eps: f64) -> Self {
        self.rule.eps = eps;
        self
    }
}

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        check_amount("lr_decay", self.lr_decay)?;
        check_amount("eps", self.eps)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["sum"]
    }

    fn step(&self, context: StepContext) -> Step {
        let rate = context.rate / (1. + (context.number - 1.) * self.lr_decay);
        let direction = Direction::Adagrad { eps: self.eps };
        Step { direction, rate, decay: context.weight_decay, shrink: 1. }
    }
}
