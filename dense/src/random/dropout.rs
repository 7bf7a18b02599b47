//! Dropout. The mask is never stored: backward draws it again from the same stream.
//!
//! Each element takes 16 bits. In a group of 128 elements, element `j` takes half-word `j / 16` of
//! the group's block `j % 16`, so that SIMD lanes need no shuffling.

use super::Stream;
use crate::simd::vectorized;
use crate::threads::{self, GRAIN};
use crate::{Array, Device, Real, Result, with_real};

pub(super) const BLOCKS: usize = 16;
pub(super) const GROUP: usize = 8 * BLOCKS;

impl Stream {
    /// Zeroes each element with probability `p`, to the nearest 1/65536, and scales up the rest.
    pub fn dropout(self, x: &Array, p: f64) -> Result<Array> {
        let threshold = (p * 65536.).round() as u32;
        let scale = if p < 1. { 1. / (1. - p) } else { 0. };
        if x.device() != Device::Cpu {
            return super::cuda::dropout(self, x, threshold, scale);
        }
        let source = x.packed(x.dtype().widened())?;
        let mut out = Array::empty(x.shape(), source.dtype(), x.device())?;
        with_real!(x.dtype(), T => {
            let source = source.as_slice::<T>();
            threads::for_each_chunk(out.as_mut_slice::<T>(), GRAIN / 2, |start, out| {
                let (source, scale) = (&source[start..][..out.len()], T::of(scale));
                let first = start / GROUP;
                vectorized(#[inline(always)] || self.drop_groups(first, source, out, threshold, scale));
            });
        });
        out.to_dtype(x.dtype())
    }

    #[inline(always)]
    fn drop_groups<T: Real>(self, first: usize, x: &[T], out: &mut [T], threshold: u32, scale: T) {
        for (group, (x, out)) in (first..).zip(x.chunks(GROUP).zip(out.chunks_mut(GROUP))) {
            let mut draws = [0u32; GROUP];
            for lane in 0..BLOCKS {
                let block = self.block((group * BLOCKS + lane) as u64);
                for (word, bits) in block.into_iter().enumerate() {
                    draws[2 * word * BLOCKS + lane] = bits & 0xffff;
                    draws[(2 * word + 1) * BLOCKS + lane] = bits >> 16;
                }
            }
            for ((out, &x), &draw) in out.iter_mut().zip(x).zip(&draws) {
                *out = x * if draw >= threshold { scale } else { T::ZERO };
            }
        }
    }
}
