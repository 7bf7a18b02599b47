//! Sparse times dense for blocks.
//!
//! The rows of a block have the same columns. Four of them at a time share each vector that is
//! loaded from the dense operand, so the arithmetic and not the cache sets the pace.

use pulp::{Simd, WithSimd};
use rushlight_dense::threads::{self, GRAIN};
use rushlight_dense::{Indices, Number, Offsets, simd};

/// Rows that are computed together. With three vectors each, they fill 12 of 16 registers.
const HEIGHT: usize = 4;

/// Longer rows need to be cut, which only the general kernel does.
const MAX_ROW: usize = 1 << 14;

/// Whether each [`HEIGHT`] rows, from the first on, have the same columns.
pub(super) fn has_bands(offsets: &Offsets, columns: &Indices) -> bool {
    let row = |row: usize| &columns.narrow()[offsets.span(row)];
    let fits =
        |index: usize| row(index).len() <= MAX_ROW && row(index) == row(index / HEIGHT * HEIGHT);
    offsets.count().is_multiple_of(HEIGHT) && (0..offsets.count()).all(fits)
}

/// The operands of a product whose matrix [has bands](has_bands), with one value per entry.
pub(super) struct Banded<'a, T> {
    pub(super) bounds: &'a [i32],
    pub(super) columns: &'a [i32],
    pub(super) values: &'a [T],
    pub(super) x: &'a [T],
    pub(super) bias: Option<&'a [T]>,
    pub(super) width: usize,
}

impl<T: Number> Banded<'_, T> {
    pub(super) fn run(&self, out: &mut [T]) {
        let work_per_band = (self.columns.len() * HEIGHT / self.bounds.len() + HEIGHT) * self.width;
        let bands = (16 * GRAIN / work_per_band).next_multiple_of(8).max(8);
        threads::for_each_chunk(out, bands * HEIGHT * self.width, |start, out| {
            simd::dispatch(
                self.width * size_of::<T>(),
                Kernel { operands: self, first_row: start / self.width, out },
            );
        });
    }
}

struct Kernel<'a, T> {
    operands: &'a Banded<'a, T>,
    first_row: usize,
    out: &'a mut [T],
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (lanes, width) = (T::lanes::<S>(), self.operands.width);
        let mut done = 0;
        while done < width {
            done += match (width - done) / lanes {
                0 | 1 => self.tile::<S, 1>(simd, done.min(width - lanes)),
                2 | 4 => self.tile::<S, 2>(simd, done),
                _ => self.tile::<S, 3>(simd, done),
            };
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Computes `N` vectors of each row, from column `place` on. Returns how many columns that is.
    #[inline(always)]
    fn tile<S: Simd, const N: usize>(&mut self, simd: S, place: usize) -> usize {
        let Banded { bounds, columns, values, x, bias, width } = *self.operands;
        let len = N * T::lanes::<S>();
        assert!(place + len <= width);
        let load = |from: *const T| {
            // SAFETY: callers point at `place` in a row of `width` elements.
            unsafe { from.cast::<[T::Vector<S>; N]>().read_unaligned() }
        };
        let start = bias.map_or([T::ZERO.splat(simd); N], |bias| load(bias[place..width].as_ptr()));
        for (band, out) in self.out.chunks_exact_mut(HEIGHT * width).enumerate() {
            let row = self.first_row + band * HEIGHT;
            let columns = &columns[bounds[row] as usize..bounds[row + 1] as usize];
            let weights = values[bounds[row] as usize..][..HEIGHT * columns.len()].as_ptr();
            let mut sums = [start; HEIGHT];
            for (entry, &column) in columns.iter().enumerate() {
                // SAFETY: columns are below the rows of `x` (see `Rows`).
                let vectors = load(unsafe { x.as_ptr().add(column as usize * width + place) });
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: within the slice that `weights` came from.
                    let weight = unsafe { *weights.add(row * columns.len() + entry) }.splat(simd);
                    for v in 0..N {
                        sums[v] = T::mul_add_lanes(simd, weight, vectors[v], sums[v]);
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                out[row * width + place..][..len].copy_from_slice(bytemuck::cast_slice(sums));
            }
        }
        len
    }
}
