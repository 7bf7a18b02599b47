//! The same elements in another shape or order of dimensions. Dense results are views.

use rushlight_dense::{Dims, bail, ensure, shape};
use rushlight_sparse::circuit::Step;

use crate::args::{dim_of, dims_of, shape_of};
use crate::tensor::{Derivative, Record, call, op};
use crate::{Int, IntList, Result, Tensor};

/// The number of positions in `shape`, which for a sparse tensor may not fit in 64 bits.
fn positions(shape: &[usize]) -> Option<u128> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1u128, |count, &size| count.checked_mul(size as u128))
}

/// `wanted` with its -1, if it has one, replaced so that it holds the elements of `old`.
fn resolve(wanted: &dyn IntList, old: &[usize]) -> Result<Dims> {
    let given = wanted.widen_all();
    let mut sizes = given.clone();
    let Some(total) = positions(old) else {
        bail!(Shape, "shape {old:?} has 2^128 positions or more")
    };
    if let Some(open) = sizes.iter().position(|&size| size == -1) {
        sizes[open] = 1;
        let known = positions(&shape_of(&sizes)?).unwrap_or(u128::MAX);
        ensure!(known > 0, Shape, "the -1 in shape {given:?} could be any size");
        sizes[open] = (total / known).try_into().unwrap_or(i128::MAX);
    }
    let shape = shape_of(sizes)?;
    ensure!(
        positions(&shape) == Some(total),
        Shape,
        "shape {given:?} does not fit the {total} elements of {old:?}"
    );
    Ok(shape)
}

impl Tensor {
    /// The same elements, in row-major order, in another shape. One size may be -1.
    ///
    /// A sparse tensor keeps its dense dimensions where the new shape ends in as many elements.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor};
    /// let x = Tensor::arange(0, 6, DType::I64, Device::Cpu)?;
    /// assert_eq!(x.reshape((2, -1))?.shape(), [2, 3]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl IntList) -> Result<Self> {
        self.reshape_to(&shape)
    }

    #[track_caller]
    fn reshape_to(&self, shape: &dyn IntList) -> Result<Self> {
        call("reshape", || {
            let shape = resolve(shape, self.shape())?;
            let is_view = self.is_sparse() || self.dense()?.try_view(&shape)?.is_some();
            op(
                "reshape",
                if is_view { "ViewBackward0" } else { "UnsafeViewBackward0" },
                &[self],
                || {
                    let Some(sparse) = self.as_sparse() else { return self.view_as(&shape) };
                    let (leading, dense) =
                        (positions(sparse.pattern.shape()), sparse.dense_shape());
                    let splits = (0..=shape.len()).filter(|&split| {
                        (positions(&shape[..split]), positions(&shape[split..]))
                            == (leading, positions(dense))
                    });
                    match splits.min_by_key(|split| (shape.len() - split).abs_diff(dense.len())) {
                        Some(split) => self.reshape_split(&shape, split),
                        None => self
                            .parts()?
                            .with_dense_dim(0)?
                            .apply(|pattern| pattern.reshape(&shape))?
                            .build(),
                    }
                },
            )
        })
    }

    /// The tensor with its dimensions from `start_dim` to `end_dim`, both included, as one.
    #[track_caller]
    pub fn flatten(&self, start_dim: impl Int, end_dim: impl Int) -> Result<Self> {
        call("flatten", || {
            let own = if self.dim() == 0 { &[1] } else { self.shape() };
            let (start, end) = (dim_of(start_dim, own.len())?, dim_of(end_dim, own.len())?);
            ensure!(start <= end, Shape, "dimension {start} comes after dimension {end}");
            let shape =
                shape::join(&[&own[..start], &[shape::count(&own[start..=end])?], &own[end + 1..]]);
            if &shape[..] == self.shape() { Ok(self.clone()) } else { self.reshape(shape) }
        })
    }

    /// The tensor as a vector.
    #[track_caller]
    pub fn flatten_all(&self) -> Result<Self> {
        call("flatten_all", || self.flatten(0, -1))
    }

    /// A dense tensor in a checked `shape`.
    pub(crate) fn view_as(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        op("reshape", "ViewBackward0", &[self], || {
            let old = Dims::from_slice(self.shape());
            Record::new(self.dense()?.reshape(shape)?)
                .input(self, [], move |grad, []| grad.view_as(&old))
                .finish_as(|| Derivative::moves([]))
        })
    }

    /// A dense vector with sizes of 1 after it, to `rank` dimensions: one number for each row.
    pub(crate) fn as_column(&self, rank: usize) -> Result<Self> {
        self.view_as(&shape::resized(&vec![1; rank], 0, self.shape()[0]))
    }

    /// The tensor in `shape`, whose dimensions from `split` on stand for the dense ones.
    fn reshape_split(&self, shape: &[usize], split: usize) -> Result<Self> {
        if !self.is_sparse() {
            return self.view_as(shape);
        }
        let (sparse, dense) = shape.split_at(split);
        self.parts()?.apply(|pattern| pattern.reshape(sparse))?.reshape_dense(dense)?.build()
    }

    /// The tensor without those of `dims` that have size 1.
    pub(crate) fn without_dims(&self, dims: &[usize]) -> Result<Self> {
        let kept: Dims =
            (0..self.dim()).filter(|dim| self.shape()[*dim] != 1 || !dims.contains(dim)).collect();
        let split = kept.partition_point(|&dim| dim < self.dim() - self.dense_dim());
        self.reshape_split(&shape::pick(self.shape(), &kept), split)
    }

    /// The tensor without dimension `dim`, if that has size 1.
    #[track_caller]
    pub fn squeeze(&self, dim: impl Int) -> Result<Self> {
        op("squeeze", "SqueezeBackward1", &[self], || {
            self.without_dims(&[dim_of(dim, self.dim().max(1))?])
        })
    }

    /// The tensor without its dimensions of size 1.
    #[track_caller]
    pub fn squeeze_all(&self) -> Result<Self> {
        op("squeeze_all", "SqueezeBackward0", &[self], || {
            self.without_dims(&shape::others(self.dim(), &[]))
        })
    }

    /// The tensor with a new dimension of size 1 at `dim`.
    ///
    /// Right after the sparse dimensions, it is sparse in COO and dense in a compressed layout.
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Int) -> Result<Self> {
        op("unsqueeze", "UnsqueezeBackward0", &[self], || {
            let (dim, split) = (dim_of(dim, self.dim() + 1)?, self.dim() - self.dense_dim());
            let is_sparse = dim < split || (dim == split && !self.layout().is_compressed());
            let shape = shape::join(&[&self.shape()[..dim], &[1], &self.shape()[dim..]]);
            self.reshape_split(&shape, split + usize::from(is_sparse))
        })
    }

    /// The tensor with its dimension `dims[i]` as dimension `i`.
    ///
    /// Swapping rows and columns swaps CSR and CSC, and BSR and BSC. If a dense dimension comes
    /// before a sparse one, all become sparse.
    #[track_caller]
    pub fn permute(&self, dims: impl IntList) -> Result<Self> {
        self.permute_to(&dims)
    }

    #[track_caller]
    fn permute_to(&self, dims: &dyn IntList) -> Result<Self> {
        op("permute", "PermuteBackward0", &[self], || {
            let (order, rank) = (dims_of(dims, self.dim())?, self.dim());
            ensure!(order.len() == rank, Shape, "needs all {rank} dimensions, got {order:?}");
            if !self.is_sparse() {
                let inverse = shape::inverse(&order);
                let record = Record::new(self.dense()?.permute(&order));
                return record
                    .input(self, [], move |grad, []| grad.permute(&inverse))
                    .finish_as(|| Derivative::moves([Step::permute(self.shape(), &order)]));
            }
            let split = rank - self.dense_dim();
            let mixes = order[..split].iter().any(|&dim| dim >= split);
            let parts = if mixes { self.parts()?.with_dense_dim(0)? } else { self.stored_parts()? };
            let (sparse, dense) = order.split_at(parts.pattern.rank());
            let dense: Dims = [0]
                .into_iter()
                .chain(dense.iter().filter_map(|&dim| parts.values_dim(dim)))
                .collect();
            parts
                .apply(|pattern| pattern.permute(sparse))?
                .map(|values| values.permuted(&dense))?
                .build()
        })
    }

    /// [`permute`](Self::permute) that records nothing for the present order.
    pub(crate) fn permuted(&self, order: &[usize]) -> Result<Self> {
        if order.is_sorted() { Ok(self.clone()) } else { self.permute(order) }
    }

    /// The tensor with two dimensions swapped.
    #[track_caller]
    pub fn transpose(&self, dim0: impl Int, dim1: impl Int) -> Result<Self> {
        op("transpose", "TransposeBackward0", &[self], || {
            let (mut order, rank) = (shape::others(self.dim().max(1), &[]), self.dim().max(1));
            order.swap(dim_of(dim0, rank)?, dim_of(dim1, rank)?);
            self.permuted(&order)
        })
    }

    /// The transpose of a matrix. A vector or a scalar stays as it is.
    #[track_caller]
    pub fn t(&self) -> Result<Self> {
        op("t", "TBackward0", &[self], || {
            ensure!(
                self.dim() <= 2,
                Shape,
                "needs a matrix, got shape {:?}; use `transpose`",
                self.shape()
            );
            self.transpose(0, -1)
        })
    }

    /// The tensor repeated along new leading dimensions and those of size 1. A size of -1 stays.
    ///
    /// A dense result takes no new memory; a sparse one stores each entry once for each copy.
    #[track_caller]
    pub fn expand(&self, shape: impl IntList) -> Result<Self> {
        op("expand", "ExpandBackward0", &[self], || {
            let mut sizes = shape.widen_all();
            for (size, &old) in sizes.iter_mut().rev().zip(self.shape().iter().rev()) {
                *size = if *size == -1 { old as i128 } else { *size };
            }
            self.expand_to(&shape_of(sizes)?)
        })
    }

    /// [`expand`](Self::expand) that records nothing for the present shape.
    pub(crate) fn expand_to(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        op("expand", "ExpandBackward0", &[self], || {
            shape::check_expands(self.shape(), shape)?;
            if !self.is_sparse() {
                return Record::new(self.dense()?.expand(shape)?)
                    .input(self, [], |grad, []| Ok(grad.clone()))
                    .finish_as(|| Derivative::moves([Step::expand(self.shape(), shape)]));
            }
            let parts = self.parts()?.broadcast_pattern(shape)?;
            let sizes = shape::join(&[&[parts.pattern.entries()], &shape[parts.pattern.rank()..]]);
            parts.map(|values| values.expand_to(&sizes))?.build()
        })
    }

    /// The sum over the dimensions along which `shape` expands to this tensor's shape.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        // A sum over no dimension would be one over all.
        if shape == self.shape() {
            return Ok(self.clone());
        }
        shape::check_expands(shape, self.shape())?;
        let added = self.dim() - shape.len();
        let grown = |dim: &usize| *dim < added || shape[dim - added] != self.shape()[*dim];
        self.sum_keepdim((0..self.dim()).filter(grown).collect::<Dims>())?
            .without_dims(&shape::others(added, &[]))
    }
}
