//! Functional writes: each gives a changed copy of a dense tensor.
//!
//! Where a position is written twice, the last write wins, and it alone gets the gradient.

use rushlight_dense::{Fold, IndexMap, ensure, shape};

use super::elementwise::would_densify;
use crate::tensor::{op, tensors};
use crate::{DType, Int, Operand, Result, Scalar, Tensor};

impl Tensor {
    /// The tensor with `value` where the bool `mask`, which broadcasts to it, holds. A sparse tensor
    /// takes the value 0 only, and keeps its entries.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new([1f32, -2., 3.], Device::Cpu)?;
    /// assert_eq!(x.masked_fill(&x.lt(0)?, 9)?.to_vec::<f32>()?, [1., 9., 3.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Scalar>) -> Result<Self> {
        op("masked_fill", "MaskedFillBackward0", &[self], || {
            shape::check_expands(mask.shape(), self.shape())?;
            let value = value.into().stored_as(self.dtype())?;
            if !self.is_sparse() {
                return mask.to_dense()?.where_cond(value, self);
            }
            if value.to_f64() != 0. {
                return Err(would_densify("map_values"));
            }
            let parts = self.parts()?;
            let mask = mask.values_at(&parts.pattern, parts.dense_shape())?;
            parts.map(|values| mask.where_cond(value, values))?.build()
        })
    }

    /// The tensor with `values` at the positions that `indices` give, one index for each leading
    /// dimension. The indices broadcast with each other and may count from the end.
    #[track_caller]
    pub fn index_put(
        &self,
        indices: &[impl AsRef<Self>],
        values: impl Into<Operand>,
    ) -> Result<Self> {
        self.index_put_with(indices, values, false)
    }

    /// [`index_put`](Self::index_put) that, with `accumulate`, adds the values in place of writing.
    #[track_caller]
    pub fn index_put_with(
        &self,
        indices: &[impl AsRef<Self>],
        values: impl Into<Operand>,
        accumulate: bool,
    ) -> Result<Self> {
        let (indices, values) = (tensors(indices), &values.into().0);
        op("index_put", "IndexPutBackward0", &[self, values], || {
            let (count, rank) = (indices.len(), self.dim());
            ensure!((1..=rank).contains(&count), Shape, "needs 1 to {rank} indices, got {count}");
            let values = self.source_from(values)?;
            let (leading, trailing) = self.shape().split_at(count);
            let mut flat = indices[0].clone();
            for (dim, index) in indices.into_iter().enumerate().filter(|_| count > 1) {
                self.wrapping_index_map(dim, index)?;
                let index = index.counted_from_start(leading[dim])?;
                flat = if dim == 0 { index } else { flat.mul(leading[dim])?.add(index)? };
            }
            let rows = self.view_as(&shape::join(&[&[leading.iter().product()], trailing]))?;
            let map = rows.wrapping_index_map(0, &flat)?;
            let values = values.expand_to(&shape::join(&[flat.shape(), trailing]))?;
            let values = values.view_as(&shape::join(&[&[map.targets()], trailing]))?;
            if accumulate {
                rows.add(values.sum_by(&map, 0)?)?
            } else {
                rows.overwrite(&map, &values)?
            }
            .view_as(self.shape())
        })
    }

    /// An index whose negative elements count from the end of `size` positions, without those.
    pub(super) fn counted_from_start(&self, size: usize) -> Result<Self> {
        let dtype = self.dense()?.dtype();
        ensure!(
            matches!(dtype, DType::I32 | DType::I64),
            DType,
            "an index must be i32 or i64, got {dtype}"
        );
        let (index, size) = (self.to_dtype(DType::I64)?, size as i64);
        index.lt(0)?.mul(index.ge(-size)?)?.where_cond(index.add(size)?, &index)
    }

    /// A number or a dense tensor that can be written into this one, as a tensor.
    fn source_from(&self, source: &Self) -> Result<Self> {
        let source = source.or_scalar(self.dtype(), self.device())?;
        self.check_source(&source)?;
        Ok(source)
    }

    /// Each row that `map` lists, replaced by the last row of `source` that names it.
    pub(super) fn overwrite(&self, map: &IndexMap, source: &Self) -> Result<Self> {
        if map.targets() == 0 {
            return self.add(source.sum_by(map, 0)?);
        }
        let order = Self::arange(0, map.targets(), DType::I64, self.device())?;
        let last = Self::constant(map.fold(&order.array()?, Fold::Max)?);
        let is_written = last.ge(0)?.as_column(self.dim())?;
        is_written.where_cond(source.index_select(0, &last.clamp_min(0)?)?, self)
    }

    /// The tensor with each element of `source`, or one number, written where
    /// [`gather`](Self::gather) with the same `index` would read it.
    #[track_caller]
    pub fn scatter(&self, dim: impl Int, index: &Self, source: impl Into<Operand>) -> Result<Self> {
        let source = &source.into().0;
        let node =
            if source.as_number().is_some() { "ScatterBackward1" } else { "ScatterBackward0" };
        op("scatter", node, &[self, source], || {
            let (picks, values) = (self.picks(dim.widen(), index)?, self.source_from(source)?);
            let values = if source.as_number().is_some() {
                values.expand_to(index.shape())?
            } else {
                values
            };
            picks
                .overwrite(&picks.arranged(self)?, &picks.rows_of(&values, index)?)?
                .view_as(self.shape())
        })
    }
}
