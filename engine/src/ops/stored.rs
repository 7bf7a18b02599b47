//! Between a tensor of any layout and the dense tensor of the numbers that it stores.

use super::Parts;
use crate::tensor::Slot;
use crate::{Result, Tensor};

impl Tensor {
    /// The dense tensor of the stored numbers.
    pub(crate) fn stored_values(&self) -> Result<Self> {
        if self.is_sparse() { self.values() } else { Ok(self.clone()) }
    }

    /// The stored numbers, in the [shape](Slot::stored_shape) in which they are stored.
    pub(crate) fn numbers(&self) -> Result<Self> {
        if self.is_sparse() { Ok(self.parts()?.values) } else { Ok(self.clone()) }
    }

    /// A tensor like this one that stores `numbers`, outside any graph.
    pub(crate) fn with_stored_numbers(&self, numbers: &[f64]) -> Result<Self> {
        let values = self.detach().stored_values()?;
        let values = Self::from_slice(numbers, values.shape(), self.device())?;
        let values = values.to_dtype(self.dtype())?;
        if self.is_sparse() { self.detach().coalesce()?.with_values(&values) } else { Ok(values) }
    }
}

impl Slot {
    /// The tensor that stores these `numbers`, which may have any shape.
    pub(crate) fn holding(&self, numbers: &Tensor) -> Result<Tensor> {
        let values = numbers.view_as(&self.stored_shape()?)?;
        match self.coalesced_pattern()? {
            None => Ok(values),
            Some(pattern) => Parts { pattern, values }.build(),
        }
    }
}
