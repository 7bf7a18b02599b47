//! Stores an expression at the moment when it becomes the only reason to keep more than its size.
//!
//! `a + b` holds twice the bytes of its result, which costs nothing while `a` and `b` live anyway.
//! Such an expression asks all that it holds to tell it when a handle goes.

use std::sync::Arc;

use super::node::{Expression, Node};
use super::policy;
use crate::memory::{Occasion, Reader};

impl Reader for Node {
    fn store_if_worthwhile(self: Arc<Self>, occasion: Occasion) {
        let pays = || match occasion {
            Occasion::Release(leaving) => {
                policy::is_heavy(freed_by_storing(&Expression::of(&self), leaving), &self)
            }
            Occasion::Write => !self.costs.saves_memory(),
        };
        if self.result().is_none() && !std::thread::panicking() && pays() {
            // If this fails, whoever needs the numbers tries again and gets the error.
            let _ = self.store();
        }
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
