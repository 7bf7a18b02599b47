//! Bad arguments, damaged files, many threads and killed processes.
//!
//! `RUSHLIGHT_STRESS=100` makes the random tests draw a hundred times as many cases, and other ones.

mod arguments;
mod calls;
mod fuzz;
mod hostile;
mod kill;
mod mutate;
mod threads;
mod tight;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rushlight::{ErrorKind, Layout, Result, Tensor};

/// Far longer than any one case takes, also on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn effort() -> usize {
    std::env::var("RUSHLIGHT_STRESS").map_or(1, |factor| factor.parse().expect("a whole number"))
}

/// Random numbers that follow from `name` and the effort.
pub fn rng_for(name: &str) -> TestRng {
    let mut seed = (effort() as u128).to_le_bytes();
    for (at, byte) in name.bytes().enumerate() {
        seed[at % 16] = seed[at % 16].wrapping_mul(31).wrapping_add(byte);
    }
    TestRng::from_seed(RngAlgorithm::XorShift, &seed)
}

fn pick<'a, T>(choices: &'a [T], rng: &mut TestRng) -> &'a T {
    &choices[rng.random_range(0..choices.len())]
}

/// Runs `body`, which announces each case as it starts. If one panics or hangs, returns which.
fn watched(body: impl FnOnce(&dyn Fn(String)) + Send + 'static) -> Result<(), String> {
    let (sender, receiver) = mpsc::channel();
    let worker = std::thread::spawn(move || body(&|case| drop(sender.send(case))));
    // Counted in short waits, so that a machine that sleeps loses only one.
    let (mut case, mut waits) = (String::new(), 0);
    loop {
        match receiver.recv_timeout(Duration::from_secs(1)) {
            Ok(next) => (case, waits) = (next, 0),
            Err(RecvTimeoutError::Timeout) if waits < PATIENCE.as_secs() => waits += 1,
            Err(RecvTimeoutError::Timeout) => return Err(format!("hangs: {case}")),
            Err(RecvTimeoutError::Disconnected) => {
                return worker.join().map_err(|_| format!("panics: {case}"));
            }
        }
    }
}

/// Asserts that `x` prints, and that the constructors would accept its indices, since `unsafe`
/// kernels trust them.
fn assert_well_formed(x: &Tensor) {
    assert!(x.to_string().starts_with("tensor("));
    let rebuild = || {
        let (values, shape) = (x.raw_values()?, x.shape());
        match x.layout() {
            Layout::Csr => {
                Tensor::sparse_csr(&x.crow_indices()?, &x.col_indices()?, &values, shape)
            }
            Layout::Csc => {
                Tensor::sparse_csc(&x.ccol_indices()?, &x.row_indices()?, &values, shape)
            }
            Layout::Bsr(_) => {
                Tensor::sparse_bsr(&x.crow_indices()?, &x.col_indices()?, &values, shape)
            }
            Layout::Bsc(_) => {
                Tensor::sparse_bsc(&x.ccol_indices()?, &x.row_indices()?, &values, shape)
            }
            _ => Tensor::sparse_coo(&x.raw_indices()?, &values, shape),
        }
    };
    if x.is_sparse()
        && let Err(error) = rebuild()
    {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    }
}
