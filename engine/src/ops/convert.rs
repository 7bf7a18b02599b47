//! The same numbers in another dtype, device or layout.

use rushlight_dense::{Lazy, ensure, shape};
use rushlight_sparse::Pattern;

use super::Parts;
use crate::options::options;
use crate::tensor::{Derivative, Record, call, op};
use crate::{DType, Device, Layout, Result, Tensor};

options! {
    /// The options of [`Tensor::to_layout_with`].
    #[derive(Copy)]
    LayoutOptions {
        /// How many trailing dimensions are dense. Default: what a sparse tensor has, else none.
        dense_dim(usize => Some): Option<usize> = None;
        /// The dtype, `I32` or `I64`, in which a compressed layout shows its indices. Default:
        /// what a sparse tensor has, else `I64`.
        index_dtype(DType => Some): Option<DType> = None;
    }
}

impl Tensor {
    /// The tensor with elements of `dtype`. Floats round toward zero to become integers.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        op("to_dtype", "ToCopyBackward0", &[self], || {
            if !self.is_sparse() {
                return self.copied_as(self.dense()?.to_dtype(dtype)?);
            }
            // Duplicates stay apart only if none of them is rounded.
            let is_exact = self.dtype().is_float() && self.dtype().promote(dtype) == dtype;
            let parts = if is_exact { self.stored_parts()? } else { self.parts()? };
            parts.map(|values| values.to_dtype(dtype))?.build()
        })
    }

    /// The tensor as `F32` if it is `F16` or `BF16`, so that the steps of a composite op neither
    /// overflow nor round.
    pub(crate) fn widen(&self) -> Result<Self> {
        if self.is_half() { self.to_dtype(self.dtype().widened()) } else { Ok(self.clone()) }
    }

    /// Whether the elements are floats too narrow to compute in.
    pub(crate) fn is_half(&self) -> bool {
        self.dtype().is_float() && self.dtype() != self.dtype().widened()
    }

    /// The tensor on `device`.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        op("to_device", "ToCopyBackward0", &[self], || match self.is_sparse() {
            true => {
                let Parts { pattern, values } = self.stored_parts()?;
                Parts { values: values.to_device(device)?, pattern: pattern.to_device(device)? }
                    .build()
            }
            false => self.copied_as(self.array()?.to_device(device)?.into()),
        })
    }

    /// A dense tensor with its elements in row-major order; a copy unless they are already.
    #[track_caller]
    pub fn contiguous(&self) -> Result<Self> {
        if call("contiguous", || self.is_contiguous())? {
            return Ok(self.clone());
        }
        op("contiguous", "CloneBackward0", &[self], || self.copied_as(self.dense()?.copy()?))
    }

    fn copied_as(&self, copy: Lazy) -> Result<Self> {
        Record::new(copy)
            .input(self, [], |grad, []| Ok(grad.clone()))
            .finish_as(|| Derivative::moves([]))
    }

    /// The tensor with every element stored.
    #[track_caller]
    pub fn to_dense(&self) -> Result<Self> {
        if !self.is_sparse() {
            return Ok(self.clone());
        }
        op("to_dense", "ToDenseBackward0", &[self], || self.parts()?.to_dense())
    }

    /// The tensor in another layout.
    ///
    /// From a dense tensor, the elements that aren't zero are stored, and only those get a
    /// gradient. Blocks are filled up with stored zeros. In a compressed layout, leading dimensions
    /// are a batch whose matrices must store equally many entries; see
    /// [`sparse::pad_batches`](crate::sparse::pad_batches).
    ///
    /// ```
    /// # use rushlight::{Device, Layout, Tensor};
    /// let a = Tensor::new([[0f32, 1., 2.], [3., 0., 0.]], Device::Cpu)?.to_layout(Layout::Csc)?;
    /// assert_eq!(a.ccol_indices()?.to_vec::<i64>()?, [0, 1, 2, 3]);
    /// assert_eq!(a.values()?.to_vec::<f32>()?, [3., 1., 2.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn to_layout(&self, layout: Layout) -> Result<Self> {
        self.to_layout_with(layout, LayoutOptions::new())
    }

    /// [`to_layout`](Self::to_layout) with dense dimensions or another index dtype.
    #[track_caller]
    pub fn to_layout_with(&self, layout: Layout, options: LayoutOptions) -> Result<Self> {
        let LayoutOptions { dense_dim, index_dtype } = options;
        let node = match layout {
            Layout::Strided => return self.to_dense(),
            _ if (layout, dense_dim, index_dtype) == (self.layout(), None, None) => {
                return Ok(self.clone());
            }
            Layout::Csr => "ToSparseCsrBackward0",
            Layout::Csc => "ToSparseCscBackward0",
            Layout::Bsr(_) => "ToSparseBsrBackward0",
            Layout::Bsc(_) => "ToSparseBscBackward0",
            _ if dense_dim.is_some() => "ToSparseBackward0",
            _ => "ToSparseBackward1",
        };
        op("to_layout", node, &[self], || {
            let Parts { pattern, values } = self.converted(layout, dense_dim, false)?;
            let pattern =
                index_dtype.map_or(Ok(pattern.clone()), |dtype| pattern.with_index_dtype(dtype))?;
            Parts { pattern, values }.build()
        })
    }

    /// The parts of this tensor in the sparse `layout`.
    pub(crate) fn converted(
        &self,
        layout: Layout,
        dense_dim: Option<usize>,
        pad_batches: bool,
    ) -> Result<Parts> {
        let (rank, most) =
            (self.dim(), self.dim().saturating_sub(if layout.is_compressed() { 2 } else { 0 }));
        let dense_dim =
            dense_dim.unwrap_or(if self.is_sparse() { self.dense_dim().min(most) } else { 0 });
        ensure!(
            dense_dim <= most,
            Shape,
            "{layout} with {rank} dimensions can't have {dense_dim} dense ones"
        );
        if self.is_sparse() {
            return self
                .parts()?
                .with_dense_dim(dense_dim)?
                .apply(|pattern| pattern.convert(layout, pad_batches));
        }
        let (leading, dense_shape) = self.shape().split_at(rank - dense_dim);
        let stored =
            self.detach().any_nonzero_after(leading.len())?.array()?.nonzero_positions()?;
        let pattern =
            Pattern::from_positions(&stored, leading)?.convert(layout, pad_batches)?.pattern;
        Ok(Parts { values: self.values_at(&pattern, dense_shape)?, pattern })
    }

    /// Whether each slice at the first `rank` dimensions holds anything but zeros, as a vector.
    pub(crate) fn any_nonzero_after(&self, rank: usize) -> Result<Self> {
        let sizes = [&self.shape()[..rank], &self.shape()[rank..]]
            .map(|part| part.iter().product::<usize>());
        let is_set = self.to_dtype(DType::Bool)?.view_as(&sizes)?;
        if sizes[1] == 1 {
            is_set.view_as(&sizes[..1])
        } else {
            is_set.sum(1)?.to_dtype(DType::Bool)
        }
    }

    /// This tensor's values at the stored entries of `mask`, in the layout of `mask`.
    ///
    /// It may have any layout, and broadcasts to the shape of `mask`, which gets no gradient.
    #[track_caller]
    pub fn sparse_mask(&self, mask: &Self) -> Result<Self> {
        op("sparse_mask", "SparseMaskBackward0", &[self], || {
            self.device().expect_same(mask.device())?;
            let mask = mask.expect_sparse()?;
            let pattern = mask.pattern.coalesce()?.pattern;
            Parts { values: self.values_at(&pattern, mask.dense_shape())?, pattern }.build()
        })
    }
}

impl Parts {
    /// The dense tensor of coalesced parts.
    pub(crate) fn to_dense(&self) -> Result<Tensor> {
        let positions = self.pattern.positions_in(&shape::others(self.pattern.rank(), &[]))?;
        self.values
            .sum_by(&positions, 0)?
            .view_as(&shape::join(&[self.pattern.shape(), self.dense_shape()]))
    }
}
