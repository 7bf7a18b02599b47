//! A pattern amid unstored positions.

use rushlight_dense::Result;

use super::{Entries, Plan};
use crate::Pattern;

impl Pattern {
    /// The entries from `start` on in a dimension `dim` that has grown to `size`.
    pub fn pad(&self, dim: usize, start: usize, size: usize) -> Result<Plan> {
        if size == self.shape()[dim] {
            return Ok(Plan::keeping_values(self.clone()));
        }
        self.derive("pad", &[dim, start, size], || {
            let mut entries = Entries::of(self)?;
            entries.shift(dim, size, 0, start)?;
            entries.arrange(self.layout())
        })
    }
}
