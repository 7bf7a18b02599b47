//! Dropout. The mask is never stored: backward draws it again from the same stream.
//!
//! Each element takes 16 bits. In a group of 128 elements, element `j` takes half-word `j / 16` of
//! the group's block `j % 16`, so that SIMD lanes need no shuffling.

use super::{BLOCKS, GROUP, Stream};
use crate::simd::vectorized;
use crate::threads::{self, GRAIN};
use crate::{Array, Backend, Device, Real, Result, with_real};

/// The least draw that keeps an element, and what that is then multiplied by.
pub(crate) fn threshold_and_scale(p: f64) -> (u32, f64) {
    ((p * 65536.).round() as u32, if p < 1. { 1. / (1. - p) } else { 0. })
}

impl Stream {
    /// Zeroes each element with probability `p`, to the nearest 1/65536, and scales up the rest.
    ///
    /// `x` is changed in place if nothing else holds it.
    pub fn dropout(self, x: Array, p: f64) -> Result<Array> {
        let (threshold, scale) = threshold_and_scale(p);
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return super::cuda::dropout(self, &x, threshold, scale),
        }
        let (dtype, mut wide) = (x.dtype(), x.packed(x.dtype().widened())?.into_owned());
        drop(x);
        let (source, mut out) = match wide.is_writable() {
            true => (None, wide),
            false => (Some(&wide), Array::empty(wide.shape(), wide.dtype(), Device::Cpu)?),
        };
        with_real!(dtype, T => {
            let source = source.map(Array::as_slice::<T>);
            threads::for_each_chunk(out.as_mut_slice::<T>(), GRAIN / 4, |start, out| {
                vectorized(#[inline(always)] || {
                    for (first, out) in (start..).step_by(GROUP).zip(out.chunks_mut(GROUP)) {
                        let factors = self.factors(first / GROUP, threshold, T::of(scale));
                        let places = out.iter_mut().zip(&factors);
                        match source {
                            Some(x) => places.zip(&x[first..]).for_each(|((out, &by), &x)| *out = x * by),
                            None => places.for_each(|(out, &by)| *out *= by),
                        }
                    }
                });
            });
        });
        out.to_dtype(dtype)
    }

    /// What [`dropout`](Self::dropout) multiplies the element at `position` by.
    pub(crate) fn dropout_factor(self, position: usize, p: f64) -> f64 {
        let ((threshold, scale), half) = (threshold_and_scale(p), position % GROUP / BLOCKS);
        let bits = self.block((position / GROUP * BLOCKS + position % BLOCKS) as u64)[half / 2];
        if (bits >> (half % 2 * 16)) & 0xffff >= threshold { scale } else { 0. }
    }

    /// Likewise for whole groups of elements, from `start` on.
    pub(crate) fn dropout_factors<T: Real>(self, start: usize, p: f64, out: &mut [T]) {
        let (threshold, scale) = threshold_and_scale(p);
        vectorized(
            #[inline(always)]
            || {
                for (group, out) in (start / GROUP..).zip(out.as_chunks_mut().0) {
                    *out = self.factors(group, threshold, T::of(scale));
                }
            },
        );
    }

    /// What each element of a group is multiplied by.
    #[inline(always)]
    fn factors<T: Real>(self, group: usize, threshold: u32, scale: T) -> [T; GROUP] {
        let mut factors = [T::ZERO; GROUP];
        let factor = |draw: u32| if draw >= threshold { scale } else { T::ZERO };
        for lane in 0..BLOCKS {
            let block = self.block((group * BLOCKS + lane) as u64);
            for (word, bits) in block.into_iter().enumerate() {
                factors[2 * word * BLOCKS + lane] = factor(bits & 0xffff);
                factors[(2 * word + 1) * BLOCKS + lane] = factor(bits >> 16);
            }
        }
        factors
    }
}
