//! Deferred results against stored ones.

mod lifetimes;
mod memory;
mod programs;
mod visible;

use rushlight::autograd::profile;
use rushlight::{DType, Result, Tensor};
use rushlight_dense::fuse::Mode;

use crate::common::device;

fn normal<const N: usize>(shape: [usize; N]) -> Result<Tensor> {
    Tensor::randn(shape, DType::F32, device())
}

fn leaf<const N: usize>(shape: [usize; N]) -> Result<Tensor> {
    normal(shape)?.requires_grad_(true)
}

/// Runs a seeded `test` of the default policy, whatever mode the suite runs in.
fn by_default(test: impl FnOnce() -> Result<()>) -> Result<()> {
    rushlight::Generator::new(1).scope(|| Mode::Auto.scope(test))
}

/// The ops of each fused pass that `body` runs, and how often.
fn passes(body: impl FnOnce() -> Result<()>) -> Result<Vec<(String, usize)>> {
    let ((), measured) = profile(device(), body)?;
    let fused = measured.rows().iter().filter_map(|row| {
        Some((row.name().strip_prefix("fused(")?.trim_end_matches(')').to_owned(), row.calls()))
    });
    Ok(fused.collect())
}

/// How often `op` is computed in those passes.
fn computations(op: &str, body: impl FnOnce() -> Result<()>) -> Result<usize> {
    let count =
        |(ops, calls): (String, usize)| calls * ops.split(", ").filter(|&it| it == op).count();
    Ok(passes(body)?.into_iter().map(count).sum())
}
