//! Runs a kernel's tasks on the calling thread and on rayon's pool.
//!
//! Sums are cut by the data, never by the number of threads, so results don't depend on it.
//!
//! The caller works through the tasks itself and pool threads join in when they wake. It never
//! waits for a thread that has not started, and never runs unrelated rayon jobs. So small kernels
//! don't pay for a wake-up, and callers may hold locks and rely on thread-local state.
//!
//! A pool thread that has helped stays a moment for the caller's next kernel, since waking it again
//! would take as long as many kernels do.

mod crew;
mod parts;
mod strips;

/// What the crew is built on.
mod sync {
    pub(super) use std::hint::spin_loop;
    pub(super) use std::sync::atomic::AtomicUsize;
    pub(super) use std::thread::yield_now;
    pub(super) use std::time::Instant;

    pub(super) use parking_lot::Mutex;
    pub(super) use rayon::spawn;
}

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use crew::Crew;
pub use parts::{Disjoint, Grid};
pub(crate) use strips::{for_each_strip, strip_width};

use crate::simd::Level;
use crate::{Result, memory, scoped};

/// Elements of cheap work per task. Fewer balance better; more hide the cost of handing out a task.
pub const GRAIN: usize = 1 << 15;

thread_local! {
    static CREW: Arc<Crew> = Arc::default();
    /// Whether the other threads are busy with parts of their own.
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

fn share(tasks: usize, body: &(dyn Fn(usize) + Sync)) {
    let helpers = rayon::current_num_threads().min(tasks) - 1;
    if helpers == 0 || IS_ALONE.get() {
        return (0..tasks).for_each(body);
    }
    // A helper takes the caller's SIMD level, and what it allocates counts as the caller's.
    let (level, helpers_bytes) = (Level::current(), AtomicU64::new(0));
    let seated = |seat: usize, task: usize| {
        let before = memory::requested_bytes();
        level.scope(|| body(task));
        let bytes = memory::requested_bytes().wrapping_sub(before);
        if seat > 0 && bytes > 0 {
            helpers_bytes.fetch_add(bytes, Relaxed);
        }
    };
    // This fails only while the thread ends.
    if CREW.try_with(|crew| crew.run(tasks, helpers, &seated)).is_err() {
        (0..tasks).for_each(body);
    }
    memory::count_requested(helpers_bytes.into_inner());
}

/// Runs `body(0)` to `body(tasks - 1)`, in any order.
#[inline]
pub fn for_each(tasks: usize, body: impl Fn(usize) + Sync) {
    match tasks {
        0 => {}
        1 => body(0),
        _ => share(tasks, &body),
    }
}

/// Like [`for_each`], but on the calling thread alone if all tasks together are little `work`.
#[inline]
pub fn for_each_sized(tasks: usize, work: usize, body: impl Fn(usize) + Sync) {
    if work <= 2 * GRAIN { (0..tasks).for_each(body) } else { for_each(tasks, body) }
}

/// Runs `body` on consecutive parts of `0..len` that have `grain` items, or one if that is zero.
#[inline]
pub fn for_each_range(len: usize, grain: usize, body: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    for_each(len.div_ceil(grain), |task| body(task * grain..len.min((task + 1) * grain)));
}

/// Runs `body` on consecutive parts of `out`, with the position at which each starts.
#[inline]
pub fn for_each_chunk<T: Send>(out: &mut [T], grain: usize, body: impl Fn(usize, &mut [T]) + Sync) {
    let (len, out) = (out.len(), Disjoint::new(out));
    // SAFETY: the ranges don't overlap.
    for_each_range(len, grain, |range| body(range.start, unsafe { out.part(range) }));
}

/// The results of `body` on consecutive parts of `0..len`, in order.
pub fn map_ranges<R: Send + Sync>(
    len: usize,
    grain: usize,
    body: impl Fn(Range<usize>) -> R + Sync,
) -> Vec<R> {
    let grain = grain.max(1);
    let results: Vec<OnceLock<R>> = (0..len.div_ceil(grain)).map(|_| OnceLock::new()).collect();
    for_each_range(len, grain, |range| {
        results[range.start / grain].get_or_init(|| body(range));
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Runs `body(0)` to `body(parts - 1)`, each of which runs kernels of its own.
///
/// While there are enough parts to go round, one thread does all of a part, whose data then stays in
/// that core's cache. All threads share each of the others.
pub fn for_each_part(parts: usize, body: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    // A single part must not start the pool.
    let whole = if parts > 1 { parts - parts % rayon::current_num_threads() } else { 0 };
    let alone = |part: Range<usize>| scoped::with(&IS_ALONE, true, || body(part.start));
    map_ranges(whole, 1, alone).into_iter().collect::<Result<()>>()?;
    (whole..parts).try_for_each(body)
}

/// The first position below `len` for which `test` holds.
pub fn position(len: usize, test: impl Fn(usize) -> bool + Sync) -> Option<usize> {
    let first = AtomicUsize::new(usize::MAX);
    for_each_range(len, GRAIN, |mut range| {
        if range.start < first.load(Relaxed)
            && let Some(found) = range.find(|&position| test(position))
        {
            first.fetch_min(found, Relaxed);
        }
    });
    Some(first.into_inner()).filter(|&first| first < len)
}
