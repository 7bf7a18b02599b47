//! One pass over matrices of one shape: a map, or a fold of each row or each column.
//!
//! A formula sees an element of each matrix, and numbers that belong to its row and to its column.
//! It runs on whole windows of a row. The last one overlaps its neighbour, so no width leaves a
//! remainder for scalar code.

use std::marker::PhantomData;
use std::ops::Range;

use super::terms::{Merge, Terms};
use super::tiling::{STRIP, Tile, Tiling, WINDOW};
use crate::memory::try_filled;
use crate::simd::{Math, array_of, opaque, with_math};
use crate::threads::Disjoint;
use crate::{Real, Result};

/// The elements of a matrix, whose shape its user knows.
#[derive(Clone, Copy)]
pub(super) struct Plane<'a, T> {
    start: *mut T,
    pitch: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: only a pass writes through it, and each element belongs to one of its tasks.
unsafe impl<T: Send + Sync> Sync for Plane<'_, T> {}

impl<T> Plane<'_, T> {
    pub(super) fn new(start: *const T, pitch: usize) -> Self {
        Self { start: start.cast_mut(), pitch, borrow: PhantomData }
    }

    #[inline(always)]
    pub(super) fn at(&self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.pitch + column)
    }
}

/// The operands of a pass.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a, T, const N: usize, const R: usize, const C: usize> {
    shape: [usize; 2],
    planes: [Plane<'a, T>; N],
    of_rows: [&'a [T]; R],
    of_columns: [&'a [T]; C],
    /// Whether other threads help.
    is_shared: bool,
}

/// Evaluates `$body` with `$W` as the width of the windows that fit in the tile.
macro_rules! with_window {
    ($tile:expr, $W:ident => $body:expr) => {
        if $tile.columns.len() >= WINDOW {
            const $W: usize = WINDOW;
            $body
        } else {
            const $W: usize = 1;
            $body
        }
    };
}

impl<'a, T: Real, const N: usize, const R: usize, const C: usize> Pass<'a, T, N, R, C> {
    /// # Safety
    /// The planes have `shape`.
    pub(super) unsafe fn new(
        shape: [usize; 2],
        planes: [Plane<'a, T>; N],
        of_rows: [&'a [T]; R],
        of_columns: [&'a [T]; C],
        is_shared: bool,
    ) -> Self {
        assert!(of_rows.iter().all(|numbers| numbers.len() == shape[0]));
        assert!(of_columns.iter().all(|numbers| numbers.len() == shape[1]));
        Self { shape, planes, of_rows, of_columns, is_shared }
    }

    /// Overwrites `out` with the formula's results.
    ///
    /// # Safety
    /// `out` has the shape of the planes, and is ours to write. It may be one of them.
    pub(super) unsafe fn map(self, out: Plane<'_, T>, formula: impl Terms<T, N, R, C, 1>) {
        Tiling::of(self.shape).for_each(self.is_shared, &|tile| {
            let (pass, out) = (self, *{ &out });
            with_math(
                #[inline(always)]
                move |math| {
                    with_window!(tile, W => for row in tile.rows.clone() {
                        // SAFETY: the tile lies within the planes, and no other task has it.
                        unsafe {
                            overwrite([out.at(row, 0)], &tile.columns, #[inline(always)] |column| {
                                pass.window::<W, 1>(math, row, column, formula)
                            });
                        }
                    })
                },
            );
        });
    }

    /// Merges the terms of each row into `totals`, which holds `K` vectors.
    pub(super) fn fold_rows<const K: usize>(
        self,
        totals: &mut [T],
        how: impl Merge,
        terms: impl Terms<T, N, R, C, K>,
    ) -> Result<()> {
        self.fold::<K>(0, totals, how, &|tile, totals| {
            with_math(
                #[inline(always)]
                move |math| {
                    with_window!(tile, W => for row in tile.rows.clone() {
                        // SAFETY: the tile lies within the planes, and these totals are its own.
                        unsafe {
                            let found = self.fold_row::<W, K>(math, row, &tile.columns, how, terms);
                            for nth in 0..K {
                                *totals[nth].add(row) = how.merge(*totals[nth].add(row), found[nth]);
                            }
                        }
                    })
                },
            );
        })
    }

    /// Merges the terms of each column into `totals`, which holds `K` vectors.
    pub(super) fn fold_columns<const K: usize>(
        self,
        totals: &mut [T],
        how: impl Merge,
        terms: impl Terms<T, N, R, C, K>,
    ) -> Result<()> {
        self.fold::<K>(1, totals, how, &|tile, totals| {
            with_math(
                #[inline(always)]
                move |math| {
                    with_window!(tile, W => for first in tile.rows.clone().step_by(STRIP) {
                        let rows = first..tile.rows.end.min(first + STRIP);
                        // SAFETY: the tile lies within the planes, and these totals are its own.
                        unsafe {
                            overwrite(totals, &tile.columns, #[inline(always)] |column| {
                                let mut found = [[how.start(); W]; K];
                                let mut row = rows.start;
                                while row < rows.end {
                                    merge_into(&mut found, self.window(math, row, column, terms), how);
                                    row = opaque(row + 1);
                                }
                                merge_into(&mut found, array_of(|nth| load(totals[nth].add(column))), how);
                                found
                            });
                        }
                    })
                },
            );
        })
    }

    /// Lets `kernel` merge each tile into `K` vectors along the dimension `kept`. Tiles that would
    /// share them get vectors of their own, which are then merged pairwise.
    fn fold<const K: usize>(
        &self,
        kept: usize,
        totals: &mut [T],
        how: impl Merge,
        kernel: &(dyn Fn(&Tile, [*mut T; K]) + Sync),
    ) -> Result<()> {
        let (tiling, len) = (Tiling::of(self.shape), self.shape[kept]);
        assert_eq!(totals.len(), K * len);
        let copies = tiling.counts[1 - kept];
        let mut partial = try_filled(how.start(), if copies > 1 { copies * K * len } else { 0 })?;
        let all = Disjoint::new(if copies > 1 { &mut partial[..] } else { &mut *totals });
        tiling.for_each(self.is_shared, &|tile| {
            let first = tile.place[1 - kept] * K;
            kernel(tile, array_of(|nth| all.as_mut_ptr().wrapping_add((first + nth) * len)));
        });
        let mut rest = &mut partial[..];
        while rest.len() > K * len {
            let (kept, folded) = rest.split_at_mut((rest.len() / (K * len)).div_ceil(2) * K * len);
            kept.iter_mut().zip(folded).for_each(|(a, b)| *a = how.merge(*a, *b));
            rest = kept;
        }
        totals.iter_mut().zip(rest).for_each(|(a, b)| *a = how.merge(*a, *b));
        Ok(())
    }

    /// # Safety
    /// The `columns` of `row` exist, and are at least a window.
    #[inline(always)]
    unsafe fn fold_row<const W: usize, const K: usize>(
        &self,
        math: Math,
        row: usize,
        columns: &Range<usize>,
        how: impl Merge,
        terms: impl Terms<T, N, R, C, K>,
    ) -> [T; K] {
        let (mut found, mut column) = ([[how.start(); W]; K], columns.start);
        while column + W <= columns.end {
            // SAFETY: the caller's word.
            merge_into(&mut found, unsafe { self.window(math, row, column, terms) }, how);
            column = opaque(column + W);
        }
        if column < columns.end {
            // SAFETY: the caller's word.
            let mut last = unsafe { self.window::<W, K>(math, row, columns.end - W, terms) };
            let seen = T::of((column + W - columns.end) as f64);
            for lanes in &mut last {
                for (lane, term) in lanes.iter_mut().enumerate() {
                    *term = if T::of(lane as f64) < seen { how.start() } else { *term };
                }
            }
            merge_into(&mut found, last, how);
        }
        let mut totals = [how.start(); K];
        for (total, lanes) in totals.iter_mut().zip(found) {
            *total = merge_lanes(lanes, how);
        }
        totals
    }

    /// The terms of `W` elements of `row`, from `column` on.
    ///
    /// # Safety
    /// They exist.
    #[inline(always)]
    unsafe fn window<const W: usize, const K: usize>(
        &self,
        math: Math,
        row: usize,
        column: usize,
        terms: impl Terms<T, N, R, C, K>,
    ) -> [[T; W]; K] {
        // SAFETY: the caller's word.
        let (elements, of_row, of_columns): ([[T; W]; N], [T; R], [[T; W]; C]) = unsafe {
            (
                array_of(|nth| load(self.planes[nth].at(row, column))),
                array_of(|nth| *self.of_rows[nth].get_unchecked(row)),
                array_of(|nth| load(self.of_columns[nth].as_ptr().add(column))),
            )
        };
        let mut all = [[T::ZERO; W]; K];
        for lane in 0..W {
            let of_column = array_of(|nth| of_columns[nth][lane]);
            let found = terms(math, array_of(|nth| elements[nth][lane]), of_row, of_column);
            for nth in 0..K {
                all[nth][lane] = found[nth];
            }
        }
        all
    }
}

/// # Safety
/// `W` numbers start there.
#[inline(always)]
unsafe fn load<T: Copy, const W: usize>(start: *const T) -> [T; W] {
    // SAFETY: the caller's word.
    unsafe { *start.cast() }
}

/// Sets the `columns` of `K` rows to the windows that `compute` gives, which may read their old
/// contents.
///
/// # Safety
/// The columns are ours to write, and are at least a window.
#[inline(always)]
unsafe fn overwrite<T: Copy, const W: usize, const K: usize>(
    rows: [*mut T; K],
    columns: &Range<usize>,
    compute: impl Fn(usize) -> [[T; W]; K],
) {
    let store = |column: usize, windows: [[T; W]; K]| {
        for nth in 0..K {
            // SAFETY: the caller's word.
            unsafe { *rows[nth].add(column).cast() = windows[nth] };
        }
    };
    let (mut column, last) = (columns.start, columns.end - W);
    let overlapping = compute(last);
    while column < last {
        store(column, compute(column));
        column = opaque(column + W);
    }
    store(last, overlapping);
}

#[inline(always)]
fn merge_into<T: Real, const W: usize, const K: usize>(
    totals: &mut [[T; W]; K],
    terms: [[T; W]; K],
    how: impl Merge,
) {
    for nth in 0..K {
        for lane in 0..W {
            totals[nth][lane] = how.merge(totals[nth][lane], terms[nth][lane]);
        }
    }
}

#[inline(always)]
fn merge_lanes<T: Real, const W: usize>(lanes: [T; W], how: impl Merge) -> T {
    // Seeing how the lanes end, the compiler would vectorise the loop before in pairs.
    let mut lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..if half < W { half } else { 0 } {
            lanes[lane] = how.merge(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
