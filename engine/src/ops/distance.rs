//! Lengths of vectors, and distances between them.

use rushlight_dense::ensure;

use super::check_alike;
use super::reduce::{power_or_zero, widened};
use crate::autograd::op;
use crate::{DType, Int, Result, Tensor};

/// Up to this many differences are laid out for Euclidean distances, which is exact. Beyond it, a
/// matrix product in `f64` saves the memory.
const MAX_DIFFERENCES: usize = 1 << 16;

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
                let norms = x.norm_keepdim(p, [dim])?;
                if !norms.is_sparse() {
                    return x.div(norms.clamp_min(1e-12)?);
                }
                x.div(norms.parts()?.map(|norms| norms.clamp_min(1e-12))?.build()?)
            })
        })
    }

    /// The `p`-norm distance from each row of the dense `[..., m, d]` to each row of `[..., n, d]`.
    #[track_caller]
    pub fn cdist(&self, other: &Self, p: f64) -> Result<Self> {
        op("cdist", "CdistBackward0", &[self, other], || {
            check_alike(self, other)?;
            let ([_, width], [rows, other_width]) = (self.matrix_shape()?, other.matrix_shape()?);
            ensure!(
                width == other_width,
                Shape,
                "rows of {width} and {other_width} elements can't be compared"
            );
            ensure!(p >= 0., Argument, "p must be at least 0, got {p}");
            let differences = self.array()?.numel().saturating_mul(rows);
            other.array()?;
            if p != 2. || differences <= MAX_DIFFERENCES || !self.dtype().is_float() {
                return self.unsqueeze(-2)?.sub(other.unsqueeze(-3)?)?.norm(p, -1);
            }
            // Centred, so that what cancels is no larger than the spread of the points.
            let (a, b) = (self.to_dtype(DType::F64)?, other.to_dtype(DType::F64)?);
            let centre = a.detach().mean_keepdim(-2)?;
            let centre = centre.isnan()?.add(centre.isinf()?)?.where_cond(0, &centre)?;
            let (a, b) = (a.sub(&centre)?, b.sub(&centre)?.transpose(-1, -2)?);
            let squares = a
                .square()?
                .sum_keepdim(-1)?
                .add(b.square()?.sum_keepdim(-2)?)?
                .sub(a.matmul(&b)?.mul(2)?)?;
            power_or_zero(&squares.clamp_min(0)?, 0.5)?.to_dtype(self.dtype())
        })
    }
}
