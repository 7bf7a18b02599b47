//! Index lists that were derived lately, so that a training step on fixed labels or sizes reads
//! nothing back from a device and plans nothing twice.

use std::any::Any;

use rushlight_dense::cuda::fault::Epoch;
use rushlight_dense::memory::{self, Footprint};
use rushlight_dense::shape;

use super::{Body, Tensor};
use crate::Result;

/// What was derived from one tensor. More items would serve more uses of it in a step.
pub(super) type Memo = memory::Memo<16>;

/// What was derived from sizes alone. No owner's end frees it, so it is kept small.
static OF_SIZES: memory::Memo<128, { 16 << 20 }> = memory::Memo::new();

impl Tensor {
    /// What `build` derives from `source` and `arguments`. The type `T` tells the users apart.
    ///
    /// The value is freed with `source`, so it must not hold a handle of that tensor.
    pub(crate) fn remembered<T: Any + Clone + Footprint + Send>(
        source: Option<&Self>,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match source.map(|source| &source.0.body) {
            None => OF_SIZES.get_or_build("", arguments, build),
            // A list that a GPU has not finished checking may turn out to be bad.
            Some(Body::Value { memo, .. }) => {
                memo.get_or_build("", &shape::join(&[arguments, &[Epoch::now().0]]), build)
            }
            // Its numbers can change.
            Some(Body::Leaf(_)) => build(),
        }
    }
}
