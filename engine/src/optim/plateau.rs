//! A learning rate that falls when a metric stops getting better.

use rushlight_dense::{bail, ensure};

use super::Optimizer;
use crate::options::{check_amount, options};
use crate::tensor::call;
use crate::{Device, Result, Tensor};

options! {
    /// The options of [`ReduceLrOnPlateau::new_with`].
    PlateauOptions {
        /// Whether a larger metric is better, as an accuracy is. Default: false.
        maximize: bool = false;
        /// What the rates are multiplied by. Default: 0.1.
        factor: f64 = 0.1;
        /// How many epochs in a row may pass without a gain. Default: 10.
        patience: usize = 10;
        /// By how much the best metric must be beaten. Default: 1e-4.
        threshold: f64 = 1e-4;
        /// Whether that is a share of the best metric's size. Default: true.
        relative: bool = true;
        /// The epochs after a fall that don't count. Default: 0.
        cooldown: usize = 0;
        /// No rate falls below this. Default: 0.
        min_lr: f64 = 0.;
        /// A rate that would fall by this or less stays. Default: 1e-8.
        eps: f64 = 1e-8;
    }
}

/// Lowers an optimizer's learning rates when a metric has stopped getting better.
///
/// To resume a run, give [`state`](Self::state) to [`Checkpoint::with`](crate::io::Checkpoint::with),
/// and later to [`load_state`](Self::load_state). The optimizer saves the rates.
///
/// ```
/// # use rushlight::optim::{Optimizer, PlateauOptions, ReduceLrOnPlateau, Sgd};
/// # use rushlight::{Device, Tensor};
/// # let weight = Tensor::new([1f32], Device::Cpu)?.requires_grad_(true)?;
/// let mut optimizer = Sgd::new([weight], 1.);
/// let mut plateau = ReduceLrOnPlateau::new_with(PlateauOptions::new().patience(1))?;
/// for validation_loss in [3., 2., 2.5, 2.1] {
///     plateau.step(&mut optimizer, validation_loss)?;
/// }
/// assert_eq!(optimizer.learning_rates(), [0.1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReduceLrOnPlateau {
    options: PlateauOptions,
    /// Negated if a larger metric is better.
    lowest: f64,
    bad_epochs: usize,
    cooldown_left: usize,
}

impl Default for ReduceLrOnPlateau {
    fn default() -> Self {
        let options = PlateauOptions::new();
        Self { options, lowest: f64::INFINITY, bad_epochs: 0, cooldown_left: 0 }
    }
}

impl ReduceLrOnPlateau {
    /// A tenth of the rates after more than ten epochs without a lower metric.
    pub fn new() -> Self {
        Self::default()
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(options: PlateauOptions) -> Result<Self> {
        call("ReduceLrOnPlateau::new", || {
            let factor = options.factor;
            ensure!(
                (0. ..1.).contains(&factor),
                Argument,
                "factor must be in [0, 1), got {factor}"
            );
            check_amount("threshold", options.threshold)?;
            check_amount("min_lr", options.min_lr)?;
            check_amount("eps", options.eps)?;
            Ok(Self { options, ..Self::new() })
        })
    }

    /// Takes an epoch's `metric`, and lowers the rates if it is time. NaN is no gain.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized), metric: f64) -> Result<()> {
        let PlateauOptions { maximize, factor, threshold, min_lr, eps, .. } = self.options;
        let loss = if maximize { -metric } else { metric };
        let to_beat = match self.options.relative && self.lowest.is_finite() {
            true => self.lowest * (1. - threshold.copysign(self.lowest)),
            false => self.lowest - threshold,
        };
        self.bad_epochs = self.bad_epochs.saturating_add(1);
        if loss < to_beat {
            (self.lowest, self.bad_epochs) = (loss, 0);
        }
        if self.cooldown_left > 0 {
            (self.cooldown_left, self.bad_epochs) = (self.cooldown_left - 1, 0);
        }
        if self.bad_epochs <= self.options.patience {
            return Ok(());
        }
        (self.cooldown_left, self.bad_epochs) = (self.options.cooldown, 0);
        let mut rates = optimizer.learning_rates();
        for rate in &mut rates {
            let lowered = (*rate * factor).max(min_lr);
            if *rate - lowered > eps {
                *rate = lowered;
            }
        }
        call("ReduceLrOnPlateau::step", || optimizer.set_learning_rates(&rates))
    }

    /// The best metric and the counts of epochs, as a vector on the CPU.
    #[track_caller]
    pub fn state(&self) -> Result<Tensor> {
        Tensor::new([self.lowest, self.bad_epochs as f64, self.cooldown_left as f64], Device::Cpu)
    }

    /// Goes on from a [`state`](Self::state).
    #[track_caller]
    pub fn load_state(&mut self, state: &Tensor) -> Result<()> {
        call("ReduceLrOnPlateau::load_state", || {
            let is_count = |number: f64| number >= 0. && number.fract() == 0.;
            match state.to_vec::<f64>()?[..] {
                [lowest, bad, left] if !lowest.is_nan() && is_count(bad) && is_count(left) => {
                    (self.lowest, self.bad_epochs) = (lowest, bad as usize);
                    self.cooldown_left = left as usize;
                    Ok(())
                }
                _ => bail!(Argument, "needs what `state` gave, got {state}"),
            }
        })
    }
}
