//! What the normalisations share.

mod batch;
mod graph;
mod layer;
mod rms;

pub use batch::{BatchNorm, BatchNormOptions, batch_norm, batch_norm_with};
pub use graph::{GraphNorm, GraphNormOptions};
pub use layer::{LayerNorm, LayerNormOptions, layer_norm, layer_norm_with};
pub use rms::{RmsNorm, RmsNormOptions};
use rushlight_dense::Dims;

use super::weights::check_shape;
use crate::autograd::{Output, Record, is_grad_enabled};
use crate::{Result, Tensor};

/// The mean and the biased variance of a tensor over some dimensions, which they keep.
struct Moments {
    mean: Tensor,
    variance: Tensor,
}

/// `x` without its mean over `dims`, and its moments.
fn centre(x: &Tensor, dims: &[usize]) -> Result<(Tensor, Moments)> {
    let mean = x.mean_keepdim(dims)?;
    let centred = x.sub(&mean)?;
    let variance = centred.square()?.mean_keepdim(dims)?;
    Ok((centred, Moments { mean, variance }))
}

/// `1 / sqrt(mean_square + eps)`, also where that mean of the squares of `x` over `dims` overflows.
fn inverse_root(x: &Tensor, mean_square: &Tensor, dims: &[usize], eps: f64) -> Result<Tensor> {
    let plain = mean_square.add(eps)?.rsqrt()?;
    if mean_square.is_surely_within(0., f64::INFINITY)? {
        return Ok(plain);
    }
    let count: f64 = dims.iter().map(|&dim| x.shape()[dim] as f64).product();
    let overflows = mean_square.isinf()?;
    let norms = overflows.where_cond(x.div(count.sqrt())?.norm_keepdim(2., dims)?, 1)?;
    overflows.where_cond(norms.reciprocal()?, plain)
}

/// `x` with mean 0 and variance 1 over `dims`, and the detached moments that it had.
fn standardize(x: &Tensor, dims: Dims, eps: f64) -> Result<(Tensor, Moments)> {
    let (centred, moments) = centre(&x.detach(), &dims)?;
    let scale = inverse_root(&centred, &moments.variance, &dims, eps)?;
    let result = centred.mul(&scale)?.array()?;
    let rule = move |grad: &Tensor, [x, y]: &[Tensor; 2]| {
        let mut scale = scale.clone();
        if is_grad_enabled() {
            let (centred, moments) = centre(x, &dims)?;
            scale = inverse_root(&centred, &moments.variance, &dims, eps)?;
        }
        let along_result = y.mul(grad.mul(y)?.mean_keepdim(&dims)?)?;
        grad.sub(grad.mean_keepdim(&dims)?)?.sub(along_result)?.mul(scale)
    };
    Ok((Record::new(result).input(x, [x, &Output], rule).finish()?, moments))
}

/// A tensor that has to be of shape `expected`, dense, in the dtype of `x` and the shape `view`.
fn fitted(
    name: &str,
    given: &Tensor,
    expected: &[usize],
    view: &[usize],
    x: &Tensor,
) -> Result<Tensor> {
    check_shape(name, given, expected)?;
    given.to_dense()?.to_dtype(x.dtype())?.view_as(view)
}

/// `x * weight + bias`, where both have the shape `expected` and broadcast as `view`.
fn affine(
    mut x: Tensor,
    [weight, bias]: [Option<&Tensor>; 2],
    expected: &[usize],
    view: &[usize],
) -> Result<Tensor> {
    if let Some(weight) = weight {
        x = x.mul(fitted("the weight", weight, expected, view, &x)?)?;
    }
    if let Some(bias) = bias {
        x = x.add(fitted("the bias", bias, expected, view, &x)?)?;
    }
    Ok(x)
}
