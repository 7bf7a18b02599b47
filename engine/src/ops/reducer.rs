//! What all reductions share, so that each is written once for every layout.
//!
//! A reduction sees a dense tensor: the tensor itself, or a sparse one's values. A [`Reducer`]
//! knows which of those elements go into one result.

use rushlight_dense::{Dims, Fold, IndexMap, Lazy, ensure, shape};
use rushlight_sparse::Pattern;
use rushlight_sparse::circuit::Step;

use super::Parts;
use super::mean::averaged;
use crate::args::dims_of;
use crate::tensor::{Derivative, Record, op};
use crate::{DType, Device, IntList, Result, Tensor};

/// How [`reduce`](crate::sparse::reduce) and [`mm`](crate::sparse::mm) combine stored entries. Where there are none, all give 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum.
    #[default]
    Sum,
    /// The sum over the number of stored entries.
    Mean,
    /// The largest. The first of equal ones gets the gradient.
    Max,
    /// The smallest. The first of equal ones gets the gradient.
    Min,
}

impl Reduce {
    pub(crate) fn fold(self) -> Fold {
        match self {
            Self::Sum | Self::Mean => Fold::Sum,
            Self::Max => Fold::Max,
            Self::Min => Fold::Min,
        }
    }
}

/// The dtype of a sum: integers and bools add up as `I64`.
pub(super) fn sum_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

/// Combines elements along some dimensions, which stay with size 1, and then rows within groups.
#[derive(Clone)]
pub(crate) struct Reducer {
    pub(crate) dims: Dims,
    /// For a sparse tensor's values, the result that each entry goes into.
    pub(crate) groups: Option<IndexMap>,
    /// The elements that go into one result, stored or not.
    pub(crate) count: f64,
    pub(crate) is_sparse: bool,
    /// How many of those one row holds.
    per_row: f64,
    rank: usize,
    device: Device,
}

impl Reducer {
    /// The reducer of the values of `parts` over the sorted `dims` of their tensor, and the pattern
    /// of its results.
    pub(super) fn of_parts(parts: &Parts, dims: &[usize]) -> Result<(Self, Pattern)> {
        let (pattern, rank) = (&parts.pattern, parts.pattern.rank());
        let shape = shape::join(&[pattern.shape(), parts.dense_shape()]);
        let (sparse_dims, dense_dims) = dims.split_at(dims.partition_point(|&dim| dim < rank));
        let kept = shape::others(rank, sparse_dims);
        let projection = (!sparse_dims.is_empty()).then(|| pattern.project(&kept)).transpose()?;
        let reducer = Self {
            dims: dense_dims.iter().filter_map(|&dim| parts.values_dim(dim)).collect(),
            groups: projection.as_ref().map(|projection| projection.map.clone()),
            count: count_along(&shape, dims),
            is_sparse: true,
            per_row: count_along(&shape, dense_dims),
            rank: parts.values.dim(),
            device: parts.values.device(),
        };
        Ok((reducer, projection.map_or(pattern.clone(), |projection| projection.pattern)))
    }

    /// The fold of `x`, in the widened dtype and outside the graph.
    pub(crate) fn fold(&self, x: &Tensor, fold: Fold) -> Result<Lazy> {
        let folded = x.dense()?.fold_dims(&self.dims, fold)?;
        self.groups
            .as_ref()
            .map_or(Ok(folded.clone()), |groups| folded.fold_by(groups, fold).map(Lazy::from))
    }

    /// Fails for a sparse tensor if each result has fewer than `least` elements. Those would all
    /// be NaN, unstored ones too.
    pub(crate) fn check_defined(&self, least: f64) -> Result<()> {
        let count = self.count;
        ensure!(
            !self.is_sparse || count >= least,
            Shape,
            "the result is not defined for {count} elements"
        );
        Ok(())
    }

    /// The sum of `x`.
    pub(crate) fn sum(&self, x: &Tensor) -> Result<Tensor> {
        op("sum", "SumBackward1", &[x], || {
            let (reducer, shape) = (self.clone(), Dims::from_slice(x.shape()));
            Record::new(self.fold(x, Fold::Sum)?.to_dtype(sum_dtype(x.dtype()))?)
                .input(x, [], move |grad, []| reducer.spread(grad)?.expand_to(&shape))
                .finish_as(|| Derivative::moves(self.steps(x.shape())))
        })
    }

    /// The sum of the `F32` or `F64` elements of `x` over the constant `count`.
    pub(crate) fn mean(&self, x: &Tensor, count: &Tensor) -> Result<Tensor> {
        let reducer = self.clone();
        averaged(x, count, &|x| self.sum(x), move |x| reducer.spread(x))
    }

    /// The steps that sum elements of this `shape`.
    fn steps(&self, shape: &[usize]) -> impl Iterator<Item = Step> {
        let rows = kept_shape(shape, &self.dims, true);
        let grouped = self.groups.as_ref().map(|groups| Step::select(&rows, 0, groups).t());
        [Step::sum_to(shape, &rows)].into_iter().chain(grouped)
    }

    /// Gives each element its result, in a shape that broadcasts to the elements'.
    pub(crate) fn spread(&self, results: &Tensor) -> Result<Tensor> {
        self.groups.as_ref().map_or(Ok(results.clone()), |groups| results.gather_by(groups, 0))
    }

    /// For each result, the number of stored elements that go into it: as `F64`, or a number.
    pub(crate) fn stored(&self) -> Result<Tensor> {
        let Some(groups) = &self.groups else { return Ok(Tensor::number(self.per_row.into())) };
        let lengths = Tensor::constant(groups.groups()?.offsets.lengths(self.device)?);
        lengths.as_column(self.rank)?.to_dtype(DType::F64)?.mul(self.per_row)
    }

    /// For each result of a sparse tensor, the number of unstored zeros that go into it.
    pub(crate) fn unstored(&self) -> Result<Option<Tensor>> {
        self.groups.as_ref().map(|_| self.count - self.stored()?).transpose()
    }
}

/// The positions along `dims` of `shape`, which may be too many for an integer.
fn count_along(shape: &[usize], dims: &[usize]) -> f64 {
    dims.iter().map(|&dim| shape[dim] as f64).product()
}

/// `shape` without `dims`, or with size 1 there.
fn kept_shape(shape: &[usize], dims: &[usize], keepdim: bool) -> Dims {
    let size = |(dim, &size): (usize, &usize)| {
        if dims.contains(&dim) { keepdim.then_some(1) } else { Some(size) }
    };
    shape.iter().enumerate().filter_map(size).collect()
}

impl Tensor {
    /// Reduces over `dims`, or over all if there are none. `body` gets the elements and gives the
    /// results; it must give zero for zeros, which a sparse result does not store.
    pub(crate) fn reduce(
        &self,
        dims: &dyn IntList,
        keepdim: bool,
        body: &dyn Fn(&Self, &Reducer) -> Result<Self>,
    ) -> Result<Self> {
        let mut dims = dims_of(dims, self.dim().max(1))?;
        dims.sort_unstable();
        if dims.is_empty() || self.dim() == 0 {
            dims = shape::others(self.dim(), &[]);
        }
        let (count, device) = (count_along(self.shape(), &dims), self.device());
        let shape = kept_shape(self.shape(), &dims, keepdim);
        if !self.is_sparse() {
            let reducer = Reducer {
                dims,
                groups: None,
                count,
                is_sparse: false,
                per_row: count,
                rank: self.dim(),
                device,
            };
            return body(self, &reducer)?.view_as(&shape);
        }

        let parts = self.parts()?;
        let (pattern, rank) = (&parts.pattern, parts.pattern.rank());
        let (kept, (reducer, of_results)) =
            (shape::others(rank, &dims), Reducer::of_parts(&parts, &dims)?);
        let (sparse_shape, dense_shape) = shape.split_at(if keepdim { rank } else { kept.len() });
        let results = Parts { pattern: of_results, values: body(&parts.values, &reducer)? }
            .reshape_dense(dense_shape)?;

        if kept.iter().filter(|&&dim| dim >= pattern.batch_dim()).count() <= 1 {
            return results.to_dense()?.view_as(&shape);
        }
        let shaped = results.apply(|results| results.reshape(sparse_shape))?;
        shaped.apply(|results| results.fit_to(pattern.layout(), pattern.index_dtype()))?.build()
    }
}
