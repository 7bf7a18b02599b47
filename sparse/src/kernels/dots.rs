//! The inner loops of a sampled product.
//!
//! A *tile* of the left operand's row stays in registers while the right operand's rows go by. The
//! gradient of a sparse product needs the weighted sum of those same rows, so it can come along.

use std::ops::Range;

use pulp::{Simd, WithSimd};
use rushlight_dense::simd::{self, CACHE_LINE};
use rushlight_dense::{Number, Task};

use super::output::Output;
use super::reader::Reader;

#[derive(Clone, Copy)]
pub(super) struct Operands<'a, T> {
    pub(super) bounds: &'a [i32],
    pub(super) columns: &'a [i32],
    pub(super) a: &'a [T],
    pub(super) b: &'a [T],
    /// The weights of the sums, and the step from one entry's to the next one's.
    pub(super) values: (&'a [T], usize),
    pub(super) heads: usize,
    pub(super) head_width: usize,
    pub(super) prefetches: bool,
}

pub(super) struct Kernel<'a, T> {
    pub(super) operands: Operands<'a, T>,
    pub(super) task: &'a Task,
    pub(super) dots: &'a mut [T],
    pub(super) sums: Option<Output<'a, T>>,
}

/// A kernel on these columns of each head. It gives the first one that it left out.
struct Columns<'k, 'a, T>(&'k mut Kernel<'a, T>, Range<usize>);

impl<T: Number> Kernel<'_, T> {
    /// Takes whole vectors while there are any, then narrower ones, then single numbers.
    pub(super) fn run(mut self) {
        let (mut done, width) = (0, self.operands.head_width);
        while done < width {
            let columns = Columns(&mut self, done..width);
            done = match const { T::DTYPE.is_float() } {
                true => simd::dispatch((width - done) * size_of::<T>(), columns),
                false => columns.with_simd(pulp::Scalar),
            };
        }
    }
}

impl<T: Number> WithSimd for Columns<'_, '_, T> {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let Self(kernel, columns) = self;
        let vectors = columns.len() / T::lanes::<S>();
        match kernel.sums.is_some() {
            true => kernel.tiles::<S, true>(simd, columns.start, vectors),
            false => kernel.tiles::<S, false>(simd, columns.start, vectors),
        }
        columns.start + vectors * T::lanes::<S>()
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Covers this many `vectors` of each head, from column `first` on.
    #[inline(always)]
    fn tiles<S: Simd, const SUMS: bool>(&mut self, simd: S, first: usize, vectors: usize) {
        let (heads, mut done, mut spare) = (self.operands.heads, 0, Vec::new());
        while done < vectors {
            // Tiles only store their dots, which is faster than adding to those of the ones before.
            let (column, mut head, mut width) = (first + done * T::lanes::<S>(), 0, 0);
            spare.resize(if column == 0 { 0 } else { self.dots.len() }, T::ZERO);
            let dots = if column == 0 { self.dots.as_mut_ptr() } else { spare.as_mut_ptr() };
            while head < heads {
                let at = (head, column, dots);
                let [more_heads, tile_width] = match (vectors - done, heads - head) {
                    (1, 8..) => self.tile::<S, 8, true, SUMS>(simd, at),
                    (1, 4..) => self.tile::<S, 4, true, SUMS>(simd, at),
                    (1, _) => self.tile::<S, 1, false, SUMS>(simd, at),
                    (2 | 3, _) => self.tile::<S, 2, false, SUMS>(simd, at),
                    (5, _) => self.tile::<S, 5, false, SUMS>(simd, at),
                    (4..8, _) => self.tile::<S, 4, false, SUMS>(simd, at),
                    _ => self.tile::<S, 8, false, SUMS>(simd, at),
                };
                (head, width) = (head + more_heads, tile_width);
            }
            self.dots.iter_mut().zip(&spare).for_each(|(dot, &part)| *dot = dot.plus(part));
            done += width;
        }
    }

    /// Covers `N` vectors from this `column` of this `head` on: with `HEADS` one in each of `N`
    /// heads, else all in that one. Returns how many heads that is, and how many vectors of each.
    #[inline(always)]
    fn tile<S: Simd, const N: usize, const HEADS: bool, const SUMS: bool>(
        &mut self,
        simd: S,
        (head, column, dots): (usize, usize, *mut T),
    ) -> [usize; 2] {
        let Operands { bounds, columns, a, b, heads, head_width, prefetches, .. } = self.operands;
        let ((values, value_step), task) = (self.operands.values, self.task);
        let (lanes, width, zero) = (T::lanes::<S>(), heads * head_width, T::ZERO.splat(simd));
        let (first, step) = (head * head_width + column, if HEADS { head_width } else { lanes });
        let covered = first..first + (N - 1) * step + lanes;
        let reader = Reader::new((b, width), covered, columns, &task.entries);
        let places = simd::array_of(|v| first + v * step);
        let mut writer = self.sums.as_mut().filter(|_| SUMS).map(|sums| sums.tile(places));

        let mut entry = task.entries.start;
        let mut dots = dots.wrapping_add(head);
        let values = values.as_ptr().wrapping_add(head);
        // An entry's lanes are added up during the next one, which hides the latency of that.
        let (mut unused, mut waiting) = (T::ZERO, zero);
        let mut place_of_waiting = &raw mut unused;
        for row in task.segments.clone() {
            let end = task.entries.end.min(bounds[row + 1] as usize);
            // SAFETY: entries are below the length of `columns` and the rows of `values`, and
            // columns below the rows of `b` (see `Rows`). The tile lies within a row, as the
            // reader has checked. `dots` has a place for each head of each of the task's entries.
            unsafe {
                let load = |row: *const T, v: usize| {
                    row.add(v * step).cast::<T::Vector<S>>().read_unaligned()
                };
                let own = a[row * width..][..width].as_ptr().add(first);
                let left: [T::Vector<S>; N] = simd::array_of(|v| load(own, v));
                let mut sums = [zero; N];
                while entry < end {
                    if prefetches {
                        reader.fetch_ahead(entry, size_of_val(&sums), CACHE_LINE * step / lanes);
                    }
                    let (right, weights) =
                        (reader.row(entry), values.wrapping_add(entry * value_step));
                    let emit = |nth: usize, products| *dots.add(nth) = T::sum_lanes(simd, products);
                    let mut products = [zero; 2];
                    for v in 0..N {
                        let vector = load(right, v);
                        // Where the sums need the registers, the row is read from the L1 cache.
                        let factor =
                            if SUMS && S::REGISTER_COUNT < 32 { load(own, v) } else { left[v] };
                        if SUMS {
                            let weight = (*weights.add(if HEADS { v } else { 0 })).splat(simd);
                            sums[v] = T::mul_add_lanes(simd, weight, vector, sums[v]);
                        }
                        match HEADS {
                            true => emit(v, T::mul_add_lanes(simd, factor, vector, zero)),
                            false => {
                                products[v % 2] =
                                    T::mul_add_lanes(simd, factor, vector, products[v % 2])
                            }
                        }
                    }
                    if !HEADS {
                        *place_of_waiting = T::sum_lanes(simd, waiting);
                        (place_of_waiting, waiting) =
                            (dots, T::add_lanes(simd, products[0], products[1]));
                    }
                    (entry, dots) = (entry + 1, dots.wrapping_add(heads));
                }
                if let Some(writer) = &mut writer {
                    writer.push(sums);
                }
            }
        }
        // SAFETY: as above.
        unsafe { *place_of_waiting = T::sum_lanes(simd, waiting) };
        if HEADS { [N, 1] } else { [1, N] }
    }
}
