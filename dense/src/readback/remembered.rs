//! What was derived from an array lately, so that a training step on fixed indices, labels or masks
//! reads nothing back from a device and plans nothing twice.

use std::any::Any;

use super::fault::Epoch;
use crate::memory::Footprint;
use crate::{Array, Dims, Result};

impl Array {
    /// What `build` derives from this array and `arguments`. The buffer keeps it under `name` until
    /// it changes, so an equal view finds it too, and the value must not hold the buffer.
    pub fn remembered<T: Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.source().derived.get_or_build(name, &self.memo_key(arguments), build)
    }

    fn memo_key(&self, arguments: &[usize]) -> Dims {
        let view = self.runs().into_iter().flat_map(<[usize; 2]>::from);
        // A list that a GPU has not finished checking may turn out to be bad.
        view.chain([self.offset(), Epoch::now().0]).chain(arguments.iter().copied()).collect()
    }
}
