//! Index lists that were derived lately, so that a training step on fixed labels or sizes reads
//! nothing back from a device and plans nothing twice.

use std::any::Any;

use parking_lot::Mutex;
use rushlight_dense::Dims;

use super::{Body, Tensor};
use crate::Result;

/// More would serve models with more distinct layer shapes, and hold more memory.
const CAPACITY: usize = 64;

/// Values under the arguments that they were derived from. The most recently used is last.
pub(crate) struct Memo(Mutex<Vec<(Dims, Box<dyn Any + Send>)>>);

/// What was derived from sizes alone. A tensor holds what was derived from it.
pub(crate) static OF_SIZES: Memo = Memo::new();

impl Memo {
    pub(super) const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    fn get<T: Any + Clone>(&self, arguments: &[usize]) -> Option<T> {
        let mut items = self.0.lock();
        let position =
            items.iter().rposition(|(key, value)| &key[..] == arguments && value.is::<T>())?;
        items[position..].rotate_left(1);
        items.last()?.1.downcast_ref().cloned()
    }

    fn insert(&self, arguments: &[usize], value: impl Any + Send) {
        let mut items = self.0.lock();
        if items.len() == CAPACITY {
            items.remove(0);
        }
        items.push((arguments.into(), Box::new(value)));
    }
}

impl Tensor {
    /// What `build` derives from `source` and `arguments`. The type `T` tells the users apart.
    ///
    /// The value is freed with `source`, so it must not hold a handle of that tensor.
    pub(crate) fn remembered<T: Any + Clone + Send>(
        source: Option<&Self>,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let memo = match source.map(|source| &source.0.body) {
            None => &OF_SIZES,
            Some(Body::Value { memo, .. }) => memo,
            // Its numbers can change.
            Some(Body::Leaf(_)) => return build(),
        };
        match memo.get(arguments) {
            Some(value) => Ok(value),
            None => build().inspect(|value| memo.insert(arguments, value.clone())),
        }
    }
}
