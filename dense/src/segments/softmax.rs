//! Softmax within each segment, and its gradient.
//!
//! Segments are often shorter than a vector. So the exponentials are taken in one flat loop over a
//! task's elements, between the passes that go segment by segment.

use std::ops::Range;

use super::fold::{fold_rows, fold_run};
use super::window::{self, is_moderate};
use super::{Segments, Softmax, cuda, row_width};
use crate::memory::{FirstError, try_filled};
use crate::simd::{Math, with_known_width, with_math};
use crate::threads::Disjoint;
use crate::{Array, Backend, DType, Real, Result, with_real};

/// A segment with more rows is folded in halves.
const LONG: usize = 128;

impl Segments {
    /// The softmax of each column within each segment of `x`.
    pub fn softmax(&self, x: &Array, kind: Softmax) -> Result<Array> {
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::softmax(self, &[x], kind),
        }
        if row_width(x) == 1 && x.dtype().widened() == DType::F32 {
            return self
                .map_segments([x], |task, [x], out| window::softmax(task.ranges, x, out, kind));
        }
        with_real!(x.dtype(), T => self.map_segments::<T, 1>([x], |task, [x], out| {
            let Spans { ranges, width } = task;
            with_math(#[inline(always)] |math| {
                with_known_width!(width, forward(math, Spans { ranges, width }, x, out, kind), 1 8)
            })
        }))
    }

    /// The gradient of the input of [`softmax`](Self::softmax), from its output `y`.
    pub fn softmax_gradient(&self, grad: &Array, y: &Array, kind: Softmax) -> Result<Array> {
        match y.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::softmax(self, &[grad, y], kind),
        }
        with_real!(y.dtype(), T => self.map_segments::<T, 2>([grad, y], |task, [grad, y], out| {
            let Spans { ranges, width } = task;
            with_math(#[inline(always)] |math| {
                with_known_width!(width, backward(math, Spans { ranges, width }, grad, y, out, kind), 1 8)
            })
        }))
    }

    /// Runs `kernel` on each task's part of `inputs` and of a result with their shape.
    fn map_segments<T: Real, const N: usize>(
        &self,
        inputs: [&Array; N],
        kernel: impl Fn(Spans<'_>, [&[T]; N], &mut [T]) -> Result<()> + Sync,
    ) -> Result<Array> {
        let (first, width) = (inputs[0], row_width(inputs[0]));
        let mut result = Array::empty(first.shape(), T::DTYPE, first.device())?;
        if result.numel() > 0 {
            let inputs: Vec<_> =
                inputs.iter().map(|x| x.packed(T::DTYPE)).collect::<Result<_>>()?;
            let (out, failure) = (Disjoint::new(result.as_mut_slice::<T>()), FirstError::default());
            // An exponential costs several cheap steps.
            self.for_each_whole(16 * width, |task| {
                let part = task.entries.start * width..task.entries.end * width;
                let local = |row: usize| row * width - part.start;
                let ranges = self.spans(task).map(|span| local(span.start)..local(span.end));
                let spans = Spans { ranges: &ranges.collect::<Vec<_>>(), width };
                let inputs = std::array::from_fn(|i| &inputs[i].as_slice()[part.clone()]);
                // SAFETY: each entry belongs to one task.
                failure.note(kernel(spans, inputs, unsafe { out.part(part) }));
            });
            failure.check()?;
        }
        result.to_dtype(first.dtype())
    }
}

/// The elements of each segment within a task's part.
#[derive(Clone, Copy)]
struct Spans<'a> {
    ranges: &'a [Range<usize>],
    width: usize,
}

impl Spans<'_> {
    /// The fold of each column of each segment.
    #[inline(always)]
    fn fold<T: Real>(
        &self,
        x: &[T],
        start: T,
        combine: impl Fn(T, T) -> T + Copy,
    ) -> Result<Vec<T>> {
        let mut totals = try_filled(start, self.ranges.len() * self.width)?;
        for (range, totals) in self.ranges.iter().zip(totals.chunks_exact_mut(self.width)) {
            if self.width == 1 {
                totals[0] = fold_run(&x[range.clone()], start, combine);
                continue;
            }
            match range.len() > LONG * self.width {
                true => fold_halves(&x[range.clone()], totals, start, combine)?,
                false => {
                    fold_rows(x[range.clone()].chunks_exact(self.width), totals, start, combine)
                }
            }
        }
        Ok(totals)
    }

    /// Sets each element of `out` to `step(itself, x, its column's total)`.
    #[inline(always)]
    fn spread<T: Real>(&self, totals: &[T], x: &[T], out: &mut [T], step: impl Fn(T, T, T) -> T) {
        for (range, totals) in self.ranges.iter().zip(totals.chunks_exact(self.width)) {
            let (x, out) = (&x[range.clone()], &mut out[range.clone()]);
            let totals = &totals[..self.width];
            if let [total] = *totals {
                out.iter_mut().zip(x).for_each(|(out, &x)| *out = step(*out, x, total));
                continue;
            }
            for (out, x) in out.chunks_exact_mut(self.width).zip(x.chunks_exact(self.width)) {
                for ((out, &x), &total) in out.iter_mut().zip(x).zip(totals) {
                    *out = step(*out, x, total);
                }
            }
        }
    }
}

/// Folds the rows of `x` into `totals` pairwise, so that the rounding error of a long sum does not
/// grow like its length.
fn fold_halves<T: Real>(
    x: &[T],
    totals: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T + Copy,
) -> Result<()> {
    let width = totals.len();
    if x.len() <= LONG * width {
        with_known_width!(
            width,
            fold_rows(x.chunks_exact(width), &mut totals[..width], start, combine),
            4 8 16
        );
        return Ok(());
    }
    let ((first, second), mut others) =
        (x.split_at(x.len() / width / 2 * width), try_filled(start, width)?);
    fold_halves(first, totals, start, combine)?;
    fold_halves(second, &mut others, start, combine)?;
    totals.iter_mut().zip(others).for_each(|(total, other)| *total = combine(*total, other));
    Ok(())
}

#[inline(always)]
fn forward<T: Real>(
    math: Math,
    spans: Spans<'_>,
    x: &[T],
    out: &mut [T],
    kind: Softmax,
) -> Result<()> {
    if kind == Softmax::Plain && is_moderate(x) {
        for (out, x) in out.iter_mut().zip(x) {
            *out = math.exp(*x);
        }
        let sums = spans.fold(out, T::ZERO, T::plus)?;
        spans.spread(&sums, x, out, |exp, _, sum| exp / sum);
        return Ok(());
    }
    // A NaN that this maximum misses still reaches the whole segment through the sum.
    let peaks = spans.fold(x, T::LOWEST, |a, b| if a > b { a } else { b })?;
    spans.spread(&peaks, x, out, |_, x, peak| x - peak);
    for out in &mut *out {
        *out = math.exp(*out);
    }
    let mut sums = spans.fold(out, T::ZERO, T::plus)?;
    if kind == Softmax::Plain {
        spans.spread(&sums, x, out, |exp, _, sum| exp / sum);
        return Ok(());
    }
    for sum in &mut sums {
        *sum = math.log(*sum);
    }
    // In two steps: adding a large peak to the logarithm first would round the latter away.
    spans.spread(&peaks, x, out, |_, x, peak| x - peak);
    spans.spread(&sums, x, out, |shifted, _, log_sum| shifted - log_sum);
    Ok(())
}

#[inline(always)]
fn backward<T: Real>(
    math: Math,
    spans: Spans<'_>,
    grad: &[T],
    y: &[T],
    out: &mut [T],
    kind: Softmax,
) -> Result<()> {
    if kind == Softmax::Plain {
        for ((out, &grad), &y) in out.iter_mut().zip(grad).zip(y) {
            *out = grad * y;
        }
        let sums = spans.fold(out, T::ZERO, T::plus)?;
        spans.spread(&sums, y, out, |product, y, sum| product - y * sum);
        return Ok(());
    }
    for (out, y) in out.iter_mut().zip(y) {
        *out = math.exp(*y);
    }
    let sums = spans.fold(grad, T::ZERO, T::plus)?;
    spans.spread(&sums, grad, out, |share, grad, sum| grad - share * sum);
    Ok(())
}
