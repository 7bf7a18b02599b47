//! Launches the kernels that draw random numbers.

use super::{BLOCKS, Distribution, GROUP, Stream};
use crate::cuda::Launch;
use crate::{Array, Result};

const SOURCE: &str = include_str!("random.cu");

impl Stream {
    /// Adds this as the next argument of a kernel.
    pub fn pass_to(self, launch: Launch<'_>) -> Launch<'_> {
        launch.group("Stream", |fields| fields.bits(self.seed).bits(self.number))
    }
}

/// Fills `out`. Uniform samples have `digits` binary digits.
pub(super) fn sample(
    stream: Stream,
    distribution: Distribution,
    digits: u32,
    mut out: Array,
) -> Result<Array> {
    let len = out.numel();
    let (function, parameters) = match distribution {
        Distribution::Uniform => ("sample_uniform", vec![digits.into()]),
        Distribution::Normal => ("sample_normal", vec![]),
        Distribution::Integers { low, count } => ("sample_integers", vec![low as u64, count]),
    };
    let launch = stream.pass_to(Launch::new(SOURCE, function).output(&mut out).int(len));
    // SAFETY: a thread writes its own pair.
    unsafe { parameters.into_iter().fold(launch, Launch::bits).run(len.div_ceil(2)) }?;
    Ok(out)
}

pub(super) fn dropout(stream: Stream, x: &Array, threshold: u32, scale: f64) -> Result<Array> {
    let (x, len) = (x.contiguous()?, x.numel());
    let mut out = Array::empty(x.shape(), x.dtype(), x.device())?;
    let launch =
        Launch::new(SOURCE, "dropout").constant(BLOCKS).output(&mut out).input(&x).int(len);
    let launch = stream.pass_to(launch).bits(threshold.into()).real(scale);
    // SAFETY: a thread writes its own elements.
    unsafe { launch.run(len.div_ceil(GROUP) * BLOCKS) }?;
    Ok(out)
}
