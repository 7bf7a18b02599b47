//! Kernels that make several passes over each line of an array: softmax, cross-entropy and norms.
//!
//! On the CPU such a kernel is a few folds and maps on a `Block` of lines that stays
//! in the cache. On a GPU it is one fold and one map by a team of threads. Either is written once,
//! for lines of any length along any dimension.

mod block;
mod cuda;
mod entropy;
mod norm;
mod pass;
mod softmax;
mod staging;
mod tasks;
mod terms;
mod tiling;

use std::ops::Range;

pub use entropy::{CrossEntropy, Losses};
pub use norm::{Centre, Norm, Normalized};

use crate::{Array, DType, Device, Result};

/// A split of an array into lines. Seen as `[outer, len, inner, run]`, it has a line for each pair
/// of `outer` and `inner`.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    outer: usize,
    len: usize,
    inner: usize,
    /// If it is above 1, `outer` is 1.
    run: usize,
}

impl Lines {
    /// The lines along the neighbouring `dims` of `shape`.
    pub fn along(shape: &[usize], dims: Range<usize>) -> Self {
        let [outer, len, inner] = [&shape[..dims.start], &shape[dims.clone()], &shape[dims.end..]]
            .map(|sizes| sizes.iter().product());
        Self { outer, len, inner, run: 1 }
    }

    /// A line for each channel of `[batch, channels, ...]`.
    pub fn of_channels(shape: &[usize]) -> Self {
        Self { outer: 1, len: shape[0], inner: shape[1], run: shape[2..].iter().product() }
    }

    /// The number of lines.
    pub fn count(self) -> usize {
        self.outer * self.inner
    }

    /// The elements in each.
    pub fn size(self) -> usize {
        self.len * self.run
    }

    /// Stale vectors with a number for each line, in the dtype that `x` is computed in.
    fn empty<const N: usize>(self, x: &Array) -> Result<[Array; N]> {
        assert_eq!(x.numel(), self.count() * self.size());
        vectors(self.count(), x.dtype().widened(), x.device())
    }
}

fn vectors<const N: usize>(len: usize, dtype: DType, device: Device) -> Result<[Array; N]> {
    let all = (0..N).map(|_| Array::empty(&[len], dtype, device)).collect::<Result<Vec<_>>>()?;
    Ok(all.try_into().unwrap_or_else(|_| unreachable!("there are as many")))
}

fn empty_like(x: &Array) -> Result<Array> {
    Array::empty(x.shape(), x.dtype(), x.device())
}

/// `given`, which has `len` numbers, in the form that a kernel on `x` reads.
fn operand(given: &Array, len: usize, x: &Array) -> Result<Array> {
    assert_eq!(given.numel(), len);
    x.device().expect_same(given.device())?;
    Ok(given.packed(x.dtype().widened())?.into_owned())
}
