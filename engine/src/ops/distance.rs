//! Lengths of vectors, and distances between them.

use rushlight_dense::{ensure, shape};

use super::reduce::{norm, power_or_zero, widened};
use super::{Reducer, check_alike};
use crate::args::dims_of;
use crate::autograd::{checkpoint, op};
use crate::{DType, Int, Result, Tensor};

/// Up to this many differences are laid out for Euclidean distances, which is exact. Beyond it, a
/// matrix product in `f64` saves the memory.
const MAX_DIFFERENCES: usize = 1 << 16;

/// The numbers in a block of the work. Fewer stay in a nearer cache; more spend less on starting
/// kernels.
const BLOCK: usize = 1 << 20;

/// The numbers that a Euclidean distance takes on its way through a matrix product.
const EUCLIDEAN_COST: usize = 4;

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
                match p {
                    2. => in_blocks(pair, EUCLIDEAN_COST, euclidean),
                    _ => in_blocks(pair, width, direct),
                }
            })
        })
    }
}

/// The distances of `[..., m, 1, d]` and `[..., 1, n, d]`, by a matrix product in `F64`.
fn euclidean(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    let (a, b) = (a.squeeze(-2)?.to_dtype(DType::F64)?, b.squeeze(-3)?.to_dtype(DType::F64)?);
    // Centred, so that what cancels is no larger than the spread of the points.
    let centre = a.detach().mean_keepdim(-2)?;
    let centre = centre.isnan()?.add(centre.isinf()?)?.where_cond(0, &centre)?;
    let (a, b) = (a.sub(&centre)?, b.sub(&centre)?.transpose(-1, -2)?);
    let lengths = a.square()?.sum_keepdim(-1)?.add(b.square()?.sum_keepdim(-2)?)?;
    let squares = lengths.sub(a.mul(2)?.matmul(&b)?)?;
    power_or_zero(&squares.clamp_min(0)?, 0.5)?.to_dtype(dtype)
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
