//! A sparse tensor taken apart into a pattern and dense values, and put together again.
//!
//! These are the only primitives that see both kinds of tensor, so every sparse op gets its
//! gradient from them: it is sparse, on the coalesced pattern, and never dense on the way.

use rushlight_dense::{Dims, Extent, IndexMap, Indices, rule, shape};
use rushlight_sparse::{Pattern, Plan};

use crate::tensor::{Derivative, Record, Sparse, op};
use crate::{Layout, Result, Tensor};

/// A pattern, and a dense tensor with a row for each of its entries.
#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) pattern: Pattern,
    pub(crate) values: Tensor,
}

/// The node of a tensor in `layout` that is built from values.
pub(crate) fn building_node(layout: Layout) -> &'static str {
    match layout.is_compressed() {
        true => "SparseCompressedTensorBackward0",
        false => "SparseCooTensorWithDimsAndTensorsBackward0",
    }
}

impl Parts {
    /// The sparse tensor. Each duplicate gets the gradient of its position.
    pub(crate) fn build(self) -> Result<Tensor> {
        let Self { pattern, values } = self;
        op("with_values", building_node(pattern.layout()), &[&values], || {
            let is_coalesced = pattern.is_coalesced();
            let record = Record::new(Sparse::new(pattern.clone(), values.dense()?)).input(
                &values,
                [],
                move |grad, []| match pattern.coalescing()? {
                    Some(coalescing) => grad.parts()?.values.gather_by(&coalescing.map, 0),
                    None => Ok(grad.parts()?.values),
                },
            );
            if is_coalesced { record.finish_as(|| Derivative::moves([])) } else { record.finish() }
        })
    }

    /// The sizes of the dense dimensions.
    pub(crate) fn dense_shape(&self) -> &[usize] {
        &self.values.shape()[1..]
    }

    /// The dimension of the values that stands for dense dimension `dim` of the tensor, if it is one.
    pub(crate) fn values_dim(&self, dim: usize) -> Option<usize> {
        dim.checked_sub(self.pattern.rank()).map(|dense_dim| dense_dim + 1)
    }

    /// The parts with other values.
    pub(crate) fn map(self, change: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { values: change(&self.values)?, ..self })
    }

    /// The parts after the structure op that `plan` makes from the pattern.
    pub(crate) fn apply(self, plan: impl FnOnce(&Pattern) -> Result<Plan>) -> Result<Self> {
        let plan = plan(&self.pattern);
        self.follow(plan)
    }

    fn follow(self, plan: Result<Plan>) -> Result<Self> {
        let Plan { pattern, transfer } = plan?;
        Ok(Self { pattern, values: self.values.transfer(&transfer)? })
    }

    /// The values with these dense sizes, which hold as many elements.
    pub(crate) fn reshape_dense(self, dense_shape: &[usize]) -> Result<Self> {
        let shape = shape::join(&[&[self.pattern.entries()], dense_shape]);
        self.map(|values| values.view_as(&shape))
    }

    /// The same tensor with only its last `dense_dim` dimensions dense.
    pub(crate) fn with_dense_dim(self, dense_dim: usize) -> Result<Self> {
        let dense = Dims::from_slice(self.dense_shape());
        match dense.len().checked_sub(dense_dim) {
            Some(0) => Ok(self),
            Some(count) => {
                let (absorbed, kept) = dense.split_at(count);
                let rows = self.pattern.entries() * shape::count(absorbed)?;
                let flat = self.map(|values| values.view_as(&shape::join(&[&[rows], kept])))?;
                flat.apply(|pattern| pattern.absorb(absorbed))
            }
            None => self.release(dense_dim - dense.len()),
        }
    }

    /// Makes the last `count` sparse dimensions dense, which stores zeros within them.
    fn release(self, count: usize) -> Result<Self> {
        let rank = self.pattern.rank();
        let (kept, released): (Dims, Dims) =
            ((0..rank - count).collect(), (rank - count..rank).collect());
        let (outer, inner) = (self.pattern.project(&kept)?, self.pattern.positions_in(&released)?);
        let sizes = shape::join(&[&[outer.map.bound()], &self.pattern.shape()[rank - count..]]);
        let (rows, size, inner) = (shape::count(&sizes)?, inner.bound(), inner.sources());
        let blocks = outer.map.sources();
        let place = rule!([blocks, size, inner], |entry| blocks.at(entry) * size + inner.at(entry));
        let map = IndexMap::injective(Indices::map(inner.len(), Extent::Below(rows), place)?, rows);
        let values =
            self.values.sum_by(&map, 0)?.view_as(&shape::join(&[&sizes, self.dense_shape()]))?;
        Ok(Self { pattern: outer.pattern, values })
    }

    /// The same tensor with leading dimensions of size 1, to `rank` in all.
    pub(crate) fn with_rank(self, rank: usize) -> Result<Self> {
        let added = rank + 1 - self.pattern.rank() - self.values.dim();
        self.apply(|pattern| pattern.reshape(&shape::join(&[&vec![1; added], pattern.shape()])))
    }

    /// The tensor broadcast to `shape`, though its values keep their dense sizes of 1.
    pub(crate) fn broadcast_pattern(self, shape: &[usize]) -> Result<Self> {
        self.with_rank(shape.len())?.apply(|pattern| pattern.expand(&shape[..pattern.rank()]))
    }
}

impl Tensor {
    /// The coalesced parts. A dense tensor counts as one entry, with only dense dimensions.
    pub(crate) fn parts(&self) -> Result<Parts> {
        let Some(sparse) = self.as_sparse() else {
            return Ok(Parts {
                pattern: Pattern::from_coordinates(vec![], 1, &[]),
                values: self.unsqueeze(0)?,
            });
        };
        let Sparse { pattern, values, .. } = sparse.coalesced()?;
        let coalesced = pattern.clone();
        let values = op("values", "ValuesBackward0", &[self], || {
            let rule = move |grad: &Self, _: &[Self; 0]| {
                Parts { pattern: coalesced.clone(), values: grad.clone() }.build()
            };
            Record::new(values).input(self, [], rule).finish_as(|| Derivative::moves([]))
        })?;
        Ok(Parts { pattern, values })
    }

    /// The coalesced parts of a tensor that has to be sparse.
    pub(crate) fn sparse_parts(&self) -> Result<Parts> {
        self.expect_sparse()?;
        self.parts()
    }

    /// The parts of a sparse tensor as they are stored, duplicates too.
    ///
    /// Only for ops that are linear and treat all duplicates of a position alike. Those then have
    /// equal gradients, any one of which is the position's.
    pub(crate) fn stored_parts(&self) -> Result<Parts> {
        let Sparse { pattern, values, .. } = self.expect_sparse()?;
        if pattern.is_coalesced() {
            return self.parts();
        }
        let stored = pattern.clone();
        let rule = move |grad: &Self, _: &[Self; 0]| {
            let coalescing = stored.coalescing()?.expect("the pattern is not coalesced");
            let values = grad.gather_by(&coalescing.representatives()?, 0)?;
            Parts { pattern: coalescing.pattern, values }.build()
        };
        let values = op("values", "ValuesBackward0", &[self], || {
            Record::new(values).input(self, [], rule).finish()
        })?;
        Ok(Parts { pattern, values })
    }

    /// The values that this tensor, of any layout, has at the entries of the coalesced `pattern`
    /// when broadcast to the pattern's shape followed by `dense_shape`.
    pub(crate) fn values_at(&self, pattern: &Pattern, dense_shape: &[usize]) -> Result<Self> {
        let shape = shape::join(&[pattern.shape(), dense_shape]);
        shape::check_expands(self.shape(), &shape)?;
        let values = if self.is_sparse() {
            let parts = self.parts()?.with_rank(shape.len())?.with_dense_dim(dense_shape.len())?;
            parts.values.transfer(&parts.pattern.onto(pattern)?)?
        } else {
            // An expanded constant may be far too large to lay out.
            let source = if self.requires_grad() {
                self.clone()
            } else {
                Self::constant(self.dense()?.unexpanded())
            };
            let own = shape::join(&[&vec![1; shape.len() - source.dim()], source.shape()]);
            let (leading, trailing) = own.split_at(pattern.rank());
            let varying: Dims = (0..pattern.rank()).filter(|&dim| leading[dim] != 1).collect();
            let rows = source.view_as(&shape::join(&[&[leading.iter().product()], trailing]))?;
            if varying.is_empty() {
                rows
            } else {
                rows.gather_by(&pattern.positions_in(&varying)?, 0)?
            }
        };
        values.expand_to(&shape::join(&[&[pattern.entries()], dense_shape]))
    }
}
