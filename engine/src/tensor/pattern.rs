//! A pattern as users see it.

use std::fmt;

use rushlight_dense::{ensure, shape};

use super::call;
use crate::args::shape_of;
use crate::{DType, Device, IntList, Layout, Result, Tensor};

/// The positions of a sparse tensor's entries, without their values.
///
/// A pattern is checked once and never changes. Tensors that share one also share what kernels
/// derive from it, such as its transpose, so new values on a known pattern cost no sorting.
///
/// ```
/// # use rushlight::{Device, Pattern, Tensor};
/// let pattern = Pattern::coo(&Tensor::new([[1i64, 0, 1], [0, 1, 0]], Device::Cpu)?, [2, 2])?;
/// let a = Tensor::from_pattern(&pattern, &Tensor::new([1f32, 2., 3.], Device::Cpu)?)?;
/// assert_eq!(a.to_dense()?.to_vec::<f32>()?, [0., 2., 4., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Pattern {
    pub(crate) inner: rushlight_sparse::Pattern,
    pub(crate) device: Device,
}

/// The array of a user's argument `name`.
pub(crate) fn dense_argument(name: &str, tensor: &Tensor) -> Result<rushlight_dense::Lazy> {
    ensure!(
        !tensor.is_sparse(),
        Layout,
        "{name} must be a dense tensor, got a {} one",
        tensor.layout()
    );
    tensor.dense()
}

impl Pattern {
    /// A COO pattern from `[sparse_dim, nnz]` indices in any order, duplicates too.
    #[track_caller]
    pub fn coo(indices: &Tensor, shape: impl IntList) -> Result<Self> {
        call("Pattern::coo", || {
            let inner = rushlight_sparse::Pattern::coo(
                &dense_argument("indices", indices)?.array()?,
                &shape_of(shape)?,
            )?;
            Ok(Self { inner, device: indices.device() })
        })
    }

    /// A pattern in a compressed `layout`, whose `shape` is the batch sizes, the rows and the
    /// columns. See [`Tensor::sparse_csr`] for the index arrays.
    #[track_caller]
    pub fn compressed(
        layout: Layout,
        pointers: &Tensor,
        plain: &Tensor,
        shape: impl IntList,
    ) -> Result<Self> {
        call("Pattern::compressed", || {
            let [pointers_name, plain_name] = layout.index_names();
            pointers.device().expect_same(plain.device())?;
            let arrays = (
                dense_argument(pointers_name, pointers)?.array()?,
                dense_argument(plain_name, plain)?.array()?,
            );
            let inner = rushlight_sparse::Pattern::compressed(
                layout,
                &arrays.0,
                &arrays.1,
                &shape_of(shape)?,
            )?;
            Ok(Self { inner, device: plain.device() })
        })
    }

    /// The layout.
    pub fn layout(&self) -> Layout {
        self.inner.layout()
    }

    /// The sizes of the batch and sparse dimensions.
    pub fn shape(&self) -> &[usize] {
        self.inner.shape()
    }

    /// The device of the tensors that this pattern gives.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The same pattern, with its caches, for another device.
    #[must_use]
    pub fn to_device(&self, device: Device) -> Self {
        Self { inner: self.inner.clone(), device }
    }

    /// The count of [`Tensor::nnz`].
    pub fn nnz(&self) -> usize {
        self.inner.nnz()
    }

    /// The number of stored positions, in all batches and blocks, duplicates too.
    pub fn entries(&self) -> usize {
        self.inner.entries()
    }

    /// Whether it has no duplicates and, for COO, is in row-major order.
    pub fn is_coalesced(&self) -> bool {
        self.inner.is_coalesced()
    }

    /// The pattern with its entries sorted and without duplicates.
    #[track_caller]
    pub fn coalesce(&self) -> Result<Self> {
        call("coalesce", || Ok(Self { inner: self.inner.coalesce()?.pattern, device: self.device }))
    }

    /// The coordinates of each stored position, `[dimensions, entries]`, as `I64`.
    #[track_caller]
    pub fn coordinates(&self) -> Result<Tensor> {
        call("coordinates", || self.inner.export_coordinates(self.device).map(Tensor::constant))
    }

    /// The number of distinct positions stored in each row, `[batch..., rows]`, as `I64`.
    #[track_caller]
    pub fn row_counts(&self) -> Result<Tensor> {
        call("row_counts", || self.counts_without(1))
    }

    /// The number of distinct positions stored in each column, `[batch..., columns]`, as `I64`.
    #[track_caller]
    pub fn col_counts(&self) -> Result<Tensor> {
        call("col_counts", || self.counts_without(2))
    }

    fn counts_without(&self, from_end: usize) -> Result<Tensor> {
        let rank = self.inner.rank();
        ensure!(rank >= 2, Shape, "needs two sparse dimensions, got size {:?}", self.shape());
        let dims = shape::others(rank, &[rank - from_end]);
        let lines = self.inner.coalesce()?.pattern.positions_in(&dims)?;
        let counts = lines.groups()?.offsets.lengths(self.device)?.to_dtype(DType::I64)?;
        counts.reshape(&shape::pick(self.shape(), &dims)).map(Tensor::constant)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pattern({}, size={:?}, nnz={})", self.layout(), self.shape(), self.nnz())
    }
}
