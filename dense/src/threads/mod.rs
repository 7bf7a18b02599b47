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

mod parts;

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
pub use parts::{Disjoint, Grid};

use crate::simd::Level;
use crate::{Result, memory};

/// Elements of cheap work per task. Fewer balance better; more hide the cost of handing out a task.
pub const GRAIN: usize = 1 << 15;

/// Polls of the last running tasks before the caller starts to yield its core between polls.
const SPINS: usize = 2000;

/// How long a helper waits for the next kernel. Longer bridges more serial work and burns more CPU.
const LINGER: Duration = Duration::from_micros(200);

/// After this long a helper goes back to the pool between kernels, so that other jobs get a turn.
const SHIFT: Duration = Duration::from_millis(10);

type Body<'a> = dyn Fn(usize) + Sync + 'a;

/// The tasks that one thread starts with. It gets the same part of each kernel's data, which is
/// then still in its cache. Aligned, so that claiming a task disturbs no other core.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    /// Dangles once all tasks are finished.
    body: *const Body<'static>,
    level: Level,
    shares: Box<[Share]>,
    finished: AtomicUsize,
    /// What helpers have allocated, which counts as the caller's.
    helpers_bytes: AtomicU64,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `body` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Works through the share of this `seat`, and then through what is left of the others.
    fn work(&self, seat: usize) {
        let (before, after) = self.shares.split_at(seat % self.shares.len());
        let (mut done, bytes_before) = (0, memory::requested_bytes());
        for share in after.iter().chain(before) {
            while share.next.load(Relaxed) < share.end {
                let task = share.next.fetch_add(1, Relaxed);
                if task >= share.end {
                    break;
                }
                // SAFETY: the caller of `share` stays in it until this claimed task is finished.
                let body = unsafe { &*self.body };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| body(task))) {
                    *self.panic.lock() = Some(panic);
                }
                done += 1;
            }
        }
        let bytes = memory::requested_bytes().wrapping_sub(bytes_before);
        if seat > 0 && bytes > 0 {
            self.helpers_bytes.fetch_add(bytes, Relaxed);
        }
        self.finished.fetch_add(done, Release);
    }
}

/// The pool threads that help one calling thread.
#[derive(Default)]
struct Crew {
    latest: Mutex<Option<Arc<Job>>>,
    /// Counts the jobs so far.
    posted: AtomicUsize,
    /// Helpers that are at work, waiting for it, or in the pool's queue.
    hired: AtomicUsize,
}

impl Crew {
    fn post(self: &Arc<Self>, job: Arc<Job>, helpers: usize) {
        *self.latest.lock() = Some(job);
        self.posted.fetch_add(1, SeqCst);
        for seat in self.hired.fetch_max(helpers, SeqCst)..helpers {
            let crew = self.clone();
            rayon::spawn(move || crew.help(seat + 1));
        }
    }

    fn help(&self, seat: usize) {
        let start = Instant::now();
        while start.elapsed() < SHIFT {
            let seen = self.posted.load(SeqCst);
            self.work_on_latest(seat);
            let idle = Instant::now();
            while self.posted.load(SeqCst) == seen && idle.elapsed() < LINGER {
                std::thread::yield_now();
            }
            if self.posted.load(SeqCst) == seen {
                break;
            }
        }
        self.hired.fetch_sub(1, SeqCst);
        // A job that was posted just now has counted on this thread.
        self.work_on_latest(seat);
    }

    fn work_on_latest(&self, seat: usize) {
        let latest = self.latest.lock().clone();
        if let Some(job) = latest {
            job.level.scope(|| job.work(seat));
        }
    }
}

thread_local! {
    static CREW: Arc<Crew> = Arc::default();
    /// Whether the other threads are busy with parts of their own.
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

fn share(tasks: usize, body: &Body<'_>) {
    let helpers = rayon::current_num_threads().min(tasks) - 1;
    if helpers == 0 || IS_ALONE.get() {
        return (0..tasks).for_each(body);
    }
    // SAFETY: only the lifetime changes; see `Job::work`.
    let body = unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) };
    let bound = |seat: usize| seat * tasks / (helpers + 1);
    let share = |seat: usize| Share { next: bound(seat).into(), end: bound(seat + 1) };
    let (shares, level) = ((0..=helpers).map(share).collect(), Level::current());
    let (finished, helpers_bytes, panic) = Default::default();
    let job = Arc::new(Job { body, level, shares, finished, helpers_bytes, panic });
    // This fails only while the thread ends, and the job then runs without help.
    let _ = CREW.try_with(|crew| crew.post(job.clone(), helpers));
    job.work(0);
    let mut polls = 0;
    while job.finished.load(Acquire) < tasks {
        polls += 1;
        if polls < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
    memory::count_requested(job.helpers_bytes.load(Relaxed));
    if let Some(panic) = job.panic.lock().take() {
        resume_unwind(panic);
    }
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
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_ALONE.set(self.0);
        }
    }
    // A single part must not start the pool.
    let whole = if parts > 1 { parts - parts % rayon::current_num_threads() } else { 0 };
    let alone = |part: Range<usize>| {
        let _restore = Restore(IS_ALONE.replace(true));
        body(part.start)
    };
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
