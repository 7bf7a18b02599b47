//! Index arrays for users. They are copies, since kernels trust the pattern's own.

use rushlight_dense::{Array, DType, Device, Extent, Indices, Result, bail, ensure, rule, shape};

use super::{Pattern, Storage, index_dtype_for};

impl Pattern {
    /// The same pattern, showing its compressed indices as `dtype`.
    pub fn with_index_dtype(&self, dtype: DType) -> Result<Self> {
        let fits = dtype == DType::I64 || dtype == index_dtype_for(DType::I32, self.shape());
        ensure!(fits, DType, "the indices of size {:?} can't be {dtype}", self.shape());
        Ok(Self::new(self.layout(), self.shape().into(), dtype, self.storage().clone()))
    }

    /// The coordinates of all entries, `[rank, entries]`, as `I64`.
    pub fn export_coordinates(&self, device: Device) -> Result<Array> {
        let rows = self
            .all_coordinates()?
            .into_iter()
            .map(|list| list.on(device)?.to_dtype(DType::I64)?.reshape(&[1, list.len()]));
        match &rows.collect::<Result<Vec<_>>>()?[..] {
            [] => Array::empty(&[0, self.entries()], DType::I64, device),
            rows => Array::cat(rows, 0),
        }
    }

    /// The shapes of the index arrays: one for COO, else the compressed and the plain one.
    pub fn index_shapes(&self) -> Vec<shape::Dims> {
        let (batch, matrix) = self.shape().split_at(self.batch_dim());
        if !self.layout().is_compressed() {
            return vec![[self.rank(), self.nnz()][..].into()];
        }
        let axis = self.layout().axes()[0];
        let lines = matrix[axis] / self.layout().cell()[axis];
        [lines + 1, self.nnz()].map(|len| shape::join(&[batch, &[len]])).into()
    }

    /// The element at row-major `position` of the index array with this number. The pattern is
    /// at home on the host.
    pub fn index_element(&self, array: usize, position: usize) -> i64 {
        match self.storage() {
            Storage::Coordinates { lists, len, .. } => {
                lists[position / len].ints().signed(position % len)
            }
            Storage::Compressed { plain, .. } if array == 1 => plain.ints().signed(position),
            Storage::Compressed { offsets, nnz, .. } => {
                let axis = self.layout().axes()[0];
                let lines = self.shape()[self.batch_dim() + axis] / self.layout().cell()[axis];
                let batch = position / (lines + 1);
                i64::from(offsets.bounds()[position - batch]) - (batch * nnz) as i64
            }
        }
    }

    /// The compressed (0) or plain (1) index array of a compressed layout.
    pub fn export_compressed(&self, array: usize, device: Device) -> Result<Array> {
        let Storage::Compressed { offsets, plain, nnz } = self.storage() else {
            bail!(Layout, "a COO tensor has no compressed indices; use `indices`");
        };
        let (shape, nnz) = (&self.index_shapes()[array], *nnz);
        let len = shape[shape.len() - 1];
        let pointer = rule!([offsets, len, nnz], |at| offsets.at(at - at / len) - at / len * nnz);
        let list = match (array, self.batch_dim()) {
            (1, _) => plain.clone(),
            (_, 0) => offsets.list().clone(),
            _ => Indices::map(shape::count(shape)?, Extent::Below(nnz + 1), pointer)?,
        };
        list.export(self.index_dtype(), device)?.reshape(shape)
    }
}
