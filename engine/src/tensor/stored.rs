//! The numbers that a tensor of any layout stores, as one flat list.
//!
//! These are the variables of a gradient: all elements of a dense tensor, and the coalesced values
//! of a sparse one.

use rushlight_dense::shape;

use super::Tensor;
use crate::{Element, Result};

impl Tensor {
    /// The dense tensor of the stored numbers.
    pub(crate) fn stored_values(&self) -> Result<Self> {
        if self.is_sparse() { self.values() } else { Ok(self.clone()) }
    }

    /// The stored numbers, on the host.
    pub(crate) fn stored_numbers<T: Element>(&self) -> Result<Vec<T>> {
        self.detach().stored_values()?.to_vec()
    }

    /// A tensor like this one that stores `numbers`, outside any graph.
    pub(crate) fn with_stored_numbers(&self, numbers: &[f64]) -> Result<Self> {
        let values = self.detach().stored_values()?;
        let values = Self::from_slice(numbers, values.shape(), self.device())?;
        let values = values.to_dtype(self.dtype())?;
        if self.is_sparse() { self.detach().coalesce()?.with_values(&values) } else { Ok(values) }
    }

    /// The coordinates in this tensor of stored number `index`.
    pub(crate) fn coordinates_of(&self, index: usize) -> Result<Vec<usize>> {
        let rank = self.dim() - self.dense_dim();
        let dense_shape = &self.shape()[rank..];
        let mut coordinates = Vec::new();
        if self.is_sparse() {
            let entry = index / shape::count(dense_shape)?;
            let stored = self.pattern()?.coalesce()?.coordinates()?.select(1, entry)?;
            coordinates.extend(stored.to_vec::<i64>()?.into_iter().map(|at| at as usize));
        }
        coordinates.extend(shape::unravel(index, dense_shape));
        Ok(coordinates)
    }
}
