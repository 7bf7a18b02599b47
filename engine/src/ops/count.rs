//! Ops whose result's size depends on the values, and counting.

use rushlight_dense::{IndexMap, Kernel, Places, ensure, shape};
use rushlight_sparse::Pattern;

use super::Parts;
use super::picks::Picks;
use crate::tensor::{call, op};
use crate::{DType, Layout, Result, Tensor};

/// With more bins than this for each element, sorting beats counting.
const MAX_BINS_EACH: u64 = 4;

/// The result of [`Tensor::unique_with_counts`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements, in rising order.
    pub values: Tensor,
    /// For each element of the input, its position in `values`.
    pub inverse: Tensor,
    /// How often each of `values` occurs.
    pub counts: Tensor,
}

impl Tensor {
    /// The coordinates of the elements that aren't zero, `[count, dim]`, in row-major order.
    #[track_caller]
    pub fn nonzero(&self) -> Result<Self> {
        call("nonzero", || {
            if !self.is_sparse() && self.device().has(Kernel::Nonzero) {
                return self.array()?.nonzero_coordinates().map(Self::constant);
            }
            let pattern = if self.is_sparse() {
                let elements = self.detach().converted(Layout::Coo, Some(0), false)?.build()?;
                let Parts { pattern, values } = elements.parts()?;
                pattern.keep(&values.array()?.nonzero_positions()?)?.pattern
            } else {
                Pattern::from_positions(&self.array()?.nonzero_positions()?, self.shape())?
            };
            let coordinates = pattern.export_coordinates(self.device())?;
            coordinates.transpose(0, 1).contiguous().map(Self::constant)
        })
    }

    /// The distinct elements of a dense tensor, in rising order. The first of each gets the gradient.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([3i64, 1, 3], Device::Cpu)?;
    /// assert_eq!(x.unique()?.to_vec::<i64>()?, [1, 3]);
    /// assert_eq!(x.bincount(0)?.to_vec::<i64>()?, [0, 1, 0, 2]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn unique(&self) -> Result<Self> {
        call("unique", || match self.tally()? {
            Some((low, counts)) => {
                counts.nonzero()?.flatten_all()?.add(low)?.to_dtype(self.dtype())
            }
            None => Ok(self.sorted_runs()?.0),
        })
    }

    /// [`unique`](Self::unique), with where each element went and how many went there.
    #[track_caller]
    pub fn unique_with_counts(&self) -> Result<Unique> {
        call("unique_with_counts", || {
            if let Some((low, counts)) = self.tally()? {
                let bins = counts.nonzero()?.flatten_all()?;
                let ranks = counts.gt(0)?.cumsum(0)?.sub(1)?;
                return Ok(Unique {
                    values: bins.add(low)?.to_dtype(self.dtype())?,
                    inverse: ranks
                        .index_select(0, &self.sub(low)?.flatten_all()?)?
                        .view_as(self.shape())?,
                    counts: counts.index_select(0, &bins)?,
                });
            }
            let (values, order, starts) = self.sorted_runs()?;
            let ranks = starts.cumsum(0)?.sub(1)?;
            let inverse =
                ranks.zeros_like()?.index_add(0, &order, &ranks)?.view_as(self.shape())?;
            Ok(Unique { values, inverse, counts: ranks.bincount(0)? })
        })
    }

    /// The least element and how often each integer from there on occurs, if that beats sorting.
    fn tally(&self) -> Result<Option<(i64, Self)>> {
        let len = self.dense()?.numel();
        if !self.has_histogram() || len == 0 {
            return Ok(None);
        }
        let (low, high) = (self.amin_all()?.item::<i64>()?, self.amax_all()?.item::<i64>()?);
        let span = high.abs_diff(low);
        if span / MAX_BINS_EACH >= len.min(i32::MAX as usize / 4) as u64 {
            return Ok(None);
        }
        Ok(self
            .array()?
            .histogram(low, span as usize + 1)?
            .map(|counts| (low, Self::constant(counts))))
    }

    fn has_histogram(&self) -> bool {
        self.device().has(Kernel::Histogram) && matches!(self.dtype(), DType::I32 | DType::I64)
    }

    /// The distinct elements, the order that sorts all, and whether each in that order is a new one.
    fn sorted_runs(&self) -> Result<(Self, Self, Self)> {
        let (flat, len) = (self.flatten_all()?, self.dense()?.numel());
        let (sorted, order) = flat.detach().sort(0, false)?;
        let differs = sorted.i(1..)?.ne(sorted.i(..-1)?)?;
        let starts =
            Self::cat(&[Self::ones([len.min(1)], DType::Bool, self.device())?, differs], 0)?;
        let firsts = order.masked_select(0, &starts)?;
        Ok((
            op("unique", "Unique2Backward0", &[self], || {
                flat.index_select(0, &firsts)?.picked_among(|| flat.sum_all())
            })?,
            order,
            starts,
        ))
    }

    /// How often each number from 0 to the largest occurs in this vector of integers, and zeros up
    /// to `minlength`.
    #[track_caller]
    pub fn bincount(&self, minlength: usize) -> Result<Self> {
        call("bincount", || {
            if self.dim() == 1
                && self.has_histogram()
                && let Some(counts) = self.array()?.histogram(0, self.bins(minlength)?)?
            {
                return Ok(Self::constant(counts));
            }
            self.bincount_with(minlength, &Self::ones(self.shape(), DType::I64, self.device())?)
        })
    }

    /// [`bincount`](Self::bincount) in which each element counts as its weight.
    #[track_caller]
    pub fn bincount_with(&self, minlength: usize, weights: &Self) -> Result<Self> {
        op("bincount", "IndexAddBackward0", &[weights], || {
            ensure!(self.dim() == 1, Shape, "needs a vector, got shape {:?}", self.shape());
            ensure!(
                weights.shape() == self.shape(),
                Shape,
                "the weights must have shape {:?}, got {:?}",
                self.shape(),
                weights.shape()
            );
            self.device().expect_same(weights.device())?;
            let (index, bins) = (self.array()?, self.bins(minlength)?);
            match Picks::can_be_along(self.device()) {
                true => Picks::Along(Places::new(&index, 0, bins)?).sum(weights),
                false => weights.sum_by(&IndexMap::from_index(&index, bins)?, 0),
            }
        })
    }

    /// The numbers from 0 to the largest element of this vector, or `least` if that is more.
    fn bins(&self, least: usize) -> Result<usize> {
        let largest = if self.shape() == [0] { -1 } else { self.amax_all()?.item::<i64>()? };
        Ok(least.max(largest.saturating_add(1).max(0) as usize))
    }

    /// For each of these labels, a vector of `classes` zeros with a one at the label, as `I64`.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Result<Self> {
        call("one_hot", || {
            let zeros =
                Self::zeros(shape::join(&[self.shape(), &[classes]]), DType::I64, self.device())?;
            let labels = self.unsqueeze(-1)?;
            zeros.scatter_add(-1, &labels, &Self::ones(labels.shape(), DType::I64, self.device())?)
        })
    }
}
