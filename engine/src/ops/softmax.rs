//! Softmax along a dimension of a dense tensor.

use rushlight_dense::{IndexMap, Indices, Segments, Softmax, ensure, shape};

use super::elementwise::would_densify;
use super::reduce::widened;
use crate::args::dim_of;
use crate::autograd::{Output, Record, is_grad_enabled, op};
use crate::{Int, Result, Tensor};

impl Tensor {
    /// `exp(x) / sum(exp(x))` along `dim`. For stored entries only, see
    /// [`sparse::softmax`](crate::sparse::softmax).
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([[0f32, 0.], [0., f32::NEG_INFINITY]], Device::Cpu)?;
    /// assert_eq!(x.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.5, 1., 0.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn softmax(&self, dim: impl Int) -> Result<Self> {
        op("softmax", "SoftmaxBackward0", &[self], || self.softmax_along(dim, Softmax::Plain))
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Int) -> Result<Self> {
        op("log_softmax", "LogSoftmaxBackward0", &[self], || self.softmax_along(dim, Softmax::Log))
    }

    pub(crate) fn softmax_along(&self, dim: impl Int, kind: Softmax) -> Result<Self> {
        if self.is_sparse() {
            return Err(would_densify(if kind == Softmax::Log {
                "log_softmax"
            } else {
                "softmax"
            }));
        }
        let dim = dim_of(dim, self.dim().max(1))?;
        let [count, len, width] =
            if self.dim() == 0 { [1; 3] } else { shape::around(self.shape(), dim) };
        let rows = self.view_as(&[count * len, width])?;
        softmax_segments(&rows, &Segments::Even { count, len }, kind)?.view_as(self.shape())
    }
}

/// The softmax of each column of `x` within each of the `segments` of its rows.
pub(crate) fn softmax_segments(x: &Tensor, segments: &Segments, kind: Softmax) -> Result<Tensor> {
    ensure!(
        x.dtype().is_float(),
        DType,
        "needs floating-point numbers, got {}; use `to_dtype`",
        x.dtype()
    );
    if x.is_half() && x.requires_grad() && is_grad_enabled() {
        // The gradient cancels most digits of the result, so it needs that unrounded.
        return widened(x, |x| softmax_segments(x, segments, kind));
    }
    let (result, segments) = (segments.softmax(&x.array()?, kind)?, segments.clone());
    let rule = move |grad: &Tensor, [y]: &[Tensor; 1]| {
        if !is_grad_enabled() {
            return segments
                .softmax_gradient(&grad.array()?, &y.array()?, kind)
                .map(Tensor::constant);
        }
        let owners = match &segments {
            Segments::Even { count, len } => {
                Indices::from_fn(count * len, *count, |row| row / len)?
            }
            Segments::Ragged(offsets) => offsets.segment_of_each_entry()?,
        };
        let owners = IndexMap::new(owners, segments.count());
        let totals = |x: &Tensor| x.sum_by(&owners, 0)?.gather_by(&owners, 0);
        match kind {
            Softmax::Plain => y * (grad - totals(&(grad * y)?)),
            Softmax::Log => grad - (y.exp()? * totals(grad)),
        }
    };
    Record::new(result).input(x, [&Output], rule).finish()
}
