//! Combining the rows of a matrix that belong together.

use rushlight_dense::{IndexMap, Indices};
use rushlight_sparse::Pattern;

use crate::ops::{Parts, Reduce};
use crate::sparse;
use crate::{DType, Device, Result, Tensor};

/// Gives each row a group: a node its graph, or an index its bag.
#[derive(Clone)]
pub(super) struct Grouping {
    owners: IndexMap,
    /// `[groups, rows]`, with an entry for each row.
    members: Pattern,
}

rushlight_dense::footprint!(Grouping: owners, members);

impl Grouping {
    pub(super) fn new(owners: IndexMap) -> Result<Self> {
        let rows = owners.targets();
        let lists =
            vec![owners.sources().clone(), Indices::range(0..rows, owners.sources().home())?];
        let members = Pattern::from_coordinates(lists, rows, &[owners.bound(), rows]);
        Ok(Self { owners, members })
    }

    pub(super) fn owners(&self) -> &IndexMap {
        &self.owners
    }

    /// A row for each group from the rows of the dense `x`. An empty group gives zeros.
    pub(super) fn reduce(&self, x: &Tensor, how: Reduce) -> Result<Tensor> {
        match how {
            Reduce::Sum | Reduce::Mean => x.reduce_by(&self.owners, how),
            Reduce::Max | Reduce::Min => {
                let spread = Parts { pattern: self.members.clone(), values: x.clone() };
                sparse::reduce(&spread.build()?, 1, how)
            }
        }
    }

    /// For each row, one over the size of its group, as a column of `dtype`.
    pub(super) fn shares(&self, dtype: DType, device: Device) -> Result<Tensor> {
        let sizes = Tensor::constant(self.owners.groups()?.offsets.lengths(device)?);
        sizes.to_dtype(dtype)?.reciprocal()?.as_column(2)?.gather_by(&self.owners, 0)
    }
}
