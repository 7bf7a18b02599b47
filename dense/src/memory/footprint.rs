//! Finds how much memory only the caches keep alive.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

/// A value that a [`Memo`](super::Memo) can hold. See [`footprint!`](crate::footprint).
pub trait Footprint {
    /// Shows `tally` each handle that the value owns. This runs while other code allocates, so it
    /// must not take a lock that is held across an allocation.
    fn tally(&self, tally: &mut Tally);
}

/// The bytes that dropping all the values seen so far would free.
#[derive(Default)]
pub struct Tally {
    bytes: usize,
    /// How many handles of each shared value were seen.
    seen: HashMap<usize, usize>,
}

impl Tally {
    /// The bytes that `value` alone keeps alive.
    pub(crate) fn of(value: &impl Footprint) -> usize {
        let mut tally = Self::default();
        value.tally(&mut tally);
        tally.bytes
    }

    /// The total so far.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts memory that the value owns.
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Counts a handle, and with the last of them its `contents`.
    pub(crate) fn shared<T>(&mut self, handle: &Arc<T>, contents: impl FnOnce(&T, &mut Self)) {
        let handles = Arc::strong_count(handle);
        if handles > 1 {
            let seen = self.seen.entry(Arc::as_ptr(handle).addr()).or_default();
            *seen += 1;
            if *seen != handles {
                return;
            }
        }
        self.add(size_of::<T>());
        contents(handle, self);
    }
}

/// Implements [`Footprint`](crate::memory::Footprint) for a struct, by the fields that hold memory.
#[macro_export]
macro_rules! footprint {
    ($type:ty: $($field:tt),+) => {
        impl $crate::memory::Footprint for $type {
            fn tally(&self, tally: &mut $crate::memory::Tally) {
                $($crate::memory::Footprint::tally(&self.$field, tally);)+
            }
        }
    };
}

impl Footprint for bool {
    fn tally(&self, _: &mut Tally) {}
}

impl Footprint for () {
    fn tally(&self, _: &mut Tally) {}
}

impl<T: Footprint> Footprint for Arc<T> {
    fn tally(&self, tally: &mut Tally) {
        tally.shared(self, T::tally);
    }
}

impl<T: Footprint> Footprint for Option<T> {
    fn tally(&self, tally: &mut Tally) {
        self.as_slice().tally(tally);
    }
}

impl<T: Footprint> Footprint for OnceLock<T> {
    fn tally(&self, tally: &mut Tally) {
        self.get().into_iter().for_each(|value| value.tally(tally));
    }
}

impl<T: Footprint> Footprint for [T] {
    fn tally(&self, tally: &mut Tally) {
        self.iter().for_each(|value| value.tally(tally));
    }
}

impl<T: Footprint, const N: usize> Footprint for [T; N] {
    fn tally(&self, tally: &mut Tally) {
        self.as_slice().tally(tally);
    }
}
