//! What the normalisations share.

mod batch;
mod graph;
mod layer;
mod rms;

pub use batch::{BatchNorm, BatchNormOptions, batch_norm, batch_norm_with};
pub use graph::{GraphNorm, GraphNormOptions};
pub use layer::{LayerNorm, LayerNormOptions, layer_norm, layer_norm_with};
pub use rms::{RmsNorm, RmsNormOptions, rms_norm, rms_norm_with};
use rushlight_dense::lines::{Centre, Lines, Norm, Normalized};
use rushlight_dense::{Array, Dims, ensure};

use super::weights::check_shape;
use crate::args::shape_of;
use crate::ops::{check_float, widened};
use crate::tensor::{Joint, is_grad_enabled, record_joint};
use crate::{IntList, Result, Tensor};

/// A normalisation of inputs of one shape.
struct Plan {
    kernel: Norm,
    /// The dimensions that the moments are taken over.
    dims: Dims,
    /// The shape of each parameter, and that in which it broadcasts.
    expected: Dims,
    view: Dims,
}

/// The sizes in a user's `normalized_shape`.
fn last_sizes(normalized_shape: impl IntList) -> Result<Dims> {
    let sizes = shape_of(normalized_shape)?;
    ensure!(!sizes.is_empty(), Shape, "normalized_shape needs at least one size");
    Ok(sizes)
}

impl Plan {
    /// Over the last dimensions of the dense `x`, which must have the sizes `last`.
    fn over_last(x: &Tensor, last: Dims, centre: Centre, eps: f64) -> Result<Self> {
        let (rank, given) = (x.dense()?.rank(), x.shape());
        ensure!(
            given.ends_with(&last),
            Shape,
            "the input's shape must end in {last:?}, got {given:?}"
        );
        let dims = rank - last.len()..rank;
        let kernel =
            Norm { lines: Lines::along(given, dims.clone()), centre, eps, is_per_line: false };
        Ok(Self { kernel, dims: dims.collect(), view: last.clone(), expected: last })
    }

    /// The normalised `x` times the weight plus the bias, and its lines' moments unless it is empty.
    fn run(self, x: &Tensor, given: [Option<&Tensor>; 2]) -> Result<(Tensor, Option<[Array; 3]>)> {
        check_float(x)?;
        if x.numel()? == 0 {
            return Ok((
                widened(x, |x| affine(x.clone(), given, &self.expected, &self.view))?,
                None,
            ));
        }
        let fit = |name, given| fitted(name, given, &self.expected, &self.expected, x);
        let weight = given[0].map(|weight| fit("the weight", weight)).transpose()?;
        let bias = given[1].map(|bias| fit("the bias", bias)).transpose()?;
        let [gains, offsets] =
            [&weight, &bias].map(|it| it.as_ref().map(Tensor::array).transpose());
        let Normalized { values, moments } =
            self.kernel.forward(&x.array()?, [gains?.as_ref(), offsets?.as_ref()])?;

        let is_input = [true, weight.is_some(), bias.is_some()];
        let inputs: Vec<_> = [x].into_iter().chain(&weight).chain(&bias).collect();
        let kept = moments.clone();
        let rule = move |Joint { gradients, saved, needed, .. }: Joint<'_>| {
            let mut needed = needed.iter();
            let needed = is_input.map(|is_input| is_input && needed.next() == Some(&true));
            let all = match is_grad_enabled() {
                true => self.recorded_gradients(&gradients[0], saved, needed)?,
                false => self.gradients(&gradients[0], saved, &kept, needed)?,
            };
            Ok(all
                .into_iter()
                .zip(is_input)
                .filter(|(_, is_input)| *is_input)
                .map(|it| it.0)
                .collect())
        };
        let saves = (&inputs[..1 + usize::from(weight.is_some())], false);
        let result =
            record_joint("NormBackward0", &inputs, vec![values.into()], saves, rule).remove(0);
        Ok((result, Some(moments)))
    }

    /// The gradients of the input, the weight and the bias. The first two are `saved`.
    fn gradients(
        &self,
        grad: &Tensor,
        saved: &[Tensor],
        moments: &[Array; 3],
        needed: [bool; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let (x, weight) = (saved[0].array()?, saved.get(1).map(Tensor::array).transpose()?);
        let [of_x, of_weight, of_bias] =
            self.kernel.backward([&grad.array()?, &x], weight.as_ref(), moments, needed)?;
        let shaped =
            |sums: Option<Array>| sums.map(|sums| sums.reshape(&self.expected)).transpose();
        Ok([of_x, shaped(of_weight)?, shaped(of_bias)?].map(|it| it.map(Tensor::constant)))
    }

    /// [`gradients`](Self::gradients), written with differentiable ops.
    fn recorded_gradients(
        &self,
        grad: &Tensor,
        saved: &[Tensor],
        needed: [bool; 3],
    ) -> Result<[Option<Tensor>; 3]> {
        let (grad, x, dims) = (grad.widen()?, saved[0].widen()?, &self.dims);
        let Norm { centre, eps, .. } = &self.kernel;
        let given = |moment: &Array| Tensor::constant(moment.clone()).view_as(&self.view);
        let centred = |x: &Tensor| match centre {
            Centre::Own => x.sub(x.mean_keepdim(dims)?),
            Centre::Zero | Centre::Given(_) => Ok(x.clone()),
        };
        let (x, scale) = match centre {
            Centre::Given([mean, variance]) => {
                (x.sub(given(mean)?)?, given(variance)?.add(*eps)?.rsqrt()?)
            }
            Centre::Own | Centre::Zero => {
                let x = centred(&x)?;
                (x.clone(), inverse_root(&x, dims, *eps)?)
            }
        };
        let standard = x.mul(&scale)?;
        let of_x = || {
            let weighted = |weight: &Tensor| grad.mul(weight.view_as(&self.view)?);
            let grad = saved.get(1).map_or(Ok(grad.clone()), weighted)?;
            if let Centre::Given(_) = centre {
                return grad.mul(&scale);
            }
            let along_result = standard.mul(grad.mul(&standard)?.mean_keepdim(dims)?)?;
            centred(&grad)?.sub(along_result)?.mul(&scale)
        };
        let summed = |terms: &Tensor| terms.sum_to(&self.view)?.view_as(&self.expected);
        Ok([
            needed[0].then(of_x).transpose()?,
            needed[1].then(|| summed(&grad.mul(&standard)?)).transpose()?,
            needed[2].then(|| summed(&grad)).transpose()?,
        ])
    }
}

/// `1 / sqrt(mean_square + eps)`, also where that mean of the squares of `x` over `dims` overflows.
fn inverse_root(x: &Tensor, dims: &[usize], eps: f64) -> Result<Tensor> {
    let mean_square = x.square()?.mean_keepdim(dims)?;
    let plain = mean_square.add(eps)?.rsqrt()?;
    if mean_square.is_surely_within(0., f64::INFINITY)? {
        return Ok(plain);
    }
    let count: f64 = dims.iter().map(|&dim| x.shape()[dim] as f64).product();
    let overflows = mean_square.isinf()?;
    let norms = overflows.where_cond(x.div(count.sqrt())?.norm_keepdim(2., dims)?, 1)?;
    overflows.where_cond(norms.reciprocal()?, plain)
}

/// A tensor that has to be of shape `expected`, dense, in the widened dtype of `x` and the shape `view`.
fn fitted(
    name: &str,
    given: &Tensor,
    expected: &[usize],
    view: &[usize],
    x: &Tensor,
) -> Result<Tensor> {
    check_shape(name, given, expected)?;
    given.to_dense()?.to_dtype(x.dtype().widened())?.view_as(view)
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
