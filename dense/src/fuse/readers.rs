//! Stores an expression at the moment when it becomes the only reason to keep more than its size.
//!
//! `a + b` holds twice the bytes of its result, which costs nothing while `a` and `b` live anyway.
//! Such an expression asks all that it holds to tell it when a handle goes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::node::{Expression, Node};
use super::policy;

/// The heavy expressions that hold a buffer or a node, oldest first, and how often each holds it.
#[derive(Default)]
pub(crate) struct Readers {
    /// Spares the lock for all that never had a reader.
    has_any: AtomicBool,
    list: Mutex<Vec<(Weak<Node>, usize)>>,
}

/// The readers that are asked when a handle goes. One that holds something alone has no rivals but
/// its own nodes, so more would only make a much-read tensor slow to use.
const ASKED: usize = 64;

impl Readers {
    fn add(&self, reader: &Arc<Node>) {
        self.has_any.store(true, Relaxed);
        let mut list = self.list.lock();
        match list.last_mut() {
            Some((last, count)) if last.as_ptr() == Arc::as_ptr(reader) => *count += 1,
            _ => {
                if list.len() == list.capacity() {
                    list.retain(|(reader, _)| reader.strong_count() > 0);
                    let len = list.len();
                    list.reserve(len);
                }
                list.push((Arc::downgrade(reader), 1));
            }
        }
    }

    /// Tells the readers that one of the handles of `owner`, which has this list, is about to go.
    #[inline]
    pub(super) fn release<T>(&self, owner: &Arc<T>) {
        if self.has_any.load(Relaxed) {
            let leaving = Arc::as_ptr(owner).addr();
            self.store_sole(Arc::strong_count(owner) - 1, &|reader| {
                policy::is_heavy(freed_by_storing(&Expression::of(reader), leaving), reader)
            });
        }
    }

    /// Stores a reader that alone keeps `owner` from being written in place, which spares a copy.
    #[inline]
    pub(crate) fn make_way<T>(&self, owner: &Arc<T>) {
        if self.has_any.load(Relaxed) {
            self.store_sole(Arc::strong_count(owner) - 1, &|reader| !reader.account.saves_memory());
        }
    }

    /// Stores those readers that have all `handles` of the owner, and for which it `pays`.
    #[cold]
    fn store_sole(&self, handles: usize, pays: &dyn Fn(&Arc<Node>) -> bool) {
        let list = self.list.lock();
        let sole = list.iter().rev().take(ASKED).filter(|(_, count)| *count >= handles);
        let sole: Vec<_> = sole.map(|(reader, _)| reader.clone()).collect();
        drop(list);
        // The latest first: once it is stored, those inside it are gone.
        for reader in sole.iter().filter_map(Weak::upgrade) {
            if reader.result().is_none() && !std::thread::panicking() && pays(&reader) {
                // If this fails, whoever needs the numbers tries again and gets the error.
                let _ = reader.store();
            }
        }
    }
}

/// Makes the root of `expression` a reader of all that it holds.
pub(super) fn watch(expression: &Expression) {
    let root = &expression.root().node;
    for visit in &expression.0 {
        visit.below.iter().for_each(|&place| expression.0[place].node.readers.add(root));
        visit.arrays().for_each(|array| array.source().readers.add(root));
    }
}

/// The bytes that only `expression` holds, once a handle of what lies at `leaving` is gone.
fn freed_by_storing(expression: &Expression, leaving: usize) -> usize {
    fn holders<T>(owner: &Arc<T>, leaving: usize) -> usize {
        Arc::strong_count(owner) - usize::from(Arc::as_ptr(owner).addr() == leaving)
    }
    // The walk holds each node once.
    let (visits, mut arrays) = (&expression.0, Vec::new());
    let mut inner = vec![1; visits.len()];
    for (place, visit) in visits.iter().enumerate().rev() {
        if place + 1 == visits.len() || inner[place] >= holders(&visit.node, leaving) {
            visit.below.iter().for_each(|&below| inner[below] += 1);
            arrays.extend(visit.arrays());
        }
    }
    arrays.sort_unstable_by_key(|array| Arc::as_ptr(array.source()));
    let uses = arrays.chunk_by(|a, b| Arc::ptr_eq(a.source(), b.source()));
    let freed = uses.filter(|uses| uses.len() >= holders(uses[0].source(), leaving));
    freed.map(|uses| policy::held_by(uses[0])).sum()
}
