//! Ranks and running sums along a dimension of a dense tensor.
//!
//! NaN counts as the largest value, and ties go to the lowest index.

use rushlight_dense::{IndexMap, Indices, ensure, shape};
use rushlight_sparse::circuit::Step;

use crate::args::dim_of;
use crate::tensor::{Derivative, Partial, Record, call, op};
use crate::{Int, Result, Tensor};

impl Tensor {
    /// The elements along `dim` in order, and their old positions. Ties keep their order. Dense only.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let (values, positions) = Tensor::new([2f32, 1., 2.], Device::Cpu)?.sort(0, true)?;
    /// assert_eq!(values.to_vec::<f32>()?, [2., 2., 1.]);
    /// assert_eq!(positions.to_vec::<i64>()?, [0, 2, 1]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, dim: impl Int, descending: bool) -> Result<(Self, Self)> {
        call("sort", || self.ranked("SortBackward0", None, dim, descending))
    }

    /// The positions that [`sort`](Self::sort) gives.
    #[track_caller]
    pub fn argsort(&self, dim: impl Int, descending: bool) -> Result<Self> {
        call("argsort", || self.top_positions(None, dim_of(dim, self.dim())?, descending))
    }

    /// The `k` largest elements along `dim`, largest first, and their positions.
    ///
    /// Dense only; see [`sparse::topk`](crate::sparse::topk).
    #[track_caller]
    pub fn topk(&self, k: usize, dim: impl Int) -> Result<(Self, Self)> {
        self.topk_with(k, dim, true)
    }

    /// [`topk`](Self::topk), of the smallest elements unless `largest`.
    #[track_caller]
    pub fn topk_with(&self, k: usize, dim: impl Int, largest: bool) -> Result<(Self, Self)> {
        call("topk", || self.ranked("TopkBackward0", Some(k), dim, largest))
    }

    fn ranked(
        &self,
        node: &'static str,
        k: Option<usize>,
        dim: impl Int,
        descending: bool,
    ) -> Result<(Self, Self)> {
        let positions = self.top_positions(k, dim_of(dim, self.dim())?, descending)?;
        let pick = || {
            self.gather(dim, &positions)?
                .picked_among(|| self.sum_keepdim(dim_of(dim, self.dim())?))
        };
        Ok((op("sort", node, &[self], pick)?, positions))
    }

    fn top_positions(&self, k: Option<usize>, dim: usize, descending: bool) -> Result<Self> {
        let (size, last) = (self.shape()[dim], self.dim() - 1);
        let k = k.unwrap_or(size);
        ensure!(k <= size, Argument, "k is {k}, but dimension {dim} has size {size}");
        let positions = self.array()?.transpose(dim, last).top_positions(k, descending)?;
        Ok(Self::constant(positions.transpose(dim, last)))
    }

    /// The running sum along `dim`. Integers and bools give `I64`. Dense only.
    #[track_caller]
    pub fn cumsum(&self, dim: impl Int) -> Result<Self> {
        self.running_sum(dim.widen(), false)
    }

    #[track_caller]
    fn running_sum(&self, dim: i128, reverse: bool) -> Result<Self> {
        op("cumsum", "CumsumBackward0", &[self], || {
            let dim = dim_of(dim, self.dim())?;
            let sums = self
                .array()?
                .cumsum(dim, reverse)?
                .to_dtype(super::reducer::sum_dtype(self.dtype()))?;
            Record::new(sums)
                .input(self, [], move |grad, []| grad.running_sum(dim.widen(), !reverse))
                .finish_as(|| {
                    let shape = shape::copy(self.shape());
                    let rule = move |tangent: &Self| tangent.running_sum(dim.widen(), reverse);
                    let steps = move || running_steps(&shape, dim, reverse);
                    Derivative::Partials(vec![Partial::linear(rule, steps)])
                })
        })
    }
}

/// Steps that bring each element to all that follow it along `dim`, by doubling its reach.
fn running_steps(shape: &[usize], dim: usize, reverse: bool) -> Result<Vec<Step>> {
    let (size, mut steps) = (shape[dim], Vec::new());
    let stays = IndexMap::new(Indices::from_fn(2 * size, size, |at| at / 2)?, size);
    for reach in (0..usize::BITS).map(|power| 1 << power).take_while(|&reach| reach < size) {
        let goes = Indices::from_fn(2 * size, size, |at| match reverse {
            true => (at / 2).saturating_sub(at % 2 * reach),
            false => (at / 2 + at % 2 * reach).min(size - 1),
        })?;
        steps.push(Step::select(shape, dim, &stays));
        steps.push(Step::select(shape, dim, &IndexMap::new(goes, size)).t());
    }
    Ok(steps)
}
