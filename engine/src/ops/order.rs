//! The median, and searches in sorted rows. Both are for dense tensors.

use rushlight_dense::{Kernel, ensure};

use super::result_dtype;
use crate::args::dim_of;
use crate::tensor::{Output, Record, call, op};
use crate::{DType, Int, Result, Tensor};

impl Tensor {
    /// The middle element along `dim`, and its first position. Of two it is the lower, as in
    /// PyTorch, and it is NaN if there is one. Dense only.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let (median, position) = Tensor::new([9f32, 2., 7., 1.], Device::Cpu)?.median(0)?;
    /// assert_eq!((median.item::<f32>()?, position.item::<i64>()?), (2., 1));
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn median(&self, dim: impl Int) -> Result<(Self, Self)> {
        call("median", || self.median_along(dim, false))
    }

    /// [`median`](Self::median) that keeps `dim`, with size 1.
    #[track_caller]
    pub fn median_keepdim(&self, dim: impl Int) -> Result<(Self, Self)> {
        call("median_keepdim", || self.median_along(dim, true))
    }

    /// The [`median`](Self::median) of all elements. Its copies share the gradient evenly.
    #[track_caller]
    pub fn median_all(&self) -> Result<Self> {
        op("median_all", "MedianBackward0", &[self], || {
            let all = self.detach().view_as(&[self.dense()?.numel()])?;
            Record::new(all.median(0)?.0.dense()?)
                .input(self, [self, &Output], |grad, [x, median]| {
                    let is_copy = x.eq(median)?.logical_or(&x.isnan()?)?;
                    grad.widen()?.div(is_copy.sum_all()?)?.mul(is_copy)
                })
                .finish()
        })
    }

    #[track_caller]
    fn median_along(&self, dim: impl Int, keepdim: bool) -> Result<(Self, Self)> {
        let (dim, x) = (dim_of(dim, self.dim())?, Self::constant(self.array()?));
        let (len, last) = (self.shape()[dim], self.dim() - 1);
        ensure!(len > 0, Shape, "an empty dimension has no median");
        let positions = if self.device().has(Kernel::Median) {
            Self::constant(x.array()?.transpose(dim, last).median_positions()?.transpose(dim, last))
        } else {
            let middle = x.sort(dim, false)?.0.narrow(dim, (len - 1) / 2, 1)?;
            let is_nan = x.ne(&x)?;
            is_nan
                .any_keepdim(dim)?
                .where_cond(&is_nan, x.eq(middle)?)?
                .to_dtype(DType::U8)?
                .argmax_keepdim(dim)?
        };
        let shaped = |x: Self| if keepdim { Ok(x) } else { x.squeeze(dim) };
        let values = op("median", "MedianBackward1", &[self], || {
            let chosen = positions.clone();
            // A mask, and no scatter, shows that any element may be the one.
            let rule = move |grad: &Self, _: &[Self; 0]| {
                let all =
                    Self::arange(0, len, DType::I64, grad.device())?.as_column(last + 1 - dim)?;
                grad.view_as(chosen.shape())?.mul(all.eq(&chosen)?)
            };
            Record::new(shaped(x.gather(dim, &positions)?)?.dense()?).input(self, [], rule).finish()
        })?;
        Ok((values, shaped(positions)?))
    }

    /// For each of `values`, the first position at which it could join this rising sequence, as `I64`.
    ///
    /// A vector serves values of any shape, and `[..., n]` serves `[..., k]`. NaN counts as the largest
    /// value, as in [`sort`](Self::sort). That the sequence rises is not checked. Dense only.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let (edges, x) = (Tensor::new([1f32, 3., 5.], Device::Cpu)?, Tensor::new([3f32, 9.], Device::Cpu)?);
    /// assert_eq!(edges.searchsorted(&x)?.to_vec::<i64>()?, [1, 3]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: &Self) -> Result<Self> {
        self.searchsorted_with(values, false)
    }

    /// [`searchsorted`](Self::searchsorted), for the last such position if `right`.
    #[track_caller]
    pub fn searchsorted_with(&self, values: &Self, right: bool) -> Result<Self> {
        call("searchsorted", || {
            self.device().expect_same(values.device())?;
            let [own, given] = [self, values].map(|x| x.shape().split_last().map(|(_, rows)| rows));
            ensure!(
                self.dim() == 1 || own.is_some() && own == given,
                Shape,
                "needs a sorted vector, or rows that agree with those of the values; got shapes {:?} and {:?}",
                self.shape(),
                values.shape()
            );
            let dtype = result_dtype(&[self, values]);
            let (sorted, values) =
                (self.array()?.to_dtype(dtype)?, values.array()?.to_dtype(dtype)?);
            sorted.search_sorted(&values, right).map(Self::constant)
        })
    }
}
