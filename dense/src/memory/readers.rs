//! The deferred results that hold a buffer, and that could let go of it by being stored.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The readers that are asked when a handle goes. One that holds something alone has no rivals but
/// its own nodes, so more would only make a much-read tensor slow to use.
const ASKED: usize = 64;

/// A deferred result that holds what it reads.
pub(crate) trait Reader: Send + Sync {
    /// Stores the result if that pays, now that no one else needs something that it holds.
    fn store_if_worthwhile(self: Arc<Self>, occasion: Occasion);
}

/// Why a reader is asked to let go.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    /// The last other handle of what lies at this address is about to go.
    Release(usize),
    /// The last other handle is about to be written, which takes a copy while the reader stays.
    Write,
}

/// The readers of a buffer or of another deferred result, oldest first, and how often each holds it.
#[derive(Default)]
pub(crate) struct Readers {
    /// Spares the lock for all that never had a reader.
    has_any: AtomicBool,
    list: Mutex<Vec<(Weak<dyn Reader>, usize)>>,
}

impl Readers {
    pub(crate) fn add(&self, reader: &Weak<dyn Reader>) {
        self.has_any.store(true, Relaxed);
        let mut list = self.list.lock();
        match list.last_mut() {
            Some((last, count)) if last.ptr_eq(reader) => *count += 1,
            _ => {
                if list.len() == list.capacity() {
                    list.retain(|(reader, _)| reader.strong_count() > 0);
                    let len = list.len();
                    list.reserve(len);
                }
                list.push((reader.clone(), 1));
            }
        }
    }

    /// Tells the readers that one of the handles of `owner`, which has this list, is about to go.
    #[inline]
    pub(crate) fn release<T>(&self, owner: &Arc<T>) {
        if self.has_any.load(Relaxed) {
            self.ask(Arc::strong_count(owner) - 1, Occasion::Release(Arc::as_ptr(owner).addr()));
        }
    }

    /// Stores a reader that alone keeps `owner` from being written in place, which spares a copy.
    #[inline]
    pub(crate) fn make_way<T>(&self, owner: &Arc<T>) {
        if self.has_any.load(Relaxed) {
            self.ask(Arc::strong_count(owner) - 1, Occasion::Write);
        }
    }

    /// Asks those readers that have all `handles` of the owner.
    #[cold]
    fn ask(&self, handles: usize, occasion: Occasion) {
        let list = self.list.lock();
        let sole = list.iter().rev().take(ASKED).filter(|(_, count)| *count >= handles);
        let sole: Vec<_> = sole.map(|(reader, _)| reader.clone()).collect();
        drop(list);
        // The latest first: once it is stored, those inside it are gone.
        for reader in sole.iter().filter_map(Weak::upgrade) {
            reader.store_if_worthwhile(occasion);
        }
    }
}
