//! Optimizers, schedules and clipping.

mod lbfgs;
mod plateau;
mod recorded;
mod settings;
mod state;

use rushlight::nn::{self, EmbeddingOptions};
use rushlight::optim::{Adagrad, Adam, AdamW, Optimizer, Sgd};
use rushlight::{Result, Tensor};

use crate::common::tensor;

type Maker = fn(&Tensor) -> Box<dyn Optimizer>;

/// The optimizers of `record.py`, under its names.
const OPTIMIZERS: [(&str, Maker); 9] = [
    ("sgd", |w| Box::new(Sgd::new([w], 0.1))),
    ("sgd momentum", |w| {
        Box::new(Sgd::new([w], 0.1).momentum(0.9).dampening(0.2).weight_decay(0.1))
    }),
    ("sgd nesterov", |w| Box::new(Sgd::new([w], 0.1).momentum(0.8).nesterov(true))),
    ("adam", |w| Box::new(Adam::new([w], 0.1))),
    ("adam tuned", |w| Box::new(Adam::new([w], 0.1).betas(0.8, 0.9).eps(1e-3).weight_decay(0.1))),
    ("adamw", |w| Box::new(AdamW::new([w], 0.1))),
    ("amsgrad", |w| Box::new(AdamW::new([w], 0.1).betas(0.8, 0.7).amsgrad(true))),
    ("adagrad", |w| Box::new(Adagrad::new([w], 0.1))),
    ("adagrad tuned", |w| {
        Box::new(Adagrad::new([w], 0.1).lr_decay(0.1).eps(1e-3).weight_decay(0.1))
    }),
];

fn start() -> Tensor {
    tensor([[0.5f64, -1.], [2., 0.25], [-0.75, 1.5], [1., -2.]])
}

fn leaf(values: Tensor) -> Tensor {
    values.requires_grad_(true).unwrap()
}

/// A loss that gives each stored element a gradient of its own, which changes with the `step`.
fn loss(x: &Tensor, step: i64) -> Result<Tensor> {
    let stored = if x.is_sparse() { x.values()? } else { x.clone() };
    stored.add(step)?.sin()?.sum_all()
}

/// The `rows` of `table`, which gets a row-sparse gradient.
fn look_up(table: &Tensor, rows: &[i64]) -> Result<Tensor> {
    let rows = Tensor::from_slice(rows, [rows.len()], table.device())?;
    nn::embedding_with(&rows, table, EmbeddingOptions::new().sparse(true))
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64, case: &str) {
    let is_near = approx::abs_diff_eq!(found, expected, epsilon = tolerance);
    assert!(is_near, "{case}: {found:?} is not {expected:?}");
}
