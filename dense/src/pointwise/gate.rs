//! ReLU that remembers one bit for each element, which is all that its gradient needs.
//!
//! In a group of 512 elements, element `j` has bit `j / 16` of word `j % 16`, so that SIMD lanes
//! need no shuffling.

use crate::simd::vectorized;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Real, Result, with_real};

const WORDS: usize = 16;
const GROUP: usize = 32 * WORDS;

impl Array {
    /// Whether [`rectify`](Self::rectify) takes such arrays.
    pub fn can_rectify(dtype: DType, device: Device) -> bool {
        device == Device::Cpu && matches!(dtype, DType::F32 | DType::F64)
    }

    /// `max(x, 0)`, and the gate that is closed where that is zero.
    pub fn rectify(&self) -> Result<[Self; 2]> {
        let x = self.contiguous()?;
        let mut out = Self::empty(x.shape(), x.dtype(), Device::Cpu)?;
        let mut gate = Self::empty(&[x.numel().div_ceil(GROUP), WORDS], DType::I32, Device::Cpu)?;
        let words = Disjoint::new(gate.as_mut_slice::<u32>());
        with_real!(x.dtype(), T => threads::for_each_chunk(out.as_mut_slice(), GRAIN, |start, out| {
            let span = start / GROUP * WORDS..(start + out.len()).div_ceil(GROUP) * WORDS;
            // SAFETY: a task has whole groups, and their words.
            let (x, words) = (&x.as_slice::<T>()[start..][..out.len()], unsafe { words.part(span) });
            vectorized(#[inline(always)] || rectify(x, out, words.as_chunks_mut().0));
        }));
        Ok([out, gate])
    }

    /// The array with zeros where the `gate` of one of its shape is closed. It is changed in place
    /// if nothing else holds it.
    pub fn gated(mut self, gate: &Self) -> Result<Self> {
        let mut shared = None;
        if self.is_contiguous() && !self.is_writable() {
            let out = Self::empty(self.shape(), self.dtype(), Device::Cpu)?;
            shared = Some(std::mem::replace(&mut self, out));
        }
        self.make_writable()?;
        let words = gate.as_slice::<u32>().as_chunks::<WORDS>().0;
        with_real!(self.dtype(), T => threads::for_each_chunk(self.as_mut_slice(), GRAIN, |start, x| {
            let source = shared.as_ref().map(|all| &all.as_slice::<T>()[start..][..x.len()]);
            vectorized(#[inline(always)] move || close::<T>(source, x, &words[start / GROUP..]));
        }));
        Ok(self)
    }
}

#[inline(always)]
fn rectify<T: Real>(x: &[T], out: &mut [T], words: &mut [[u32; WORDS]]) {
    for ((x, out), words) in x.chunks(GROUP).zip(out.chunks_mut(GROUP)).zip(words) {
        let (mut open, mut bit) = ([0; WORDS], 1u32);
        let mut step = |x: &[T], out: &mut [T]| {
            for ((&x, out), open) in x.iter().zip(out).zip(&mut open) {
                *out = if x < T::ZERO { T::ZERO } else { x };
                *open |= if x <= T::ZERO { 0 } else { bit };
            }
            bit <<= 1;
        };
        let ((lines, rest), (out_lines, out_rest)) =
            (x.as_chunks::<WORDS>(), out.as_chunks_mut::<WORDS>());
        for (&line, out) in lines.iter().zip(out_lines) {
            step(&line, out);
        }
        step(rest, out_rest);
        *words = open;
    }
}

/// Without a `source`, `out` is changed in place.
#[inline(always)]
fn close<T: Real>(source: Option<&[T]>, out: &mut [T], words: &[[u32; WORDS]]) {
    for (nth, (out, &open)) in out.chunks_mut(GROUP).zip(words).enumerate() {
        // A step of its own, since the hardware would not fetch ahead of masked loads.
        if let Some(source) = source {
            out.copy_from_slice(&source[nth * GROUP..][..out.len()]);
        }
        let mut bit = 1u32;
        let mut step = |x: &mut [T]| {
            for (x, open) in x.iter_mut().zip(open) {
                *x = if open & bit == 0 { T::ZERO } else { *x };
            }
            bit <<= 1;
        };
        let (lines, rest) = out.as_chunks_mut::<WORDS>();
        for line in lines {
            // Through a copy, which the compiler turns into whole vectors and not masked stores.
            let mut copy = *line;
            step(&mut copy);
            *line = copy;
        }
        step(rest);
    }
}
