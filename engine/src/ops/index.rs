//! Reading and adding at listed positions. Indices are `I32` or `I64`, from 0.

use rushlight_dense::{Array, IndexMap, ensure, shape};

use crate::args::dim_of;
use crate::autograd::op;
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
            |pattern| pattern.index_select(dim, &map.sources().to_host()?),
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
        let size = self.shape()[dim];
        checked_once(index, &[size], || IndexMap::from_index(&index.array()?, size))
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
        let (dtype, given) = (self.array()?.dtype(), source.array()?.dtype());
        ensure!(dtype == given, DType, "the source must be {dtype}, got {given}; use `to_dtype`");
        self.device().expect_same(source.device())
    }

    /// For each element of `index`, the element of this dense tensor at its coordinates, but at
    /// its value along `dim`: `out[i][j] = self[i][index[i][j]]` for `dim` 1.
    #[track_caller]
    pub fn gather(&self, dim: impl Int, index: &Self) -> Result<Self> {
        op("gather", "GatherBackward0", &[self], || {
            let map = self.element_map(dim, index)?;
            self.gather_elements(&map)?.view_as(index.shape())
        })
    }

    /// This dense tensor, with each element of `source` added where [`gather`](Self::gather) with
    /// the same `index` would read it.
    #[track_caller]
    pub fn scatter_add(&self, dim: impl Int, index: &Self, source: &Self) -> Result<Self> {
        op("scatter_add", "ScatterAddBackward0", &[self, source], || {
            let map = self.element_map(dim, index)?;
            self.check_source(source)?;
            self.add(source.covered_by(index)?.sum_by(&map, 0)?.view_as(self.shape())?)
        })
    }

    /// The elements that have a counterpart in `index`, as a vector.
    pub(crate) fn covered_by(&self, index: &Self) -> Result<Self> {
        let (own, needed) = (self.shape(), index.shape());
        let covers =
            own.len() == needed.len() && own.iter().zip(needed).all(|(own, needed)| own >= needed);
        ensure!(
            covers,
            Shape,
            "the source of shape {own:?} must cover the index of shape {needed:?}"
        );
        let mut part = self.clone();
        for dim in (0..own.len()).filter(|&dim| own[dim] != needed[dim]) {
            part = part.narrow(dim, 0, needed[dim])?;
        }
        part.view_as(&[index.numel()?])
    }

    /// Maps each element of `index` to the element of this dense tensor that it names along `dim`.
    pub(crate) fn element_map(&self, dim: impl Int, index: &Self) -> Result<IndexMap> {
        self.array()?.device().expect_same(index.device())?;
        let (dim, own, given) = (dim_of(dim, self.dim())?, self.shape(), index.shape());
        ensure!(
            own.len() == given.len()
                && (0..own.len()).all(|other| other == dim || given[other] <= own[other]),
            Shape,
            "the index of shape {given:?} must fit within {own:?} in all dimensions but {dim}"
        );
        let key = rushlight_dense::shape::join(&[own, &[dim]]);
        checked_once(index, &key, || IndexMap::from_index_along(&index.array()?, own, dim))
    }
}

/// The map that `build` makes of `index`. On a GPU it is kept, since a step waits for a new check.
fn checked_once(
    index: &Tensor,
    sizes: &[usize],
    build: impl FnOnce() -> Result<IndexMap>,
) -> Result<IndexMap> {
    match index.device() {
        crate::Device::Cpu => build(),
        _ => Tensor::remembered(Some(index), sizes, build),
    }
}
