//! Reading and adding at listed positions. Indices are `I32` or `I64`, from 0.

use rushlight_dense::{Array, IndexMap, ensure, shape};

use super::picks::Picks;
use crate::args::dim_of;
use crate::tensor::op;
use crate::{DType, Int, Result, Tensor};

impl Tensor {
    /// The slices along `dim` that the vector `index` lists, in any order and with repeats.
    ///
    /// On a sparse tensor this costs what is selected; other dimensions than the rows of CSR and
    /// the columns of CSC first build a grouping, once for each pattern.
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[1f32, 0.], [2., 3.]], Device::Cpu)?.to_layout(Layout::Csr)?;
    /// let rows = a.index_select(0, &Tensor::new([1i64, 1, 0], Device::Cpu)?)?;
    /// assert_eq!(rows.values()?.to_vec::<f32>()?, [2., 3., 2., 3., 1.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn index_select(&self, dim: impl Int, index: &Self) -> Result<Self> {
        op("index_select", "IndexSelectBackward0", &[self], || {
            let dim = dim_of(dim, self.dim())?;
            self.select_by(&self.index_map(dim, index)?, dim)
        })
    }

    /// The slices along `dim` at which the bool vector `mask` holds.
    #[track_caller]
    pub fn masked_select(&self, dim: impl Int, mask: &Self) -> Result<Self> {
        op("masked_select", "MaskedSelectBackward0", &[self], || {
            let dim = dim_of(dim, self.dim())?;
            let size = self.shape()[dim];
            let chosen = self.checked_mask(mask, size)?.nonzero_positions()?;
            self.select_by(&IndexMap::injective(chosen, size), dim)
        })
    }

    /// A user's mask of `len` positions, on this tensor's device.
    pub(crate) fn checked_mask(&self, mask: &Self, len: usize) -> Result<Array> {
        self.device().expect_same(mask.device())?;
        ensure!(mask.dtype() == DType::Bool, DType, "the mask must be bool, got {}", mask.dtype());
        ensure!(
            mask.shape() == [len],
            Shape,
            "the mask must have shape [{len}], got {:?}",
            mask.shape()
        );
        mask.array()
    }

    /// The slices along `dim` that `map` lists, for any layout.
    pub(crate) fn select_by(&self, map: &IndexMap, dim: usize) -> Result<Self> {
        if !self.is_sparse() {
            return self.gather_by(map, dim);
        }
        self.selected_along(
            dim,
            |pattern| pattern.index_select(dim, map.sources()),
            |values, dim| values.gather_by(map, dim),
        )
    }

    /// A user's vector of positions along `dim`.
    pub(crate) fn index_map(&self, dim: usize, index: &Self) -> Result<IndexMap> {
        self.device().expect_same(index.device())?;
        ensure!(
            index.dim() <= 1,
            Shape,
            "the index must be a vector, got shape {:?}",
            index.shape()
        );
        IndexMap::from_index(&index.array()?, self.shape()[dim])
    }

    /// A user's positions along `dim`, in any shape, which may count from the end.
    pub(super) fn wrapping_index_map(&self, dim: usize, index: &Self) -> Result<IndexMap> {
        self.device().expect_same(index.device())?;
        let size = self.shape()[dim];
        let build = || self.index_map(dim, &index.counted_from_start(size)?.flatten_all()?);
        IndexMap::remembered(&index.array()?, "rows from either end", &[size], build)
    }

    /// This dense tensor, with slice `i` of `source` along `dim` added to its slice `index[i]`.
    #[track_caller]
    pub fn index_add(&self, dim: impl Int, index: &Self, source: &Self) -> Result<Self> {
        op("index_add", "IndexAddBackward0", &[self, source], || {
            let dim = dim_of(dim, self.dim())?;
            let map = self.index_map(dim, index)?;
            let (expected, given) =
                (shape::resized(self.shape(), dim, map.targets()), source.shape());
            ensure!(
                given == &expected[..],
                Shape,
                "the source must have shape {expected:?}, got {given:?}"
            );
            self.check_source(source)?;
            self.add(source.sum_by(&map, dim)?)
        })
    }

    /// Fails unless the elements of `source` can be written into this dense tensor.
    pub(crate) fn check_source(&self, source: &Self) -> Result<()> {
        let (dtype, given) = (self.dense()?.dtype(), source.dense()?.dtype());
        ensure!(dtype == given, DType, "the source must be {dtype}, got {given}; use `to_dtype`");
        self.device().expect_same(source.device())
    }

    /// For each element of `index`, the element of this dense tensor at its coordinates, but at
    /// its value along `dim`: `out[i][j] = self[i][index[i][j]]` for `dim` 1.
    #[track_caller]
    pub fn gather(&self, dim: impl Int, index: &Self) -> Result<Self> {
        op("gather", "GatherBackward0", &[self], || {
            match self.picks(dim.widen(), index)? {
                Picks::Listed { map, rows } if rows.len() == 1 => self.gather_elements(&map),
                picks => picks.gather(self),
            }?
            .view_as(index.shape())
        })
    }

    /// This dense tensor, with each element of `source` added where [`gather`](Self::gather) with
    /// the same `index` would read it.
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Int, index: &Self, source: &Self) -> Result<Self> {
        op("scatter_add", "ScatterAddBackward0", &[self, source], || {
            let picks = self.picks(dim.widen(), index)?;
            self.check_source(source)?;
            picks.add(self, &picks.rows_of(source, index)?)
        })
    }
}
