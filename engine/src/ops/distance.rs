//! Lengths of vectors, and distances between them.

use rushlight_dense::{Metric, ensure, shape};

use super::reduce::{norm, widened};
use super::{Reducer, check_alike, checkpoint};
use crate::args::dims_of;
use crate::tensor::{Output, Record, is_grad_enabled, is_tracing, op};
use crate::{DType, Int, Result, Tensor};

/// Up to this many differences are laid out at once, and kept for the backward pass.
const MAX_DIFFERENCES: usize = 1 << 16;

/// The numbers in a block of the work. Fewer stay in a nearer cache; more spend less on starting
/// kernels.
const BLOCK: usize = 1 << 20;

impl Tensor {
    /// The tensor divided by its `p`-norm along `dim`, or by 1e-12 if that is less. Any layout.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 3.], [0., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.normalize(1., -1)?.values()?.to_vec::<f32>()?, [0.25, 0.75]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn normalize(&self, p: f64, dim: impl Int) -> Result<Self> {
        op("normalize", "DivBackward0", &[self], || {
            widened(self, |x| {
                if !x.is_sparse() {
                    return x.div(x.norm_keepdim(p, [dim])?.clamp_min(1e-12)?);
                }
                // Only the lines that store something get a norm.
                let parts = x.parts()?;
                let (over, _) =
                    Reducer::of_parts(&parts, &dims_of([dim], x.dim().max(1))?[..x.dim().min(1)])?;
                let norms = norm(&parts.values, &over, p)?.clamp_min(1e-12)?;
                parts.map(|values| values.div(over.spread(&norms)?))?.build()
            })
        })
    }

    /// The `p`-norm distance from each row of the dense `[..., m, d]` to each row of `[..., n, d]`.
    #[track_caller]
    pub fn cdist(&self, other: &Self, p: f64) -> Result<Self> {
        op("cdist", "CdistBackward0", &[self, other], || {
            check_alike(self, other)?;
            let ([_, width], [_, other_width]) = (self.matrix_shape()?, other.matrix_shape()?);
            ensure!(
                width == other_width,
                Shape,
                "rows of {width} and {other_width} elements can't be compared"
            );
            ensure!(p >= 0., Argument, "p must be at least 0, got {p}");
            self.dense()?;
            other.dense()?;
            if (p == 1. || p == 2.) && !is_tracing() {
                let metric = if p == 1. { Metric::Manhattan } else { Metric::Euclidean };
                return widened(self, |a| by_kernel(a, &other.widen()?, metric));
            }
            let (left, right) = (self.unsqueeze(-2)?, other.unsqueeze(-3)?);
            let differences = shape::count(&shape::broadcast(left.shape(), right.shape())?)?;
            let direct = move |a: &Self, b: &Self| a.sub(b)?.norm(p, -1);
            widened(&left, |left| {
                let pair = [left, &right.widen()?];
                if differences <= MAX_DIFFERENCES {
                    return direct(pair[0], pair[1]);
                }
                // A result that can't be had fails before the blocks take their time.
                Self::zeros(differences / width, self.dtype(), self.device())?;
                in_blocks(pair, width, direct)
            })
        })
    }
}

/// The distances of `[..., m, d]` and `[..., n, d]`, in one kernel for each of them and their gradients.
fn by_kernel(a: &Tensor, b: &Tensor, metric: Metric) -> Result<Tensor> {
    let batch = shape::broadcast(&a.shape()[..a.dim() - 2], &b.shape()[..b.dim() - 2])?;
    let stacked = |x: &Tensor| {
        let matrix = x.matrix_shape()?;
        x.expand_to(&shape::join(&[&batch, &matrix]))?
            .view_as(&shape::join(&[&[shape::count(&batch)?], &matrix]))
    };
    let (a, b) = (&stacked(a)?, &stacked(b)?);
    let weights = move |grad: &Tensor, distances: &Tensor| match metric {
        Metric::Manhattan => Ok(grad.clone()),
        Metric::Euclidean => {
            // An infinite divisor gives zero, to any order.
            grad.div(distances.eq(0)?.where_cond(f64::INFINITY, distances)?)
        }
    };
    let of_both = move |grad: &Tensor, [saved, _]: [&[Tensor]; 2]| {
        let (weights, a, b) = (weights(grad, &saved[2])?, &saved[0], &saved[1]);
        Ok([
            gradient_of_first(metric, &weights, a, b)?,
            gradient_of_first(metric, &weights.transpose(1, 2)?, b, a)?,
        ])
    };
    let distances = Record::new(metric.distances(&a.array()?, &b.array()?)?)
        .input(a, [a, b, &Output], move |grad, [a, b, y]| {
            gradient_of_first(metric, &weights(grad, y)?, a, b)
        })
        .input(b, [a, b, &Output], move |grad, [a, b, y]| {
            gradient_of_first(metric, &weights(grad, y)?.transpose(1, 2)?, b, a)
        })
        .both_at_once(of_both)
        .finish()?;
    distances.view_as(&shape::join(&[&batch, &distances.shape()[1..]]))
}

/// [`Metric::gradient`], written with differentiable ops while the pass is recorded.
fn gradient_of_first(metric: Metric, weights: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    if !is_grad_enabled() {
        return metric.gradient(&weights.array()?, &a.array()?, &b.array()?).map(Tensor::constant);
    }
    if metric == Metric::Manhattan {
        let signs = a.detach().unsqueeze(2)?.sub(b.detach().unsqueeze(1)?)?.sign()?;
        return weights.unsqueeze(3)?.mul(signs)?.sum(2);
    }
    // In `F64` and centred, so that what cancels is no larger than the spread of the points.
    let [weights, a, b] = [weights, a, b].map(|x| x.to_dtype(DType::F64));
    let (weights, a, b) = (weights?, a?, b?);
    let centre = b.detach().mean_keepdim(1)?;
    let centre = centre.isnan()?.add(centre.isinf()?)?.where_cond(0, &centre)?;
    a.sub(&centre)?.mul(weights.sum_keepdim(2)?)?.sub(weights.matmul(&b.sub(&centre)?)?)
}

/// The `distances` of the vectors in two tensors that broadcast, each of which takes `cost` numbers
/// on the way. Only those of one block exist at a time, and backward computes them again.
fn in_blocks(
    [a, b]: [&Tensor; 2],
    cost: usize,
    distances: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Copy + Send + Sync + 'static,
) -> Result<Tensor> {
    let whole = shape::broadcast(a.shape(), b.shape())?;
    let sizes = &whole[..whole.len() - 1];
    let blocks = shape::count(sizes)?.saturating_mul(cost).div_ceil(BLOCK);
    let longest = (0..sizes.len()).rev().max_by_key(|&dim| sizes[dim]);
    let Some(dim) = longest.filter(|&dim| blocks > 1 && sizes[dim] > 1) else {
        return checkpoint(move |pair| distances(&pair[0], &pair[1]), &[a, b]);
    };
    // Square blocks read the fewest rows, and give the fewest gradients to add up.
    let len = sizes[dim].div_ceil(blocks.min(4));
    let from_end = dim as i64 - whole.len() as i64;
    let cut = |x: &Tensor| match x.size(from_end) {
        Ok(size) if size > 1 => x.split(len, from_end),
        _ => Ok(vec![x.clone(); sizes[dim].div_ceil(len)]),
    };
    let parts = cut(a)?.into_iter().zip(cut(b)?).map(|(a, b)| in_blocks([&a, &b], cost, distances));
    Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, dim)
}
