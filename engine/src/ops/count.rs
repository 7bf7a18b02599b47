//! Ops whose result's size depends on the values, and counting.

use rushlight_dense::{IndexMap, ensure, shape};
use rushlight_sparse::Pattern;

use crate::autograd::{call, op};
use crate::{DType, Layout, Result, Tensor, sparse};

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
            let pattern = if self.is_sparse() {
                let elements = self.detach().converted(Layout::Coo, Some(0), false)?.build()?;
                sparse::prune(&elements, 0.)?.expect_sparse()?.pattern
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
        call("unique", || Ok(self.unique_with_counts()?.values))
    }

    /// [`unique`](Self::unique), with where each element went and how many went there.
    #[track_caller]
    pub fn unique_with_counts(&self) -> Result<Unique> {
        call("unique_with_counts", || {
            let (flat, len) = (self.flatten_all()?, self.dense()?.numel());
            let (sorted, order) = flat.detach().sort(0, false)?;
            let differs = sorted.i(1..)?.ne(sorted.i(..-1)?)?;
            let starts =
                Self::cat(&[Self::ones([len.min(1)], DType::Bool, self.device())?, differs], 0)?;
            let ranks = starts.cumsum(0)?.sub(1)?;
            let firsts = order.masked_select(0, &starts)?;
            Ok(Unique {
                values: op("unique", "Unique2Backward0", &[self], || {
                    flat.index_select(0, &firsts)?.picked_among(|| flat.sum_all())
                })?,
                inverse: ranks.zeros_like()?.index_add(0, &order, &ranks)?.view_as(self.shape())?,
                counts: ranks.bincount(0)?,
            })
        })
    }

    /// How often each number from 0 to the largest occurs in this vector of integers, and zeros up
    /// to `minlength`.
    #[track_caller]
    pub fn bincount(&self, minlength: usize) -> Result<Self> {
        call("bincount", || {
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
            let bins = if self.shape() == [0] {
                0
            } else {
                self.amax_all()?.item::<i64>()?.saturating_add(1).max(0)
            };
            weights.sum_by(&IndexMap::from_index(&self.array()?, minlength.max(bins as usize))?, 0)
        })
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
