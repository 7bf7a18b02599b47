//! Hands one kernel's tasks to the calling thread and to the pool threads that help it.
//!
//! `scripts/loom` compiles this file with its own `sync`, and explores its interleavings.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::sync::{AtomicUsize, Instant, Mutex, spawn, spin_loop, yield_now};

/// Polls of the last running tasks before the caller starts to yield its core between polls.
const SPINS: usize = 2000;

/// How long a helper waits for the next kernel. Longer bridges more serial work and burns more CPU.
const LINGER: Duration = Duration::from_micros(200);

/// After this long a helper goes back to the pool between kernels, so that other jobs get a turn.
const SHIFT: Duration = Duration::from_millis(10);

/// Gets the seat of the thread that runs it, which is 0 for the caller, and the task.
type Body<'a> = dyn Fn(usize, usize) + Sync + 'a;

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
    shares: Box<[Share]>,
    finished: AtomicUsize,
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
        let mut done = 0;
        for share in after.iter().chain(before) {
            while share.next.load(Relaxed) < share.end {
                let task = share.next.fetch_add(1, Relaxed);
                if task >= share.end {
                    break;
                }
                // SAFETY: the caller of `Crew::run` stays in it until this claimed task is finished.
                let body = unsafe { &*self.body };
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| body(seat, task))) {
                    *self.panic.lock() = Some(panic);
                }
                done += 1;
            }
        }
        self.finished.fetch_add(done, Release);
    }
}

/// The pool threads that help one calling thread.
#[derive(Default)]
pub(super) struct Crew {
    latest: Mutex<Option<Arc<Job>>>,
    /// Counts the jobs so far.
    posted: AtomicUsize,
    /// Helpers that are at work, waiting for it, or in the pool's queue.
    hired: AtomicUsize,
}

impl Crew {
    /// Runs `body` once for each of `tasks`, with up to this many `helpers`.
    pub(super) fn run(self: &Arc<Self>, tasks: usize, helpers: usize, body: &Body<'_>) {
        // SAFETY: only the lifetime changes; see `Job::work`.
        let body = unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) };
        let bound = |seat: usize| seat * tasks / (helpers + 1);
        let share = |seat: usize| Share { next: bound(seat).into(), end: bound(seat + 1) };
        let (shares, (finished, panic)) = ((0..=helpers).map(share).collect(), Default::default());
        let job = Arc::new(Job { body, shares, finished, panic });
        self.post(job.clone(), helpers);
        job.work(0);
        let mut polls = 0;
        while job.finished.load(Acquire) < tasks {
            polls += 1;
            if polls < SPINS { spin_loop() } else { yield_now() }
        }
        if let Some(panic) = job.panic.lock().take() {
            resume_unwind(panic);
        }
    }

    fn post(self: &Arc<Self>, job: Arc<Job>, helpers: usize) {
        *self.latest.lock() = Some(job);
        self.posted.fetch_add(1, SeqCst);
        for seat in self.hired.fetch_max(helpers, SeqCst)..helpers {
            let crew = self.clone();
            spawn(move || crew.help(seat + 1));
        }
    }

    fn help(&self, seat: usize) {
        let start = Instant::now();
        while start.elapsed() < SHIFT {
            let seen = self.posted.load(SeqCst);
            self.work_on_latest(seat);
            let idle = Instant::now();
            while self.posted.load(SeqCst) == seen && idle.elapsed() < LINGER {
                yield_now();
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
            job.work(seat);
        }
    }
}
