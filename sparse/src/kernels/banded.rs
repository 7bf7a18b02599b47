//! Sparse times dense for blocks, whether the layout names them or not.
//!
//! The rows of a block have the same columns, and so do the unknowns of a finite element's node.
//! Such a *band* of rows shares each vector that is loaded from the dense operand, so the
//! arithmetic and not the cache sets the pace.

use pulp::{Simd, WithSimd};
use rushlight_dense::threads::{self, GRAIN, Grid};
use rushlight_dense::{Indices, Number, Offsets, simd};

/// Longer rows need to be cut, which only the general kernel does.
const MAX_ROW: usize = 1 << 14;

/// How many rows at a time, from the first on, have the same columns, if a kernel takes as many.
pub(super) fn band_height(offsets: &Offsets, columns: &Indices) -> Option<usize> {
    let row = |row: usize| &columns.narrow()[offsets.span(row)];
    [4, 6, 3].into_iter().find(|&height| {
        let fits = |index: usize| {
            row(index).len() <= MAX_ROW && row(index) == row(index / height * height)
        };
        offsets.count().is_multiple_of(height) && (0..offsets.count()).all(fits)
    })
}

/// The operands of a product whose matrix has bands of this `height`, with one value per entry.
pub(super) struct Banded<'a, T> {
    pub(super) height: usize,
    pub(super) bounds: &'a [i32],
    pub(super) columns: &'a [i32],
    pub(super) values: &'a [T],
    pub(super) x: &'a [T],
    pub(super) bias: Option<&'a [T]>,
}

impl<T: Number> Banded<'_, T> {
    pub(super) fn run(&self, out: Grid<'_, T>) {
        let [height, width] = out.shape();
        let work_per_row = (self.columns.len() / self.bounds.len() + 4) * width;
        let grain = (8 * GRAIN / work_per_row).max(1).next_multiple_of(4 * self.height);
        threads::for_each_range(height, grain, |rows| {
            // SAFETY: the ranges don't overlap.
            let (first_row, out) = (rows.start, unsafe { out.part(rows, 0..width) });
            let kernel = Kernel { operands: self, first_row, out };
            match const { T::DTYPE.is_float() } {
                true => simd::dispatch(width * size_of::<T>(), kernel),
                false => kernel.with_simd(pulp::Scalar),
            }
        });
    }
}

struct Kernel<'a, T> {
    operands: &'a Banded<'a, T>,
    first_row: usize,
    out: Grid<'a, T>,
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    /// A tile's sums and operands must leave a register free, or the compiler spills some.
    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let (lanes, width) = (T::lanes::<S>(), self.out.shape()[1]);
        let (is_roomy, mut done) = (S::REGISTER_COUNT >= 32, 0);
        while done < width {
            let last = done.min(width - lanes);
            done += match (self.operands.height, (width - done) / lanes) {
                (6, 4..) if is_roomy => self.tile::<S, 6, 4>(simd, done),
                (4, 4..) if is_roomy => self.tile::<S, 4, 4>(simd, done),
                (3, 4..) if is_roomy => self.tile::<S, 3, 4>(simd, done),
                (6, 0 | 1) => self.tile::<S, 6, 1>(simd, last),
                (6, _) => self.tile::<S, 6, 2>(simd, done),
                (4, 0 | 1) => self.tile::<S, 4, 1>(simd, last),
                (4, _) => self.tile::<S, 4, 2>(simd, done),
                (_, 0 | 1) => self.tile::<S, 3, 1>(simd, last),
                (_, 2 | 4) => self.tile::<S, 3, 2>(simd, done),
                _ => self.tile::<S, 3, 3>(simd, done),
            };
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Computes `N` vectors of each row, from column `place` on. Returns how many columns that is.
    #[inline(always)]
    fn tile<S: Simd, const HEIGHT: usize, const N: usize>(
        &mut self,
        simd: S,
        place: usize,
    ) -> usize {
        let Banded { bounds, columns, values, x, bias, .. } = *self.operands;
        let (len, [height, width]) = (N * T::lanes::<S>(), self.out.shape());
        assert!(place + len <= width);
        let load = |from: *const T| {
            // SAFETY: callers point at `place` in a row of `width` elements.
            unsafe { from.cast::<[T::Vector<S>; N]>().read_unaligned() }
        };
        for first in (0..height).step_by(HEIGHT) {
            let row = self.first_row + first;
            let columns = &columns[bounds[row] as usize..bounds[row + 1] as usize];
            let weights = values[bounds[row] as usize..][..HEIGHT * columns.len()].as_ptr();
            let start = bias.map(|bias| load(bias[place..width].as_ptr()));
            let mut sums = [start.unwrap_or([T::ZERO.splat(simd); N]); HEIGHT];
            for row in 0..HEIGHT {
                simd::prefetch(self.out.row(first + row)[place + len - 1..].as_ptr());
            }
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
            for (row, sums) in sums.into_iter().enumerate() {
                let out = self.out.row(first + row)[place..][..len].as_mut_ptr();
                // SAFETY: the slice holds `N` vectors.
                unsafe { out.cast::<[T::Vector<S>; N]>().write_unaligned(sums) };
            }
        }
        len
    }
}
