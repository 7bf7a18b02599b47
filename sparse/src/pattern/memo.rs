//! What a pattern remembers, so that a training step on a fixed graph plans nothing twice.

use std::any::Any;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use parking_lot::Mutex;
use rushlight_dense::{Dims, Result};

use super::Pattern;

/// The views that a pattern keeps: a few for each dimension.
const VIEWS: usize = 32;

/// The derived patterns that a pattern keeps. More would serve more ops per step and hold memory.
const PLANS: usize = 12;

/// How far a chain of remembered patterns may go. Without a limit, a loop that derives each
/// pattern from the last would keep them all alive through the first.
const GENERATIONS: u8 = 8;

type Item = (&'static str, Dims, Box<dyn Any + Send + Sync>);

/// The most recently used item is last.
#[derive(Default)]
struct Shelf(Mutex<Vec<Item>>);

impl Shelf {
    fn get<T: Any + Clone>(&self, name: &str, arguments: &[usize]) -> Option<T> {
        let mut items = self.0.lock();
        let position = items.iter().rposition(|item| item.0 == name && &item.1[..] == arguments)?;
        items[position..].rotate_left(1);
        items.last()?.2.downcast_ref().cloned()
    }

    fn put(&self, item: Item, capacity: usize) {
        let mut items = self.0.lock();
        items.push(item);
        if items.len() > capacity {
            items.remove(0);
        }
    }
}

#[derive(Default)]
pub(super) struct Memo {
    views: Shelf,
    plans: Shelf,
    generation: AtomicU8,
}

impl Pattern {
    /// Remembers something that holds no pattern but this one's coalesced form. No lock is held while `build` runs.
    pub fn view<T: Any + Clone + Send + Sync>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let shelf = &self.0.memo.views;
        if let Some(view) = shelf.get(name, arguments) {
            return Ok(view);
        }
        let view = build()?;
        shelf.put((name, arguments.into(), Box::new(view.clone())), VIEWS);
        Ok(view)
    }

    /// Remembers something that holds one derived pattern.
    pub(crate) fn derive<T: AsRef<Self> + Any + Clone + Send + Sync>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let memo = &self.0.memo;
        if let Some(plan) = memo.plans.get(name, arguments) {
            return Ok(plan);
        }
        let plan = build()?;
        let (derived, generation) = (&plan.as_ref().0, memo.generation.load(Relaxed));
        // Only ever holding younger patterns rules out cycles.
        if derived.id > self.0.id && generation < GENERATIONS {
            derived.memo.generation.fetch_max(generation + 1, Relaxed);
            memo.plans.put((name, arguments.into(), Box::new(plan.clone())), PLANS);
        }
        Ok(plan)
    }

    /// Who remembers what is made from several patterns, and under which key. It is the youngest,
    /// which is likely to go first and take that with it.
    pub(crate) fn keeper<'a>(patterns: &[&'a Self], arguments: &[usize]) -> (&'a Self, Dims) {
        let ids = patterns.iter().map(|pattern| pattern.0.id as usize);
        let youngest = patterns.iter().max_by_key(|pattern| pattern.0.id).expect("an operand");
        (youngest, ids.chain(arguments.iter().copied()).collect())
    }

    /// Like [`derive`](Self::derive), from several patterns.
    pub(crate) fn derive_from<T: AsRef<Self> + Any + Clone + Send + Sync>(
        patterns: &[&Self],
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (keeper, key) = Self::keeper(patterns, arguments);
        keeper.derive(name, &key, build)
    }
}

impl AsRef<Self> for Pattern {
    fn as_ref(&self) -> &Self {
        self
    }
}
