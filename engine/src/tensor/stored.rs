//! The numbers that a tensor of any layout stores, as one flat list.
//!
//! These are the variables of a gradient: all elements of a dense tensor, and the coalesced values
//! of a sparse one.

use rushlight_dense::shape;

use super::Tensor;
use crate::{Element, Result};

impl Tensor {
    /// The stored numbers, on the host.
    pub(crate) fn stored_numbers<T: Element>(&self) -> Result<Vec<T>> {
        match self.as_sparse() {
            Some(sparse) => sparse.coalesced()?.values.array()?.to_vec(),
            None => self.array()?.to_vec(),
        }
    }

    /// The coordinates in this tensor of stored number `index`.
    pub(crate) fn coordinates_of(&self, index: usize) -> Result<Vec<usize>> {
        let Some(sparse) = self.as_sparse() else {
            return Ok(shape::unravel(index, self.shape()).to_vec());
        };
        let entry = index / shape::count(sparse.dense_shape())?;
        let all = sparse.pattern.coalesce()?.pattern.export_coordinates(self.device())?;
        let position = all.narrow(1, entry, 1).to_vec::<i64>()?.into_iter().map(|at| at as usize);
        Ok(position.chain(shape::unravel(index, sparse.dense_shape())).collect())
    }
}
