//! The threads that share a kernel's tasks, under a random load.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::Duration;

use proptest::prelude::RngExt;
use rushlight_dense::threads;

use super::pool;
use crate::stress::{effort, rng_for};

/// Kernels of random sizes, some nested and some that panic, with pauses around a helper's patience.
fn run_kernels(name: &str) {
    let mut rng = rng_for(name);
    for round in 0..300 * effort() {
        let (len, grain) = (rng.random_range(0..200), rng.random_range(1..20));
        let [nesting, failing] = [(); 2].map(|()| rng.random_range(0..30) * grain);
        let mut out = vec![round; len];
        let kernel = |start: usize, chunk: &mut [usize]| {
            if start == nesting {
                threads::for_each_chunk(chunk, 1, |_, one| one[0] += 1);
                thread::yield_now();
            } else {
                chunk.iter_mut().for_each(|element| *element += 1);
            }
            if start == failing && len > grain {
                resume_unwind(Box::new(round));
            }
        };
        match catch_unwind(AssertUnwindSafe(|| threads::for_each_chunk(&mut out, grain, kernel))) {
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&round)),
            Ok(()) => {
                assert!(failing >= len || len <= grain, "a panic was lost");
                assert!(out.iter().all(|&element| element == round + 1));
            }
        }
        if rng.random_range(0..10) == 0 {
            thread::sleep(Duration::from_micros(rng.random_range(0..400)));
        }
    }
}

#[test]
fn each_task_runs_once_and_ends_before_its_kernel_returns() {
    thread::scope(|scope| {
        scope.spawn(|| run_kernels("global pool"));
        for size in [2, 5] {
            let callers = move || rayon::join(|| run_kernels("one"), || run_kernels("another"));
            scope.spawn(move || pool(size).install(callers));
        }
    });
}
