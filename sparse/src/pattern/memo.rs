//! What a pattern remembers, so that a training step on a fixed graph plans nothing twice.

use std::any::Any;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use rushlight_dense::memory::{self, Footprint};
use rushlight_dense::{Dims, Result};

use super::Pattern;

/// The views that a pattern keeps: a few for each dimension.
const VIEWS: usize = 32;

/// The derived patterns that a pattern keeps. More would serve more ops per step and hold memory.
const PLANS: usize = 12;

/// How far a chain of remembered patterns may go. Without a limit, a loop that derives each
/// pattern from the last would keep them all alive through the first.
const GENERATIONS: u8 = 8;

/// A result with this many more entries than its operands is remembered only once it is asked for
/// again, and so is one of more than two. So a product that is made once goes with its tensor, as
/// does a batch of shuffled graphs, and a loop makes it twice.
const OUTGROWN_BY: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Memo {
    views: memory::Memo<VIEWS>,
    plans: memory::Memo<PLANS>,
    generation: AtomicU8,
}

impl Pattern {
    /// Tells this pattern from all others, so it can key a memo without being kept alive.
    pub fn id(&self) -> usize {
        self.0.id as usize
    }

    /// Remembers something that holds no pattern but this one's coalesced form. No lock is held while `build` runs.
    pub fn view<T: Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.0.memo.views.get_or_build(name, arguments, build)
    }

    /// Remembers something that holds one derived pattern.
    pub(crate) fn derive<T: AsRef<Self> + Any + Clone + Footprint + Send>(
        &self,
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        Self::derive_from(&[self], name, arguments, build)
    }

    /// Who remembers what is made from several patterns, and under which key. It is the youngest,
    /// which is likely to go first and take that with it.
    pub(crate) fn memo_owner<'a>(patterns: &[&'a Self], arguments: &[usize]) -> (&'a Self, Dims) {
        let ids = patterns.iter().map(|pattern| pattern.id());
        let youngest = patterns.iter().max_by_key(|pattern| pattern.0.id).expect("an operand");
        (youngest, ids.chain(arguments.iter().copied()).collect())
    }

    /// Like [`derive`](Self::derive), from several patterns.
    pub(crate) fn derive_from<T: AsRef<Self> + Any + Clone + Footprint + Send>(
        patterns: &[&Self],
        name: &'static str,
        arguments: &[usize],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (owner, key) = Self::memo_owner(patterns, arguments);
        let Memo { plans, generation, .. } = &owner.0.memo;
        if let Some(plan) = plans.get(name, &key) {
            return Ok(plan);
        }
        let plan = build()?;
        let (derived, generation) = (plan.as_ref(), generation.load(Relaxed));
        let given: usize = patterns.iter().map(|pattern| pattern.entries()).sum();
        let must_recur = derived.entries() > given + OUTGROWN_BY || patterns.len() > 2;
        if must_recur && plans.get::<()>(name, &key).is_none() {
            plans.put(name, &key, &());
        } else if derived.0.id > owner.0.id && generation < GENERATIONS {
            // Only ever holding younger patterns rules out cycles.
            derived.0.memo.generation.fetch_max(generation + 1, Relaxed);
            plans.put(name, &key, &plan);
        }
        Ok(plan)
    }
}

impl AsRef<Self> for Pattern {
    fn as_ref(&self) -> &Self {
        self
    }
}
