//! Softmax along a dimension of a dense tensor.

use rushlight_dense::lines::Lines;
use rushlight_dense::{Array, IndexMap, Offsets, Segments, Softmax};

use super::elementwise::would_densify;
use super::reduce::{check_float, widened};
use crate::args::dim_of;
use crate::tensor::{Output, Record, is_grad_enabled, op};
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
        let lines = Lines::along(self.shape(), dim..self.dim().min(dim + 1));
        softmax(self, Groups::Along(dim, lines), kind)
    }
}

/// The softmax of each column of `x` within each of the `segments` of its rows.
pub(crate) fn softmax_segments(x: &Tensor, segments: &Offsets, kind: Softmax) -> Result<Tensor> {
    softmax(x, Groups::Ragged(segments.clone()), kind)
}

/// The elements whose shares add up to one.
enum Groups {
    Along(usize, Lines),
    Ragged(Offsets),
}

impl Groups {
    fn softmax(&self, x: &Array, kind: Softmax) -> Result<Array> {
        match self {
            Self::Along(_, lines) => lines.softmax(x, kind),
            Self::Ragged(offsets) => Segments::Ragged(offsets.clone()).softmax(x, kind),
        }
    }

    fn gradient(&self, grad: &Array, y: &Array, kind: Softmax) -> Result<Array> {
        match self {
            Self::Along(_, lines) => lines.softmax_gradient(grad, y, kind),
            Self::Ragged(offsets) => {
                Segments::Ragged(offsets.clone()).softmax_gradient(grad, y, kind)
            }
        }
    }

    /// The sum of each element's group, in a shape that broadcasts to `x`.
    fn totals(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Along(dim, _) => x.sum_keepdim(*dim),
            Self::Ragged(offsets) => {
                let owners = IndexMap::new(offsets.segment_of_each_entry()?, offsets.count());
                x.sum_by(&owners, 0)?.gather_by(&owners, 0)
            }
        }
    }
}

fn softmax(x: &Tensor, groups: Groups, kind: Softmax) -> Result<Tensor> {
    check_float(x)?;
    if x.is_half() && x.requires_grad() && is_grad_enabled() {
        // The gradient cancels most digits of the result, so it needs that unrounded.
        return widened(x, |x| softmax(x, groups, kind));
    }
    let result = groups.softmax(&x.array()?, kind)?;
    let rule = move |grad: &Tensor, [y]: &[Tensor; 1]| match kind {
        _ if !is_grad_enabled() => {
            groups.gradient(&grad.array()?, &y.array()?, kind).map(Tensor::constant)
        }
        Softmax::Plain => y * (grad - groups.totals(&(grad * y)?)),
        Softmax::Log => grad - (y.exp()? * groups.totals(grad)),
    };
    Record::new(result).input(x, [&Output], rule).finish()
}
