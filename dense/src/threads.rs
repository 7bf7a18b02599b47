//! Runs a kernel's tasks on the calling thread and on rayon's pool.
//!
//! Tasks are cut by the data, never by the number of threads, so results don't depend on it.
//!
//! The caller works through the tasks itself and pool threads join in when they wake. It never
//! waits for a thread that has not started, and never runs unrelated rayon jobs. So small kernels
//! don't pay for a wake-up, and callers may hold locks and rely on thread-local state.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::simd::Level;

/// Elements of cheap work per task. Fewer balance better; more hide the cost of handing out a task.
pub const GRAIN: usize = 1 << 15;

/// Polls of the last running tasks before the caller starts to yield its core between polls.
const SPINS: usize = 2000;

type Body<'a> = dyn Fn(usize) + Sync + 'a;

struct Job {
    /// Dangles once all tasks are finished.
    body: *const Body<'static>,
    tasks: usize,
    claimed: AtomicUsize,
    finished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `body` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn work(&self) {
        let mut done = 0;
        loop {
            let task = self.claimed.fetch_add(1, Relaxed);
            if task >= self.tasks {
                break;
            }
            // SAFETY: the caller of `share` stays in it until this claimed task is finished.
            let body = unsafe { &*self.body };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| body(task))) {
                *self.panic.lock() = Some(panic);
            }
            done += 1;
        }
        self.finished.fetch_add(done, Release);
    }
}

fn share(tasks: usize, body: &Body<'_>) {
    let helpers = rayon::current_num_threads().min(tasks) - 1;
    if helpers == 0 {
        return (0..tasks).for_each(body);
    }
    // SAFETY: only the lifetime changes; see `Job::work`.
    let body = unsafe { std::mem::transmute::<*const Body<'_>, *const Body<'static>>(body) };
    let (claimed, finished, panic) = Default::default();
    let job = Arc::new(Job { body, tasks, claimed, finished, panic });
    let level = Level::current();
    for _ in 0..helpers {
        let job = job.clone();
        rayon::spawn(move || level.scope(|| job.work()));
    }
    job.work();
    let mut polls = 0;
    while job.finished.load(Acquire) < tasks {
        polls += 1;
        if polls < SPINS { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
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

/// A slice whose parts several tasks write at once.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out parts, which `part` requires to be disjoint.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Takes over `slice`.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The first element, for a library that writes a strided part.
    pub fn as_mut_ptr(&self) -> *mut T {
        self.start
    }

    /// The elements in `range`.
    ///
    /// # Safety
    /// No other part that is in use may overlap `range`.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's word.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }

    /// Writes one element.
    ///
    /// # Safety
    /// No other task may use `position`.
    #[inline(always)]
    pub unsafe fn set(&self, position: usize, value: T) {
        // SAFETY: the caller's word.
        unsafe { self.part(position..position + 1)[0] = value }
    }
}
