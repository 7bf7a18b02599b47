//! Sorting and grouping: of entries by lists of keys, and of the numbers in each row of an array.

mod counting;
mod cuda;
mod grouping;
mod order;
mod radix;
mod rank;

pub use grouping::Groups;
pub use radix::{sort_keys, sort_order};

use crate::{Array, Backend, DType, Result, shape};

impl Array {
    /// The positions along the last dimension of its `k` smallest or largest elements, in order.
    ///
    /// NaN counts as larger than every number, and ties go to the lowest position.
    pub fn top_positions(&self, k: usize, descending: bool) -> Result<Self> {
        let shape = shape::resized(self.shape(), self.rank() - 1, k);
        let empty = || Self::empty(&shape, DType::I64, self.device());
        match self.device().backend() {
            _ if shape.contains(&0) => empty(),
            Backend::Cpu => rank::top_positions(self, empty()?, descending),
            Backend::Cuda => cuda::top_positions(self, k, descending),
        }
    }
}

fn bits_below(bound: usize) -> u32 {
    usize::BITS - bound.saturating_sub(1).leading_zeros()
}
