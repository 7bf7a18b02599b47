//! The sampled product for blocks.
//!
//! A [band](super::banded) of rows meets a few columns at a time, so each vector that is loaded
//! serves several dots.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use rushlight_dense::threads::{self, Disjoint, GRAIN};
use rushlight_dense::{Number, Stored, simd};

/// The bytes of the widest vector that rows of `width` hold a whole number of.
fn vector_bytes<T>(width: usize) -> usize {
    1 << (width * size_of::<T>()).trailing_zeros()
}

/// Whether rows of `width` consist of vectors that are worth a kernel with no remainder.
pub(super) fn fills_vectors<T: Number>(width: usize) -> bool {
    T::DTYPE.is_float() && vector_bytes::<T>(width) >= 32
}

/// The operands of a sampled product whose matrix has bands of this `height`.
pub(super) struct BandedDots<'a, T> {
    pub(super) height: usize,
    pub(super) bounds: &'a [i32],
    pub(super) columns: &'a [i32],
    pub(super) a: &'a [T],
    pub(super) b: &'a [T],
    pub(super) width: usize,
}

impl<T: Number> BandedDots<'_, T> {
    pub(super) fn run(&self, dots: &mut [T]) {
        let work_per_row = (self.columns.len() / self.bounds.len() + 4) * self.width;
        let grain = (8 * GRAIN / work_per_row).max(1).next_multiple_of(4 * self.height);
        let dots = Disjoint::new(dots);
        threads::for_each_range(self.bounds.len() - 1, grain, |rows| {
            let entries = self.bounds[rows.start] as usize..self.bounds[rows.end] as usize;
            // SAFETY: the ranges don't overlap.
            let kernel = Kernel { operands: self, rows, dots: unsafe { dots.part(entries) } };
            if const { T::DTYPE.is_float() } {
                simd::dispatch(vector_bytes::<T>(self.width), kernel);
            }
        });
    }
}

struct Kernel<'a, T> {
    operands: &'a BandedDots<'a, T>,
    rows: Range<usize>,
    dots: &'a mut [T],
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.operands.height {
            6 => self.bands::<S, 6, 2>(simd),
            4 => self.bands::<S, 4, 2>(simd),
            _ => self.bands::<S, 3, 3>(simd),
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Takes `N` columns of each band at a time. The last is repeated where too few are left.
    #[inline(always)]
    fn bands<S: Simd, const HEIGHT: usize, const N: usize>(self, simd: S) {
        let BandedDots { bounds, columns, a, b, width, .. } = *self.operands;
        let (lanes, mut rest) = (T::lanes::<S>(), self.dots);
        assert!(width.is_multiple_of(lanes));
        for row in self.rows.step_by(HEIGHT) {
            let columns = &columns[bounds[row] as usize..bounds[row + 1] as usize];
            let dots = rest.split_off_mut(..HEIGHT * columns.len()).expect("a dot for each entry");
            let own = a[row * width..][..HEIGHT * width].as_ptr();
            for first in (0..columns.len()).step_by(N) {
                let entries: [usize; N] = simd::array_of(|n| (first + n).min(columns.len() - 1));
                let (mut sums, mut place) = ([[T::ZERO.splat(simd); N]; HEIGHT], 0);
                // SAFETY: columns are below the rows of `b` (see `Rows`), rows are whole vectors,
                // and `dots` has a place for each of the band's columns in each of its rows.
                unsafe {
                    let others: [*const T; N] =
                        simd::array_of(|n| b.as_ptr().add(columns[entries[n]] as usize * width));
                    while place < width {
                        let mut right = [T::ZERO.splat(simd); N];
                        for n in 0..N {
                            right[n] = T::load(others[n].add(place));
                        }
                        for (row, sums) in sums.iter_mut().enumerate() {
                            let left = T::load(own.add(row * width + place));
                            for n in 0..N {
                                sums[n] = T::mul_add_lanes(simd, left, right[n], sums[n]);
                            }
                        }
                        place += lanes;
                    }
                    for (row, sums) in sums.into_iter().enumerate() {
                        for n in 0..N {
                            *dots.get_unchecked_mut(row * columns.len() + entries[n]) =
                                T::sum_lanes(simd, sums[n]);
                        }
                    }
                }
            }
        }
    }
}
