//! The largest element of each window, and the two linear maps that its place gives.

use std::ops::Range;

use super::Pooling;
use crate::simd::vectorized;
use crate::threads::{self, Disjoint};
use crate::windows::lines::{every, for_chunks};
use crate::{Array, Backend, DType, Number, Result, with_number, with_real};

impl Pooling {
    /// The largest element of each window, and its place in its plane. That is the first of equal
    /// ones, and the first NaN if there is one.
    pub fn largest(self, x: &Array, shape: &[usize]) -> Result<[Array; 2]> {
        let (x, (mut out, len)) = (x.contiguous()?, Self::result(x, shape)?);
        let mut places = Array::empty(shape, DType::I32, x.device())?;
        match x.device().backend() {
            Backend::Cpu => with_number!(x.dtype(), T => {
                let (x, places) = (x.as_slice::<T>(), Disjoint::new(places.as_mut_slice::<i32>()));
                threads::for_each_chunk(out.as_mut_slice(), self.planes_per_task() * self.windows(), |start, out| {
                    // SAFETY: the chunks don't overlap.
                    let places = unsafe { places.part(start..start + out.len()) };
                    self.find_largest(&x[start / self.windows() * self.area()..], out, places);
                });
            }),
            // SAFETY: a thread writes its own element of both.
            Backend::Cuda => unsafe {
                self.launch("pool_largest", &mut out).output(&mut places).input(&x).run(len)
            }?,
        }
        Ok([out, places])
    }

    fn find_largest<T: Number>(self, x: &[T], out: &mut [T], places: &mut [i32]) {
        let ([down, across], inner) = (self.axes, self.inner());
        let mut lines =
            out.chunks_exact_mut(across.count).zip(places.chunks_exact_mut(across.count));
        vectorized(
            #[inline(always)]
            move || {
                for plane in x.chunks_exact(self.area()) {
                    for row in 0..down.count {
                        let Some((out, places)) = lines.next() else { return };
                        let (rows, mut found) =
                            (self.span(0, row).0, Found { plane, width: across.size, out, places });
                        let columns = |window| {
                            let left = across.place(window, 0) as usize;
                            left..left + across.kernel
                        };
                        // SAFETY: the spans, and the inner windows, lie within the plane.
                        unsafe {
                            for window in (0..inner.start).chain(inner.end..across.count) {
                                found.take::<1>(window, [rows.clone(), self.span(1, window).0], 1);
                            }
                            match across.stride {
                                1 => for_chunks!(inner.clone(), [16, 4], |at, N| found.take::<N>(
                                    at,
                                    [rows.clone(), columns(at)],
                                    1
                                )),
                                2 => for_chunks!(inner.clone(), [16, 8, 4], |at, N| found
                                    .take::<N>(at, [rows.clone(), columns(at)], 2)),
                                step => for_chunks!(inner.clone(), [4], |at, N| found.take::<N>(
                                    at,
                                    [rows.clone(), columns(at)],
                                    step
                                )),
                            }
                        }
                    }
                }
            },
        );
    }

    /// For each window, the element of the floating-point `x` at its place.
    pub fn pick(self, x: &Array, places: &Array) -> Result<Array> {
        let (x, (mut out, len)) = (x.contiguous()?, Self::result(x, places.shape())?);
        match x.device().backend() {
            Backend::Cpu => with_real!(x.dtype(), T => {
                let (x, places) = (x.as_slice::<T>(), places.as_slice::<i32>());
                threads::for_each_chunk(out.as_mut_slice::<T>(), self.planes_per_task() * self.windows(), |start, out| {
                    for (plane, out) in (start / self.windows()..).zip(out.chunks_mut(self.windows())) {
                        for (out, &place) in out.iter_mut().zip(&places[plane * self.windows()..]) {
                            *out = x[plane * self.area() + place as usize];
                        }
                    }
                });
            }),
            Backend::Cuda => {
                // SAFETY: a thread writes its own element, and a place lies within its plane.
                unsafe { self.launch("pool_pick", &mut out).input(&x).input(places).run(len) }?
            }
        }
        Ok(out)
    }

    /// The transpose of [`pick`](Self::pick): adds each window's number to its place, amid zeros.
    pub fn put(self, numbers: &Array, places: &Array, shape: &[usize]) -> Result<Array> {
        let (numbers, (mut out, len)) = (numbers.contiguous()?, Self::result(numbers, shape)?);
        match out.device().backend() {
            Backend::Cpu => with_real!(out.dtype(), T => {
                let (numbers, places) = (numbers.as_slice::<T>(), places.as_slice::<i32>());
                threads::for_each_chunk(out.as_mut_slice::<T>(), self.planes_per_task() * self.area(), |start, out| {
                    out.fill(0.);
                    for (plane, out) in (start / self.area()..).zip(out.chunks_mut(self.area())) {
                        let own = plane * self.windows()..(plane + 1) * self.windows();
                        for (&number, &place) in numbers[own.clone()].iter().zip(&places[own]) {
                            out[place as usize] += number;
                        }
                    }
                });
            }),
            Backend::Cuda => {
                // SAFETY: a thread writes its own element.
                unsafe { self.launch("pool_put", &mut out).input(&numbers).input(places).run(len) }?
            }
        }
        Ok(out)
    }
}

/// The results for one row of windows.
struct Found<'a, T> {
    plane: &'a [T],
    width: usize,
    out: &'a mut [T],
    places: &'a mut [i32],
}

impl<T: Number> Found<'_, T> {
    /// Finds those of the `first` window, which has these rows and columns, and of the next ones,
    /// each `step` further right.
    ///
    /// # Safety
    /// They lie within the plane.
    #[inline(always)]
    unsafe fn take<const N: usize>(
        &mut self,
        first: usize,
        [rows, columns]: [Range<usize>; 2],
        step: usize,
    ) {
        let mut best = [T::LOWEST; N];
        let mut places = [(rows.start * self.width + columns.start) as i32; N];
        for row in rows {
            for place in row * self.width + columns.start..row * self.width + columns.end {
                // SAFETY: the caller's word.
                let next: [T; N] = unsafe { every(self.plane.as_ptr().add(place), step) };
                for lane in 0..N {
                    #[expect(clippy::neg_cmp_op_on_partial_ord, reason = "a NaN is to win")]
                    let wins = !(next[lane] <= best[lane]) & !best[lane].is_unordered();
                    best[lane] = std::hint::select_unpredictable(wins, next[lane], best[lane]);
                    places[lane] =
                        std::hint::select_unpredictable(wins, place as i32, places[lane]);
                }
            }
        }
        let places: [i32; N] = std::array::from_fn(|lane| places[lane] + (lane * step) as i32);
        self.out[first..][..N].copy_from_slice(&best);
        self.places[first..][..N].copy_from_slice(&places);
    }
}
