//! Learning rates that follow the count of steps or epochs.

use std::f64::consts::PI;

use rushlight_dense::ensure;

use super::Optimizer;
use crate::Result;
use crate::options::{check_amount, check_share};
use crate::tensor::call;

/// Sets an optimizer's learning rates for a given time, counted in steps or epochs from 0.
///
/// It starts from the rates that the optimizer has when the schedule is made, and has no other
/// state. Made right after a checkpoint is restored, it starts where that run's schedule did.
///
/// ```
/// # use rushlight::optim::{Optimizer, Schedule, Sgd};
/// # use rushlight::{Device, Tensor};
/// # let weight = Tensor::new([1f32], Device::Cpu)?.requires_grad_(true)?;
/// let mut optimizer = Sgd::new([weight], 1.);
/// let schedule = Schedule::step(&optimizer, 2, 0.1).warmup(2, 0.5);
/// for (epoch, rate) in [0.5, 0.75, 1., 1., 0.1].into_iter().enumerate() {
///     schedule.apply(&mut optimizer, epoch)?;
///     assert_eq!(optimizer.learning_rates(), [rate]);
/// }
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Schedule {
    initial_rates: Vec<f64>,
    curve: Curve,
    warmup: usize,
    start_factor: f64,
}

#[derive(Clone, Copy, Debug)]
enum Curve {
    Step { step_size: usize, gamma: f64 },
    Cosine { t_max: usize, eta_min: f64 },
}

impl Schedule {
    fn new(optimizer: &(impl Optimizer + ?Sized), curve: Curve) -> Self {
        Self { initial_rates: optimizer.initial_rates(), curve, warmup: 0, start_factor: 1. }
    }

    /// Keeps the rates as they are, for a [`warmup`](Self::warmup) alone.
    pub fn constant(optimizer: &(impl Optimizer + ?Sized)) -> Self {
        Self::step(optimizer, 1, 1.)
    }

    /// Multiplies the rates by `gamma` after every `step_size`, like PyTorch's `StepLR`.
    pub fn step(optimizer: &(impl Optimizer + ?Sized), step_size: usize, gamma: f64) -> Self {
        Self::new(optimizer, Curve::Step { step_size, gamma })
    }

    /// Lowers the rates along half a cosine to `eta_min` at `t_max`, like PyTorch's
    /// `CosineAnnealingLR`. After that they stay there.
    pub fn cosine(optimizer: &(impl Optimizer + ?Sized), t_max: usize, eta_min: f64) -> Self {
        Self::new(optimizer, Curve::Cosine { t_max, eta_min })
    }

    /// First raises the rates in a line from `start_factor` of them, like PyTorch's `LinearLR`.
    /// The rest of the schedule starts `length` later.
    #[must_use]
    pub fn warmup(self, length: usize, start_factor: f64) -> Self {
        Self { warmup: length, start_factor, ..self }
    }

    /// Gives `optimizer` the rates for `time`.
    #[track_caller]
    pub fn apply(&self, optimizer: &mut (impl Optimizer + ?Sized), time: usize) -> Result<()> {
        call("Schedule::apply", || {
            self.check()?;
            let rates = self.initial_rates.iter().map(|&initial| self.rate(initial, time));
            optimizer.set_scheduled_rates(&rates.collect::<Vec<_>>(), &self.initial_rates)
        })
    }

    fn check(&self) -> Result<()> {
        let (names, length, setting) = match self.curve {
            Curve::Step { step_size, gamma } => (["step_size", "gamma"], step_size, gamma),
            Curve::Cosine { t_max, eta_min } => (["t_max", "eta_min"], t_max, eta_min),
        };
        ensure!(length > 0, Argument, "{} must be at least 1", names[0]);
        check_amount(names[1], setting)?;
        check_share("start_factor", self.start_factor)
    }

    fn rate(&self, initial: f64, time: usize) -> f64 {
        let Some(time) = time.checked_sub(self.warmup) else {
            let progress = time as f64 / self.warmup as f64;
            return initial * (self.start_factor + (1. - self.start_factor) * progress);
        };
        match self.curve {
            Curve::Step { step_size, gamma } => initial * gamma.powf((time / step_size) as f64),
            Curve::Cosine { t_max, eta_min } => {
                let angle = PI * time.min(t_max) as f64 / t_max as f64;
                eta_min + (initial - eta_min) * (1. + angle.cos()) / 2.
            }
        }
    }
}
