//! Looking inside a sparse tensor, under PyTorch's names.

use rushlight_dense::{bail, ensure, shape};

use crate::tensor::{call, op};
use crate::{Layout, Pattern, Result, Tensor};

impl Tensor {
    /// The number of sparse dimensions: 2 in a compressed layout, 0 for a dense tensor.
    pub fn sparse_dim(&self) -> usize {
        self.dim() - self.dense_dim() - self.batch_dim()
    }

    /// The number of trailing dimensions that each entry stores whole; all of a dense tensor's.
    pub fn dense_dim(&self) -> usize {
        self.as_sparse().map_or(self.dim(), |sparse| sparse.dense_shape().len())
    }

    /// The number of leading batch dimensions, which only compressed layouts have.
    pub fn batch_dim(&self) -> usize {
        self.as_sparse().map_or(0, |sparse| sparse.pattern.batch_dim())
    }

    /// The number of stored entries, duplicates too. A compressed layout counts the elements or
    /// blocks of one matrix of its batch.
    #[track_caller]
    pub fn nnz(&self) -> Result<usize> {
        call("nnz", || Ok(self.expect_sparse()?.pattern.nnz()))
    }

    /// `false` only for a COO tensor with duplicates or with entries out of row-major order.
    pub fn is_coalesced(&self) -> bool {
        self.as_sparse().is_none_or(|sparse| sparse.pattern.is_coalesced())
    }

    /// The tensor with its entries sorted and its duplicates added up.
    #[track_caller]
    pub fn coalesce(&self) -> Result<Self> {
        if self.is_coalesced() {
            return Ok(self.clone());
        }
        op("coalesce", "CoalesceBackward0", &[self], || self.parts()?.build())
    }

    /// The positions of the entries, as they are stored.
    #[track_caller]
    pub fn pattern(&self) -> Result<Pattern> {
        call("pattern", || {
            Ok(Pattern { inner: self.expect_sparse()?.pattern, device: self.device() })
        })
    }

    /// The coalesced values, `[batch..., nnz, block..., dense...]`, with a gradient.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let indices = Tensor::new([[2i64, 0, 2]], Device::Cpu)?;
    /// let a = Tensor::sparse_coo(&indices, &Tensor::new([1f32, 2., 3.], Device::Cpu)?, [4])?;
    /// assert_eq!(a.indices()?.to_vec::<i64>()?, [0, 2]);
    /// assert_eq!(a.values()?.to_vec::<f32>()?, [2., 4.]);
    /// assert_eq!(a.raw_values()?.to_vec::<f32>()?, [1., 2., 3.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn values(&self) -> Result<Self> {
        op("values", "ValuesBackward0", &[self], || {
            let parts = self.sparse_parts()?;
            parts
                .values
                .view_as(&shape::join(&[&parts.pattern.values_shape(), parts.dense_shape()]))
        })
    }

    /// The values as they are stored, detached.
    #[track_caller]
    pub fn raw_values(&self) -> Result<Self> {
        call("raw_values", || self.expect_sparse()?.shown_values().map(Self::constant))
    }

    /// The coalesced coordinates of a COO tensor, `[sparse_dim, nnz]`, in the order of
    /// [`values`](Self::values). For any layout, see [`Pattern::coordinates`].
    #[track_caller]
    pub fn indices(&self) -> Result<Self> {
        call("indices", || self.coo_pattern()?.coalesce()?.coordinates())
    }

    /// The coordinates of a COO tensor as they are stored.
    #[track_caller]
    pub fn raw_indices(&self) -> Result<Self> {
        call("raw_indices", || self.coo_pattern()?.coordinates())
    }

    pub(crate) fn coo_pattern(&self) -> Result<Pattern> {
        let (pattern, layout) = (self.pattern()?, self.layout());
        ensure!(layout == Layout::Coo, Layout, "needs a COO tensor, got {layout}; use `to_layout`");
        Ok(pattern)
    }

    /// Where each row of a CSR tensor, or row of blocks of a BSR one, starts among the entries.
    #[track_caller]
    pub fn crow_indices(&self) -> Result<Self> {
        self.compressed_indices("crow_indices")
    }

    /// The column of each entry of a CSR tensor, or block of a BSR one.
    #[track_caller]
    pub fn col_indices(&self) -> Result<Self> {
        self.compressed_indices("col_indices")
    }

    /// Where each column of a CSC tensor, or column of blocks of a BSC one, starts.
    #[track_caller]
    pub fn ccol_indices(&self) -> Result<Self> {
        self.compressed_indices("ccol_indices")
    }

    /// The row of each entry of a CSC tensor, or block of a BSC one.
    #[track_caller]
    pub fn row_indices(&self) -> Result<Self> {
        self.compressed_indices("row_indices")
    }

    #[track_caller]
    fn compressed_indices(&self, name: &'static str) -> Result<Self> {
        call(name, || {
            let (pattern, layout) = (self.expect_sparse()?.pattern, self.layout());
            let array = layout
                .index_names()
                .iter()
                .position(|own| *own == name)
                .filter(|_| layout.is_compressed());
            let Some(array) = array else {
                bail!(Layout, "a {layout} tensor has no {name}; use `to_layout`");
            };
            pattern.export_compressed(array, self.device()).map(Self::constant)
        })
    }
}
