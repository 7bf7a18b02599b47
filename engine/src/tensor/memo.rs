//! Index lists that were derived lately, so that a training step on fixed labels or masks reads
//! nothing back from a device and plans nothing twice.

use std::any::Any;

use rushlight_dense::fault::Epoch;
use rushlight_dense::memory::{self, Footprint};
use rushlight_dense::shape;

use super::{Body, Tensor};
use crate::Result;

/// What was derived from one tensor. More items would serve more uses of it in a step.
pub(super) type Memo = memory::Memo<16>;

impl Tensor {
    /// What `build` derives from `source` and `arguments`. The type `T` tells the users apart.
    ///
    /// The value is freed with `source`, so it must not hold a handle of that tensor.
    pub(crate) fn remembered<T: Any + Clone + Footprint + Send>(
        source: &Self,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match &source.0.body {
            // A list that a GPU has not finished checking may turn out to be bad.
            Body::Value { memo, .. } => {
                memo.get_or_build("", &shape::join(&[arguments, &[Epoch::now().0]]), build)
            }
            // Its numbers can change.
            Body::Leaf(_) => build(),
        }
    }
}
