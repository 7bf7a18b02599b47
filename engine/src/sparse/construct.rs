//! Sparse tensors from index arrays and values. Gradients reach the values.

use rushlight_dense::{Array, bail, ensure, shape};

use crate::args::shape_of;
use crate::ops::{Parts, building_node as node};
use crate::tensor::{call, dense_argument, op};
use crate::{DType, Device, IntList, Layout, Pattern, Result, Tensor};

impl Tensor {
    /// A COO tensor from `[sparse_dim, nnz]` indices and `[nnz, dense...]` values.
    ///
    /// The entries may come in any order. Duplicates stay as they are, and count as their sum.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let indices = Tensor::new([[0i64, 1, 1], [2, 0, 2]], Device::Cpu)?;
    /// let a = Tensor::sparse_coo(&indices, &Tensor::new([3f32, 4., 5.], Device::Cpu)?, [2, 3])?;
    /// assert_eq!(a.to_dense()?.to_vec::<f32>()?, [0., 0., 3., 4., 0., 5.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn sparse_coo(indices: &Self, values: &Self, shape: impl IntList) -> Result<Self> {
        op("sparse_coo", node(Layout::Coo), &[values], || {
            let shape = shape_of(shape)?;
            // If the indices don't say, any count lets the checks name what is wrong with them.
            let sparse_dim = indices.shape().first().map_or(0, |&dims| dims.min(shape.len()));
            coo(indices, values, &shape, sparse_dim)
        })
    }

    /// A COO tensor with this one's shape, dtype and device, and other contents.
    #[track_caller]
    pub fn with_indices_and_values(&self, indices: &Self, values: &Self) -> Result<Self> {
        op("with_indices_and_values", node(Layout::Coo), &[values], || {
            self.coo_pattern()?;
            let (dtype, device) = (self.dtype(), self.device());
            ensure!(
                values.dtype() == dtype,
                DType,
                "values must have the tensor's dtype {dtype}, got {}",
                values.dtype()
            );
            ensure!(
                values.device() == device,
                Device,
                "values must be on the tensor's device {device}, got {}",
                values.device()
            );
            coo(indices, values, self.shape(), self.sparse_dim())
        })
    }

    /// A CSR tensor. The entries of row `i` are `crow_indices[i]..crow_indices[i + 1]`, and their
    /// `col_indices` must rise.
    ///
    /// All three arrays may have leading batch dimensions, and the values trailing dense ones.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let crow = Tensor::new([0i32, 1, 3], Device::Cpu)?;
    /// let col = Tensor::new([2i32, 0, 2], Device::Cpu)?;
    /// let a = Tensor::sparse_csr(&crow, &col, &Tensor::new([3f32, 4., 5.], Device::Cpu)?, [2, 3])?;
    /// assert_eq!(a.to_dense()?.to_vec::<f32>()?, [0., 0., 3., 4., 0., 5.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn sparse_csr(
        crow_indices: &Self,
        col_indices: &Self,
        values: &Self,
        shape: impl IntList,
    ) -> Result<Self> {
        compressed("sparse_csr", |_| Layout::Csr, [crow_indices, col_indices], values, shape)
    }

    /// A CSC tensor: [`sparse_csr`](Self::sparse_csr) with rows and columns swapped.
    #[track_caller]
    pub fn sparse_csc(
        ccol_indices: &Self,
        row_indices: &Self,
        values: &Self,
        shape: impl IntList,
    ) -> Result<Self> {
        compressed("sparse_csc", |_| Layout::Csc, [ccol_indices, row_indices], values, shape)
    }

    /// A BSR tensor. Its indices count blocks, and its values are `[nnz, height, width]`.
    #[track_caller]
    pub fn sparse_bsr(
        crow_indices: &Self,
        col_indices: &Self,
        values: &Self,
        shape: impl IntList,
    ) -> Result<Self> {
        compressed("sparse_bsr", Layout::Bsr, [crow_indices, col_indices], values, shape)
    }

    /// A BSC tensor. Its indices count blocks, and its values are `[nnz, height, width]`.
    #[track_caller]
    pub fn sparse_bsc(
        ccol_indices: &Self,
        row_indices: &Self,
        values: &Self,
        shape: impl IntList,
    ) -> Result<Self> {
        compressed("sparse_bsc", Layout::Bsc, [ccol_indices, row_indices], values, shape)
    }

    /// A COO tensor of shape `[0]`, with one sparse dimension and no entries.
    #[track_caller]
    pub fn empty_sparse(dtype: DType, device: Device) -> Result<Self> {
        call("empty_sparse", || super::zeros([0], Layout::Coo, dtype, device))
    }

    /// A tensor from values in the order in which `pattern` stores its entries, duplicates too.
    /// Nothing is checked or sorted again. Trailing dimensions of the values are dense.
    #[track_caller]
    pub fn from_pattern(pattern: &Pattern, values: &Self) -> Result<Self> {
        op("from_pattern", node(pattern.layout()), &[values], || {
            let rows = entry_rows(&pattern.inner, values)?;
            let (own, given) = (pattern.device, values.device());
            ensure!(
                own == given,
                Device,
                "the indices are on {own} and the values on {given}; move one with `to_device`"
            );
            Parts { pattern: pattern.inner.clone(), values: rows }.build()
        })
    }

    /// A tensor with a one at each entry of `pattern`. It stores no array of values.
    #[track_caller]
    pub fn ones_on(pattern: &Pattern, dtype: DType) -> Result<Self> {
        call("ones_on", || {
            let values = Self::constant(Array::constant(
                &[pattern.entries()],
                1.into(),
                dtype,
                pattern.device,
            )?);
            Parts { pattern: pattern.inner.clone(), values }.build()
        })
    }

    /// A tensor with this one's entries and other values, in the order of [`values`](Self::values).
    /// They may have another dtype and other dense dimensions.
    ///
    /// A COO tensor must be coalesced, since the values could else be in either of two orders.
    #[track_caller]
    pub fn with_values(&self, values: &Self) -> Result<Self> {
        op("with_values", node(self.layout()), &[values], || {
            check_one_order(self)?;
            Self::from_pattern(&self.pattern()?, values)
        })
    }
}

/// Fails unless a user's list with an item for each entry of `a` can have only one order.
pub(super) fn check_one_order(a: &Tensor) -> Result<()> {
    ensure!(
        a.expect_sparse()?.pattern.is_coalesced(),
        Layout,
        "the COO tensor is not coalesced, so a list of its entries could be in the given order or \
         in the sorted one; `coalesce` it for the sorted one, or keep edges in order in a `Graph`"
    );
    Ok(())
}

/// A user's values for `pattern`, with one row for each entry.
pub(super) fn entry_rows(pattern: &rushlight_sparse::Pattern, values: &Tensor) -> Result<Tensor> {
    dense_argument("values", values)?;
    let (leading, given) = (pattern.values_shape(), values.shape());
    let Some(dense_shape) = given.strip_prefix(&leading[..]) else {
        let nnz = pattern.nnz();
        bail!(
            Shape,
            "the indices have an nnz of {nnz}, so the shape of values must start with {leading:?}, got {given:?}"
        );
    };
    values.view_as(&shape::join(&[&[pattern.entries()], dense_shape]))
}

fn coo(indices: &Tensor, values: &Tensor, shape: &[usize], sparse_dim: usize) -> Result<Tensor> {
    with_shape(Tensor::from_pattern(&Pattern::coo(indices, &shape[..sparse_dim])?, values)?, shape)
}

/// `tensor`, if its values gave it the dense dimensions that `shape` has.
fn with_shape(tensor: Tensor, shape: &[usize]) -> Result<Tensor> {
    let rank = tensor.dim() - tensor.dense_dim();
    let (expected, given) = (&shape[rank..], &tensor.shape()[rank..]);
    ensure!(
        expected.len() == given.len(),
        Shape,
        "values have the wrong rank: size {shape:?} has {} dense dimensions, and they have {}",
        expected.len(),
        given.len()
    );
    ensure!(
        expected == given,
        Shape,
        "the shape of values must end in the dense sizes {expected:?}, got {given:?}"
    );
    Ok(tensor)
}

#[track_caller]
fn compressed(
    name: &'static str,
    layout: fn([usize; 2]) -> Layout,
    [pointers, plain]: [&Tensor; 2],
    values: &Tensor,
    shape: impl IntList,
) -> Result<Tensor> {
    op(name, node(Layout::Csr), &[values], || {
        let (shape, batch_dim) = (shape_of(shape)?, pointers.dim().saturating_sub(1));
        let block =
            values.shape().get(batch_dim + 1..).and_then(|sizes| sizes.first_chunk().copied());
        ensure!(
            block.is_some() || layout([1, 1]).block().is_none(),
            Shape,
            "values must be [nnz, height, width] after any batch dimensions, got {:?}",
            values.shape()
        );
        let Some(matrices) = shape.get(..batch_dim + 2) else {
            bail!(
                Shape,
                "size {shape:?} must have {batch_dim} batch dimensions, as the indices do, then rows and columns"
            );
        };
        let pattern =
            Pattern::compressed(layout(block.unwrap_or_default()), pointers, plain, matrices)?;
        with_shape(Tensor::from_pattern(&pattern, values)?, &shape)
    })
}
