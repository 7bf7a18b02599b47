//! The arithmetic on vectors that the iterative methods share.

use crate::{Result, Tensor};

pub(super) fn plus(x: &Tensor, factor: f64, y: &Tensor) -> Result<Tensor> {
    x.add(y.mul(factor)?)
}

pub(super) fn dot(x: &Tensor, y: &Tensor) -> Result<f64> {
    x.mul(y)?.sum_all()?.item()
}

pub(super) fn norm(x: &Tensor) -> Result<f64> {
    dot(x, x).map(f64::sqrt)
}
