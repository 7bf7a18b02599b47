//! Runs of positions along a dimension. Dense results are views.

use rushlight_dense::{Kernel, ensure, shape};
use rushlight_sparse::circuit::Step;
use rushlight_sparse::{Pattern, Plan, Transfer};

use super::Parts;
use crate::args::{dim_of, position_of};
use crate::tensor::{Derivative, Record, Sparse, call, is_tracing, op, record_joint};
use crate::{Int, Result, Tensor};

/// The most parts of a split. Only the memory for their handles limits it.
const MAX_PARTS: usize = 1 << 24;

impl Tensor {
    /// `len` positions along `dim`, from `start` on, which may count from the end.
    ///
    /// Rows of a CSR tensor share its values. Cutting through blocks gives CSR or CSC.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 0.], [0., 2.], [3., 4.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// assert_eq!(a.narrow(0, -2, 2)?.values()?.to_vec::<f32>()?, [2., 3., 4.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn narrow(&self, dim: impl Int, start: impl Int, len: usize) -> Result<Self> {
        op("narrow", "SliceBackward0", &[self], || {
            let dim = dim_of(dim, self.dim())?;
            let size = self.shape()[dim];
            let first = if start.widen() == size as i128 {
                size
            } else {
                position_of(start.widen(), size)?
            };
            ensure!(
                len <= size - first,
                Index,
                "{len} positions from {first} on are out of range for size {size}"
            );
            self.narrowed(dim, first, len)
        })
    }

    fn narrowed(&self, dim: usize, start: usize, len: usize) -> Result<Self> {
        if !self.is_sparse() {
            let size = self.shape()[dim];
            let mut record = Record::new(self.dense()?.narrow(dim, start, len));
            if !self.dense()?.pads_lazily(dim, len) {
                record = record.adding_in_place(
                    move |x| x.narrow(dim, start, len),
                    move |grad, total| total.add_at(&[(dim, start)], grad),
                );
            }
            return record
                .input(self, [], move |grad, []| grad.padded(dim, start, size))
                .finish_as(|| Derivative::moves([Step::narrow(self.shape(), dim, start, len)]));
        }
        self.selected_along(
            dim,
            |pattern| pattern.narrow(dim, start, len),
            |values, dim| values.narrowed(dim, start, len),
        )
    }

    /// The box of this dense tensor that has `sizes`, and begins at a position in each listed
    /// dimension of `corner`.
    pub(super) fn cropped(&self, corner: &[(usize, usize)], sizes: &[usize]) -> Result<Self> {
        op("narrow", "SliceBackward0", &[self], || {
            let (mut part, mut steps) = (self.dense()?, vec![]);
            for &(dim, start) in corner {
                steps.extend(
                    is_tracing().then(|| Step::narrow(part.shape(), dim, start, sizes[dim])),
                );
                part = part.narrow(dim, start, sizes[dim]);
            }
            let [selected, added, corner] = [(); 3].map(|()| corner.to_vec());
            let (whole, sizes) = (shape::copy(self.shape()), shape::copy(sizes));
            Record::new(part)
                .adding_in_place(
                    move |x| x.cropped(&selected, &sizes),
                    move |grad, total| total.add_at(&added, grad),
                )
                .input(self, [], move |grad, []| {
                    let pad = |x: Self, &(dim, start): &_| x.padded(dim, start, whole[dim]);
                    corner.iter().rev().try_fold(grad.clone(), pad)
                })
                .finish_as(|| Derivative::moves(steps))
        })
    }

    /// [`Parts::along`] for an op that keeps some entries. Where it can be added in place, its
    /// gradient joins those of other such ops at the cost of its own entries.
    pub(super) fn selected_along(
        &self,
        dim: usize,
        select: impl FnOnce(&Pattern) -> Result<Plan>,
        dense: impl FnOnce(&Self, usize) -> Result<Self>,
    ) -> Result<Self> {
        let parts = self.parts()?;
        if parts.values_dim(dim).is_some() || !self.device().has(Kernel::AddInPlace) {
            return parts.along(dim, select, dense);
        }
        let Plan { pattern, transfer } = select(&parts.pattern)?;
        let values = parts.values.detach().transfer(&transfer)?.dense()?;
        let (whole, record) = (parts.pattern, Record::new(Sparse::new(pattern.clone(), values)));
        let moved = transfer.clone();
        let again = move |x: &Self| {
            Parts { pattern: pattern.clone(), values: x.parts()?.values.transfer(&moved)? }.build()
        };
        let record = match transfer.clone() {
            Transfer::Slice(rows) => record
                .adding_in_place(again, move |grad, total| total.add_at(&[(0, rows.start)], grad)),
            Transfer::Gather(map) if map.lists_few(0, self.device()) => {
                record.adding_in_place(again, move |grad, total| map.add_sum_to(grad, 0, total))
            }
            _ => record,
        };
        let rule = move |grad: &Self, _: &[Self; 0]| {
            let grad = grad.parts()?.values;
            let values = match &transfer {
                Transfer::Same => grad,
                Transfer::Slice(rows) => grad.padded(0, rows.start, whole.entries())?,
                Transfer::Gather(map) => grad.sum_by(map, 0)?,
                Transfer::Sum(map) => grad.gather_by(map, 0)?,
            };
            Parts { pattern: whole.clone(), values }.build()
        };
        record.input(self, [], rule).finish()
    }

    /// The tensor amid zeros: at `start` of a dimension `dim` that has grown to `size`.
    pub(crate) fn padded(&self, dim: usize, start: usize, size: usize) -> Result<Self> {
        if self.is_sparse() {
            return self.parts()?.along(
                dim,
                |pattern| pattern.pad(dim, start, size),
                |values, dim| values.padded(dim, start, size),
            );
        }
        if size == self.shape()[dim] {
            return Ok(self.clone());
        }
        op("pad", "SliceBackwardBackward0", &[self], || {
            let len = self.shape()[dim];
            Record::new(self.dense()?.padded(dim, start, size)?)
                .input(self, [], move |grad, []| grad.narrow(dim, start, len))
                .finish_as(|| {
                    let whole = shape::resized(self.shape(), dim, size);
                    Derivative::moves([Step::narrow(&whole, dim, start, len).t()])
                })
        })
    }

    /// The slice at `index` along `dim`, without that dimension.
    #[track_caller]
    pub fn select(&self, dim: impl Int, index: impl Int) -> Result<Self> {
        op("select", "SelectBackward0", &[self], || {
            let dim = dim_of(dim, self.dim())?;
            self.narrowed(dim, position_of(index.widen(), self.shape()[dim])?, 1)?
                .without_dims(&[dim])
        })
    }

    /// Parts of `size` positions along `dim`. The last one may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: impl Int) -> Result<Vec<Self>> {
        call("split", || {
            let total = self.size(dim)?;
            ensure!(size > 0 || total == 0, Argument, "parts of size 0 can't cover size {total}");
            let count = total.div_ceil(size.max(1)).max(1);
            ensure!(
                count <= MAX_PARTS,
                OutOfMemory,
                "{count} parts are more than the limit of {MAX_PARTS}"
            );
            let sizes: Vec<_> = (0..count).map(|part| size.min(total - part * size)).collect();
            self.split_as("SplitBackward0", &sizes, dim.widen())
        })
    }

    /// At most `count` parts along `dim`, of one size but for the last.
    #[track_caller]
    pub fn chunk(&self, count: usize, dim: impl Int) -> Result<Vec<Self>> {
        call("chunk", || {
            ensure!(count > 0, Argument, "needs at least one part");
            self.split(self.size(dim)?.div_ceil(count), dim)
        })
    }

    /// Parts with these `sizes` along `dim`, which add up to its size.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: &[usize], dim: impl Int) -> Result<Vec<Self>> {
        call("split_with_sizes", || self.split_as("SplitWithSizesBackward0", sizes, dim.widen()))
    }

    fn split_as(&self, node: &'static str, sizes: &[usize], dim: i128) -> Result<Vec<Self>> {
        let dim = dim_of(dim, self.dim())?;
        let (total, size) =
            (sizes.iter().map(|&size| size as u128).sum::<u128>(), self.shape()[dim]);
        ensure!(
            total == size as u128,
            Shape,
            "sizes {sizes:?} don't add up to the size {size} of dimension {dim}"
        );
        let runs =
            sizes.iter().scan(0, |end, &len| Some((std::mem::replace(end, *end + len), len)));
        if self.is_sparse() {
            return runs
                .map(|(start, len)| op("split", node, &[self], || self.narrowed(dim, start, len)))
                .collect();
        }
        let array = self.dense()?;
        let parts = runs.map(|(start, len)| array.narrow(dim, start, len).into()).collect();
        let parts = record_joint(node, &[self], parts, (&[], false), move |joint| {
            Ok(vec![Some(Self::cat(joint.gradients, dim)?)])
        });
        if let Some(part) = parts.first() {
            part.annotate(|| Derivative::Split(dim));
        }
        Ok(parts)
    }
}

impl Parts {
    /// The tensor after an op along `dim`: on the pattern, or on that dimension of the values.
    pub(super) fn along(
        self,
        dim: usize,
        sparse: impl FnOnce(&Pattern) -> Result<Plan>,
        dense: impl FnOnce(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.values_dim(dim) {
            Some(dim) => self.map(|values| dense(values, dim)),
            None => self.apply(sparse),
        }?
        .build()
    }
}
