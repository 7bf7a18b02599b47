//! Keeps a rayon task's modes from the tasks that its thread steals.
//!
//! A worker that waits, as at the end of a `par_iter`, runs other tasks on the same thread. They
//! would inherit the waiting task's `no_grad`, and use up or reseed its generator. Rayon has no
//! task-local storage and no hook for this, but it documents that a worker runs its broadcast jobs
//! *before it steals*. So while a scope is open, the worker always has one such job queued, its
//! sentry. The sentry does the stealing itself, with the thread's state set aside, and queues its
//! successor before it returns to rayon's wait.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rayon::Yield;
use rushlight_autograd::with_flag;

use super::state::afresh;

/// A sentry that follows its predecessor within this time is taken to be in the same wait.
const SAME_WAIT: Duration = Duration::from_micros(10);

/// With nothing to steal, a sentry yields its core for the first part of a wait, and then sleeps.
const YIELDING: Duration = Duration::from_micros(200);

/// It sleeps for an eighth of the wait so far, up to this. Longer notices the end of a wait later.
/// Shorter queues more jobs, since each sentry is broadcast to all workers.
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

thread_local! {
    /// Whether the task that this thread runs is inside a scope.
    static IS_SHIELDED: Cell<bool> = const { Cell::new(false) };
    static HAS_SENTRY: Cell<bool> = const { Cell::new(false) };
    /// Since when the thread has found nothing to steal, and when its last sentry returned.
    static IDLE: Cell<Option<[Instant; 2]>> = const { Cell::new(None) };
}

/// Runs `body`, during which a rayon worker runs the tasks that it steals [`afresh`].
pub(crate) fn shielded<R>(body: impl FnOnce() -> R) -> R {
    let worker = rayon::current_thread_index().inspect(|&worker| post_sentry(worker));
    with_flag(&IS_SHIELDED, worker.is_some(), body)
}

fn post_sentry(worker: usize) {
    if !HAS_SENTRY.replace(true) {
        rayon::spawn_broadcast(move |context| {
            if context.index() == worker {
                run_sentry(worker);
            }
        });
    }
}

fn run_sentry(worker: usize) {
    HAS_SENTRY.set(false);
    if !IS_SHIELDED.get() {
        return;
    }
    let same_wait = IDLE.take().filter(|[_, returned]| returned.elapsed() < SAME_WAIT);
    let idle_since = same_wait.map_or_else(Instant::now, |[since, _]| since);
    let is_idle = !with_flag(&IS_SHIELDED, false, || afresh(steal_one));
    match idle_since.elapsed() {
        _ if !is_idle => {}
        waited if waited < YIELDING => std::thread::yield_now(),
        waited => std::thread::sleep((waited / 8).min(LONGEST_SLEEP)),
    }
    post_sentry(worker);
    IDLE.set(is_idle.then(|| [idle_since, Instant::now()]));
}

/// Runs one of the pool's tasks, and tells whether there was one.
fn steal_one() -> bool {
    // Before, these are the other workers' sentries. After, they are what the task has spawned.
    let run_local_jobs = || while rayon::yield_local() == Some(Yield::Executed) {};
    run_local_jobs();
    let stole = rayon::yield_now() == Some(Yield::Executed);
    run_local_jobs();
    stole
}
