//! The checker, the comparisons and the strategies.

mod close;
mod gradcheck;
mod params;
mod patterns;
mod planted;
mod programs;
mod stored;
mod strategies;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};

/// Runs the same cases every time, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` is set.
pub fn runner(cases: u32) -> TestRunner {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 4096,
        ..Config::default()
    };
    TestRunner::new(proptest::test_runner::contextualize_config(config))
}

/// Asserts that `property` holds for `cases` values.
#[track_caller]
pub fn for_all<S: Strategy>(
    cases: u32,
    strategy: S,
    property: impl Fn(S::Value) -> TestCaseResult,
) {
    if let Err(failure) = runner(cases).run(&strategy, property) {
        panic!("{failure}");
    }
}

/// The message and the value to which a failure of `property` shrinks.
#[track_caller]
fn smallest_failure<S: Strategy>(
    strategy: S,
    property: impl Fn(S::Value) -> TestCaseResult,
) -> (String, S::Value) {
    match runner(256).run(&strategy, property) {
        Err(TestError::Fail(reason, value)) => (reason.to_string(), value),
        other => panic!("expected a failure, got {other:?}"),
    }
}
