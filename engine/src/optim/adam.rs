//! Adam and AdamW.

use rushlight_dense::ensure;
use rushlight_dense::optim::{Direction, Step};

use super::declare::optimizer;
use super::rule::{Rule, StepContext};
use crate::Result;
use crate::options::check_amount;

#[derive(Debug)]
struct Settings {
    betas: [f64; 2],
    eps: f64,
    amsgrad: bool,
    /// Whether weight decay shrinks the parameter instead of joining the gradient.
    decoupled: bool,
}

const DEFAULT: Settings =
    Settings { betas: [0.9, 0.999], eps: 1e-8, amsgrad: false, decoupled: false };

optimizer! {
    /// Adam (Kingma and Ba 2015). Weight decay is added to the gradient.
    ///
    /// Under a row-sparse gradient it is PyTorch's `SparseAdam`.
    Adam, Settings = DEFAULT, weight_decay = 0.0
}

optimizer! {
    /// Adam with weight decay that shrinks the parameter directly (Loshchilov and Hutter 2019).
    AdamW, Settings = Settings { decoupled: true, ..DEFAULT }, weight_decay = 0.01
}

macro_rules! settings {
    ($($name:ident),+) => {$(
        impl $name {
            /// The shares of the gradient's running mean, and of its square's, that stay in each
            /// step. The defaults are 0.9 and 0.999.
            #[must_use]
            pub fn betas(mut self, beta1: f64, beta2: f64) -> Self {
                self.rule.betas = [beta1, beta2];
                self
            }

            /// What is added to the divisor. The default is 1e-8.
            #[must_use]
            pub fn eps(mut self, eps: f64) -> Self {
                self.rule.eps = eps;
                self
            }

            /// Whether the divisor comes from the largest running mean of squares so far (Reddi et
            /// al. 2018). The default is false.
            #[must_use]
            pub fn amsgrad(mut self, amsgrad: bool) -> Self {
                self.rule.amsgrad = amsgrad;
                self
            }
        }
    )+};
}

settings!(Adam, AdamW);

impl Rule for Settings {
    fn check(&self) -> Result<()> {
        let betas = self.betas;
        let are_valid = betas.iter().all(|beta| (0. ..1.).contains(beta));
        ensure!(are_valid, Argument, "each beta must be at least 0 and below 1, got {betas:?}");
        check_amount("eps", self.eps)
    }

    fn moments(&self) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][..2 + usize::from(self.amsgrad)]
    }

    fn step(&self, context: StepContext) -> Step {
        let StepContext { rate, weight_decay, number, row_sparse } = context;
        // Both corrections for the moments' start at zero fold into the rate and eps.
        let [first, second] = self.betas.map(|beta| 1. - beta.powf(number));
        // `SparseAdam` adds eps before it corrects the divisor, and `Adam` after.
        let eps = if row_sparse { self.eps } else { self.eps * second.sqrt() };
        let (decay, shrink) =
            if self.decoupled { (0., 1. - rate * weight_decay) } else { (weight_decay, 1.) };
        let direction = Direction::Adam { betas: self.betas, eps, amsgrad: self.amsgrad };
        Step { direction, rate: rate * second.sqrt() / first, decay, shrink }
    }
}
