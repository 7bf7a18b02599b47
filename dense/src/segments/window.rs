//! Softmax of `f32` over runs that are mostly shorter than a few vectors.
//!
//! A loop that ends with its run is mispredicted once per run, which costs more than the arithmetic.
//! So runs are read in whole windows whose excess is masked, and written in whole windows whose
//! excess the next run overwrites.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Softmax;
use super::fold::fold_run;
use crate::memory::try_filled;
use crate::{Real, Result, simd};

/// Wider windows end fewer loops late and waste more lanes.
const WINDOW: usize = 16;
const LANE_NUMBERS: [f32; WINDOW] =
    [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// From this length on, a run is folded in blocks, and one misprediction doesn't matter.
const LONG: usize = 256;

/// The softmax within each of the consecutive `runs` of `x`.
pub(super) fn softmax(
    runs: &[Range<usize>],
    x: &[f32],
    out: &mut [f32],
    kind: Softmax,
) -> Result<()> {
    simd::dispatch(size_of::<[f32; WINDOW]>(), Kernel { runs, x, out, kind })
}

/// Whether the exponentials, their sums and their ratios all stay normal numbers, so that no peak
/// needs to be found and subtracted.
#[inline(always)]
pub(super) fn is_moderate<T: Real>(x: &[T]) -> bool {
    x.iter().fold(true, |all, &x| all & (x >= T::of(-32.)) & (x <= T::of(32.)))
}

struct Kernel<'a> {
    runs: &'a [Range<usize>],
    x: &'a [f32],
    out: &'a mut [f32],
    kind: Softmax,
}

impl WithSimd for Kernel<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Result<()> {
        let Self { runs, x, out, kind } = self;
        let math = simd::math_of(simd);
        let mut shifted = try_filled(0., x.len() + WINDOW)?;
        let mut source = try_filled(0., shifted.len())?;
        let needs_shift = kind == Softmax::Log || !is_moderate(x);
        if needs_shift {
            source[..x.len()].copy_from_slice(x);
            for run in runs {
                // A NaN that this maximum misses still reaches the whole run through the sum.
                let peak = fold::<S, true>(simd, &source, run);
                map::<S, true>(simd, &source, run, peak, &mut shifted);
            }
        }
        for (exp, x) in source.iter_mut().zip(if needs_shift { &shifted } else { x }) {
            *exp = math.exp(*x);
        }
        if kind == Softmax::Plain {
            for run in runs {
                map::<S, false>(
                    simd,
                    &source,
                    run,
                    fold::<S, false>(simd, &source, run),
                    &mut shifted,
                );
            }
            out.copy_from_slice(&shifted[..x.len()]);
            return Ok(());
        }
        let mut totals = vec![0.; runs.len()];
        for (run, total) in runs.iter().zip(&mut totals) {
            *total = fold::<S, false>(simd, &source, run);
        }
        for total in &mut totals {
            *total = math.log(*total);
        }
        for (run, total) in runs.iter().zip(totals) {
            map::<S, true>(simd, &shifted, run, total, &mut source);
        }
        out.copy_from_slice(&source[..x.len()]);
        Ok(())
    }
}

/// The maximum of the run, or else its sum.
#[inline(always)]
fn fold<S: Simd, const MAX: bool>(simd: S, padded: &[f32], run: &Range<usize>) -> f32 {
    let start = if MAX { f32::NEG_INFINITY } else { 0. };
    if run.len() >= LONG {
        let combine = |a: f32, b: f32| {
            if !MAX {
                a + b
            } else if a > b {
                a
            } else {
                b
            }
        };
        return fold_run(&padded[run.clone()], start, combine);
    }
    let (start, numbers) = (simd.splat_f32s(start), S::as_simd_f32s(&LANE_NUMBERS).0);
    let (mut total, mut first) = (start, run.start);
    while first < run.end {
        let left = simd.splat_f32s((run.end - first) as i32 as f32);
        for (&x, &number) in S::as_simd_f32s(&padded[first..][..WINDOW]).0.iter().zip(numbers) {
            let x = simd.select_f32s(simd.less_than_f32s(number, left), x, start);
            total = if MAX { simd.max_f32s(total, x) } else { simd.add_f32s(total, x) };
        }
        first += WINDOW;
    }
    if MAX { simd.reduce_max_f32s(total) } else { simd.reduce_sum_f32s(total) }
}

/// Writes the run minus `operand` to `out`, or else the run divided by it.
#[inline(always)]
fn map<S: Simd, const MINUS: bool>(
    simd: S,
    padded: &[f32],
    run: &Range<usize>,
    operand: f32,
    out: &mut [f32],
) {
    let (operand, mut first) = (simd.splat_f32s(operand), run.start);
    while first < run.end {
        let out = S::as_mut_simd_f32s(&mut out[first..][..WINDOW]).0;
        for (out, &x) in out.iter_mut().zip(S::as_simd_f32s(&padded[first..][..WINDOW]).0) {
            *out = if MINUS { simd.sub_f32s(x, operand) } else { simd.div_f32s(x, operand) };
        }
        first += WINDOW;
    }
}
