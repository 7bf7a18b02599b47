//! Index lists that were derived lately, so that a training step on fixed labels or sizes reads
//! nothing back from a device and plans nothing twice.

use std::any::Any;

use rushlight_dense::memory::{self, Footprint};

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
            Some(Body::Value { memo, .. }) => memo.get_or_build("", arguments, build),
            // Its numbers can change.
            Some(Body::Leaf(_)) => build(),
        }
    }
}
