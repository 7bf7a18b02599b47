//! The crew of `dense/src/threads`, on loom's model of threads and memory.
//!
//! A task writes to a cell on its caller's stack, which the caller reads once the kernel returns. So
//! loom fails a task that runs twice, late, or without its write being ordered before that read.

#[path = "../../dense/src/threads/crew.rs"]
mod crew;

mod sync {
    use std::cell::Cell;
    use std::time::Duration;

    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::AtomicUsize;
    pub use loom::thread::yield_now;

    pub fn spawn(body: impl FnOnce() + Send + 'static) {
        loom::thread::spawn(body);
    }

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    /// Each timer runs out at its third reading.
    pub struct Instant(Cell<u8>);

    impl Instant {
        pub fn now() -> Self {
            Self(Cell::new(0))
        }

        pub fn elapsed(&self) -> Duration {
            self.0.set(self.0.get() + 1);
            if self.0.get() < 3 { Duration::ZERO } else { Duration::MAX }
        }
    }
}

use std::sync::Arc;

use crew::Crew;
use loom::cell::UnsafeCell;

struct Counts(Vec<UnsafeCell<usize>>);

// SAFETY: that no two threads meet in a cell is what loom checks.
unsafe impl Sync for Counts {}

impl Counts {
    fn add(&self, task: usize) -> usize {
        // SAFETY: as above.
        self.0[task].with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

/// One caller's kernels, each with its number of tasks and of helpers.
fn explore(kernels: &'static [(usize, usize)], preemptions: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let crew = Arc::new(Crew::default());
        for &(tasks, helpers) in kernels {
            let counts = Counts((0..tasks).map(|_| UnsafeCell::new(0)).collect());
            crew.run(tasks, helpers, &|_, task| assert_eq!(counts.add(task), 0));
            assert!((0..tasks).all(|task| counts.add(task) == 1));
        }
    });
}

#[test]
fn a_helper_stays_leaves_or_comes_late_for_the_next_kernel() {
    explore(&[(2, 1), (3, 1)], 3);
}

#[test]
fn two_helpers_take_each_others_tasks() {
    explore(&[(3, 2)], 2);
}
