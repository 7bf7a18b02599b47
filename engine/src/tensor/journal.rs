//! Lets a closure that changes leaves run a second time without a second effect.
//!
//! The first run notes what each leaf held before it was set. The second sees those versions, and
//! what it sets goes no further than its own journal.

use std::cell::RefCell;
use std::iter::successors;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::leaf::{Leaf, Version};

pub(crate) struct Journal {
    is_replay: bool,
    versions: Mutex<FxHashMap<u64, Arc<Version>>>,
    outer: Option<Arc<Self>>,
}

thread_local! {
    static OPEN: RefCell<Option<Arc<Journal>>> = const { RefCell::new(None) };
}

impl Journal {
    /// An empty one for a first run.
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { is_replay: false, versions: Mutex::default(), outer: Self::current() })
    }

    /// One for another run of what this one has noted.
    pub(crate) fn replay(&self) -> Arc<Self> {
        let versions = Mutex::new(self.versions.lock().clone());
        Arc::new(Self { is_replay: true, versions, outer: Self::current() })
    }

    /// One under which each leaf reads as the leaf beside it, and nothing that is set lasts.
    pub(crate) fn substituting<'a>(pairs: impl Iterator<Item = (&'a Leaf, &'a Leaf)>) -> Arc<Self> {
        let versions = Mutex::new(pairs.map(|(leaf, other)| (leaf.id(), other.latest())).collect());
        Arc::new(Self { is_replay: true, versions, outer: Self::current() })
    }

    /// The one that this thread writes to.
    #[inline]
    pub(crate) fn current() -> Option<Arc<Self>> {
        OPEN.try_with(|open| open.borrow().clone()).unwrap_or_default()
    }

    /// Runs `body` with `journal` as this thread's.
    pub(crate) fn scope<R>(journal: Option<Arc<Self>>, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Arc<Journal>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OPEN.set(self.0.take());
            }
        }
        let _restore = Restore(OPEN.replace(journal));
        body()
    }

    /// Whether this thread repeats what has had its effect already.
    pub(crate) fn is_replaying() -> bool {
        Self::current().is_some_and(|journal| journal.nest().any(|journal| journal.is_replay))
    }

    /// This one, and those around it.
    fn nest(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |journal| journal.outer.as_deref())
    }

    /// The version of `leaf` that a replay sees in place of the leaf's own.
    pub(super) fn shown(&self, leaf: u64) -> Option<Arc<Version>> {
        let mut replays = self.nest().filter(|journal| journal.is_replay);
        replays.find_map(|journal| journal.versions.lock().get(&leaf).cloned())
    }

    /// Notes that `leaf` is set from `old` to `new`. Tells whether a replay has taken the change.
    pub(super) fn note(&self, leaf: u64, old: &Arc<Version>, new: impl Fn() -> Version) -> bool {
        for journal in self.nest() {
            if journal.is_replay {
                journal.versions.lock().insert(leaf, Arc::new(new()));
                return true;
            }
            journal.versions.lock().entry(leaf).or_insert_with(|| old.clone());
        }
        false
    }
}
