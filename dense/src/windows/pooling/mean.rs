//! The mean of each window, and its transpose. Both take a row of windows down, and then across.

use super::Pooling;
use crate::matmul::with_scratch;
use crate::memory::FirstError;
use crate::segments::fold_run;
use crate::simd::vectorized;
use crate::windows::lines::{add_line, copy_line, every, for_chunks};
use crate::{Array, Backend, Real, Result, threads, with_real};

/// Fills some planes from as many, with scratch lines of the input's width and of the windows'.
type Kernel<T> = fn(Pooling, &[T], &mut [T], [&mut [T]; 2]);

impl Pooling {
    /// The mean of each window of the floating-point `x`.
    pub fn mean(self, x: &Array, shape: &[usize]) -> Result<Array> {
        let lens = [self.area(), self.windows()];
        with_real!(x.dtype(), T => self.map_planes::<T>(x, shape, lens, ("pool_mean", average)))
    }

    /// The transpose of [`mean`](Self::mean): shares each window's number out among its elements.
    pub fn spread(self, numbers: &Array, shape: &[usize]) -> Result<Array> {
        let lens = [self.windows(), self.area()];
        with_real!(numbers.dtype(), T => self.map_planes::<T>(numbers, shape, lens, ("pool_spread", share_out)))
    }

    fn map_planes<T: Real>(
        self,
        source: &Array,
        shape: &[usize],
        [from, to]: [usize; 2],
        (function, kernel): (&'static str, Kernel<T>),
    ) -> Result<Array> {
        let (source, (mut out, len)) = (source.contiguous()?, Self::result(source, shape)?);
        match out.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => {
                // SAFETY: a thread writes its own element.
                unsafe { self.launch(function, &mut out).input(&source).run(len) }?;
                return Ok(out);
            }
        }
        let (source, failure) = (source.as_slice::<T>(), FirstError::default());
        threads::for_each_chunk(out.as_mut_slice(), self.planes_per_task() * to, |start, out| {
            let lens = [self.axes[1].size, self.axes[1].count];
            failure.note(with_scratch(lens, |lines| {
                kernel(self, &source[start / to * from..], out, lines)
            }));
        });
        failure.check().map(|()| out)
    }

    /// Writes what each window of a row counts along it.
    fn count_across<T: Real>(self, counts: &mut [T]) {
        for (window, count) in counts.iter_mut().enumerate() {
            *count = T::of(self.span(1, window).1 as f64);
        }
    }
}

fn average<T: Real>(of: Pooling, x: &[T], out: &mut [T], [sums, counts]: [&mut [T]; 2]) {
    let ([down, across], inner) = (of.axes, of.inner());
    of.count_across(counts);
    vectorized(
        #[inline(always)]
        move || {
            for (out, plane) in out.chunks_exact_mut(of.windows()).zip(x.chunks(of.area())) {
                for (row, out) in (0..down.count).zip(out.chunks_exact_mut(across.count)) {
                    let (rows, counted) = of.span(0, row);
                    let counted = T::of(counted as f64);
                    for_chunks!(0..across.size, [16, 4, 1], |at, N| {
                        let starts = rows.clone().map(|row| row * across.size + at);
                        // SAFETY: the chunk lies within each of these rows.
                        sums[at..][..N]
                            .copy_from_slice(&unsafe { sum_of::<T, N>(plane, starts, 1) })
                    });
                    for window in (0..inner.start).chain(inner.end..across.count) {
                        let sum = fold_run(&sums[of.span(1, window).0], T::ZERO, T::plus);
                        out[window] = sum / (counted * counts[window]);
                    }
                    let divisor = counted * T::of(across.kernel as f64);
                    for_chunks!(inner.clone(), [4], |at, N| {
                        let left = across.place(at, 0) as usize;
                        // SAFETY: inner windows lie within the line.
                        let sums = unsafe {
                            sum_of::<T, N>(sums, left..left + across.kernel, across.stride)
                        };
                        out[at..][..N].copy_from_slice(&sums.map(|sum| sum / divisor))
                    });
                }
            }
        },
    );
}

/// The sum of the chunks of every `step`th element of `x` from each of the `starts` on.
///
/// # Safety
/// They lie within `x`.
#[inline(always)]
unsafe fn sum_of<T: Real, const N: usize>(
    x: &[T],
    starts: impl Iterator<Item = usize>,
    step: usize,
) -> [T; N] {
    let mut sums = [T::ZERO; N];
    for start in starts {
        // SAFETY: the caller's word.
        let next: [T; N] = unsafe { every(x.as_ptr().add(start), step) };
        sums = std::array::from_fn(|lane| sums[lane] + next[lane]);
    }
    sums
}

fn share_out<T: Real>(of: Pooling, numbers: &[T], out: &mut [T], [line, shares]: [&mut [T]; 2]) {
    let ([down, across], inner) = (of.axes, of.inner());
    vectorized(
        #[inline(always)]
        move || {
            for (out, plane) in out.chunks_exact_mut(of.area()).zip(numbers.chunks(of.windows())) {
                let mut written = 0;
                for (row, numbers) in (0..down.count).zip(plane.chunks_exact(across.count)) {
                    let (rows, counted) = of.span(0, row);
                    line.fill(T::ZERO);
                    for window in (0..inner.start).chain(inner.end..across.count) {
                        let (columns, count) = of.span(1, window);
                        let share = numbers[window] / T::of((counted * count) as f64);
                        line[columns].iter_mut().for_each(|sum| *sum = *sum + share);
                    }
                    let divisor = T::of((counted * across.kernel) as f64);
                    for_chunks!(inner.clone(), [4], |at, N| {
                        let shared: [T; N] =
                            std::array::from_fn(|lane| numbers[at..][..N][lane] / divisor);
                        shares[at..][..N].copy_from_slice(&shared)
                    });
                    for tap in (0..across.kernel).take_while(|_| !inner.is_empty()) {
                        let left = across.place(inner.start, tap) as usize;
                        add_line(&mut line[left..], across.stride, &shares[inner.clone()]);
                    }
                    if rows.start > written {
                        out[written * across.size..rows.start * across.size].fill(T::ZERO);
                    }
                    for row in rows.clone() {
                        let out = &mut out[row * across.size..][..across.size];
                        if row < written { add_line(out, 1, line) } else { copy_line(out, line) }
                    }
                    written = rows.end;
                }
                out[written * across.size..].fill(T::ZERO);
            }
        },
    );
}
