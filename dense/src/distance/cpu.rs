//! Keeps the sums of a few rows and one panel of columns in registers.

use std::ops::Range;

use super::{Metric, Sums};
use crate::simd::{Level, Math, array_of, opaque, with_math};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Real, Result, with_real};

/// The columns in a panel: an AVX-512 vector of `f32`.
const PANEL: usize = 16;

/// The rows and columns in a tile. Its panels stay in the L2 cache.
const TILE: [usize; 2] = [64, 16 * PANEL];

/// The terms that are added one after another.
const DEPTH: usize = 256;

/// Overwrites `out`, which has the results of each piece.
pub(super) fn run(sums: &Sums<'_>, out: &mut Array) -> Result<()> {
    let [batch, _, len, width] = sums.sizes();
    let shape = [batch, len, width.next_multiple_of(PANEL)];
    let padded = match width % PANEL {
        0 => sums.right.clone(),
        _ => sums.right.framed(&[0; 3], &shape, 0.into())?,
    };
    let panels =
        padded.reshape(&[batch, len, shape[2] / PANEL, PANEL])?.transpose(1, 2).contiguous()?;
    with_real!(out.dtype(), T => {
        let kernel = Kernel::<T> {
            sizes: sums.sizes(),
            piece: sums.piece,
            left: sums.left.as_slice(),
            panels: panels.as_slice().as_chunks().0,
            own: sums.own.as_ref().map(Array::as_slice),
            out: Disjoint::new(out.as_mut_slice()),
        };
        kernel.for_each_tile(&|tile| match (sums.metric, kernel.own) {
            (Metric::Manhattan, None) => kernel.add_up(tile, |_, sum, a, b, _| sum + (a - b).abs()),
            (Metric::Manhattan, Some(_)) => kernel.add_up(tile, |_, sum, weight, b, a| {
                let rising = if a > b { sum + weight } else { sum };
                if a < b { rising - weight } else { rising }
            }),
            (Metric::Euclidean, None) => {
                kernel.add_up(tile, |math, sum, a, b, _| math.mul_add(a - b, a - b, sum));
                kernel.take_roots(tile);
            }
            (Metric::Euclidean, Some(_)) => {
                kernel.add_up(tile, |math, sum, weight, b, a| math.mul_add(weight, a - b, sum));
            }
        });
    });
    Ok(())
}

struct Kernel<'a, T> {
    sizes: [usize; 4],
    piece: usize,
    left: &'a [T],
    /// `[batch, panels, len]`
    panels: &'a [[T; PANEL]],
    own: Option<&'a [T]>,
    out: Disjoint<'a, T>,
}

struct Tile {
    piece: usize,
    matrix: usize,
    /// Counted through all matrices.
    rows: Range<usize>,
    columns: Range<usize>,
}

/// The next sum, from the last and the elements of the left, the right and the own operand.
trait Term<T>: Fn(Math, T, T, T, T) -> T + Copy {}

impl<T, F: Fn(Math, T, T, T, T) -> T + Copy> Term<T> for F {}

impl<'a, T: Real> Kernel<'a, T> {
    fn for_each_tile(&self, body: &(dyn Fn(&Tile) + Sync)) {
        let [batch, height, len, width] = self.sizes;
        let (down, across) = (height.div_ceil(TILE[0]), width.div_ceil(TILE[1]));
        let work =
            height.min(TILE[0]) * width.clamp(PANEL, TILE[1]) * len.min(self.piece).max(PANEL);
        threads::for_each_range(
            len.div_ceil(self.piece) * batch * down * across,
            8 * GRAIN / work,
            |tiles| {
                for nth in tiles {
                    let (item, row, column) = (
                        nth / across / down,
                        nth / across % down * TILE[0],
                        nth % across * TILE[1],
                    );
                    let (piece, matrix) = (item / batch, item % batch);
                    let rows = matrix * height + row..matrix * height + height.min(row + TILE[0]);
                    body(&Tile {
                        piece,
                        matrix,
                        rows,
                        columns: column..width.min(column + TILE[1]),
                    });
                }
            },
        );
    }

    /// The results of one of the tile's rows.
    ///
    /// # Safety
    /// The tile is this task's, and no other slice of the row is in use.
    #[inline(always)]
    unsafe fn results(&self, tile: &Tile, row: usize) -> &'a mut [T] {
        let [batch, height, _, width] = self.sizes;
        let first = (tile.piece * batch * height + row) * width;
        // SAFETY: the caller's word.
        unsafe { self.out.part(first + tile.columns.start..first + tile.columns.end) }
    }

    #[inline(always)]
    fn panel(&self, tile: &Tile, column: usize) -> &'a [[T; PANEL]] {
        let [_, _, len, width] = self.sizes;
        &self.panels[(tile.matrix * width.div_ceil(PANEL) + column / PANEL) * len..][..len]
    }

    fn add_up(&self, tile: &Tile, term: impl Term<T>) {
        // Eight vectors of sums hide the latency of their adds.
        match size_of::<[T; PANEL]>() / Level::current().vector_bytes() {
            1 => with_math(
                #[inline(always)]
                |math| self.add_rows::<8>(math, tile, term),
            ),
            _ => with_math(
                #[inline(always)]
                |math| self.add_rows::<4>(math, tile, term),
            ),
        }
    }

    #[inline(always)]
    fn add_rows<const ROWS: usize>(&self, math: Math, tile: &Tile, term: impl Term<T>) {
        let [_, _, len, width] = self.sizes;
        let (begin, end) = (tile.piece * self.piece, len.min((tile.piece + 1) * self.piece));
        for start in (begin..end).step_by(DEPTH) {
            let depth = DEPTH.min(end - start);
            for top in tile.rows.clone().step_by(ROWS) {
                let rows: [usize; ROWS] = array_of(|nth| (top + nth).min(tile.rows.end - 1));
                let left = rows.map(|row| &self.left[row * len + start..][..depth]);
                for column in tile.columns.clone().step_by(PANEL) {
                    let (mut own, count) = ([[T::ZERO; PANEL]; ROWS], PANEL.min(width - column));
                    for (own, (row, all)) in
                        own.iter_mut().zip(rows.iter().flat_map(|&row| Some(row).zip(self.own)))
                    {
                        combine(own, &all[row * width + column..], count, |_, new| new);
                    }
                    let sums =
                        fold(math, left, &self.panel(tile, column)[start..][..depth], own, term);
                    for (row, sums) in (top..tile.rows.end).zip(&sums) {
                        // SAFETY: the tile is this task's.
                        let out =
                            &mut unsafe { self.results(tile, row) }[column - tile.columns.start..];
                        match start == begin {
                            true => combine(out, sums, count, |_, new| new),
                            false => combine(out, sums, count, |old, new| old + new),
                        }
                    }
                }
            }
        }
    }

    /// Turns sums of squares into distances. Where the squares overflowed or may have vanished, it
    /// adds them up again in units of the largest difference.
    fn take_roots(&self, tile: &Tile) {
        let len = self.sizes[2];
        with_math(
            #[inline(always)]
            |_| {
                for row in tile.rows.clone() {
                    // SAFETY: the tile is this task's.
                    let (roots, mut are_sound) = (unsafe { self.results(tile, row) }, true);
                    for root in &mut *roots {
                        *root = root.sqrt();
                        are_sound &= is_sound(*root);
                    }
                    if are_sound {
                        continue;
                    }
                    let a = &self.left[row * len..][..len];
                    for (roots, column) in
                        roots.chunks_mut(PANEL).zip(tile.columns.clone().step_by(PANEL))
                    {
                        if !roots.iter().all(|&root| is_sound(root)) {
                            let careful = careful_distances(a, self.panel(tile, column));
                            combine(roots, &careful, roots.len(), |old, new| {
                                if is_sound(old) { old } else { new }
                            });
                        }
                    }
                }
            },
        );
    }
}

/// Whether the sum of squares of this root is sure to have kept its digits.
#[inline(always)]
fn is_sound<T: Real>(root: T) -> bool {
    (T::of(if size_of::<T>() == 4 { 1e-15 } else { 1e-140 }) <= root) & (root < T::HIGHEST)
}

/// Merges the first `count` of `from`, a panel's at most, into `out`.
#[inline(always)]
fn combine<T: Copy>(out: &mut [T], from: &[T], count: usize, merge: impl Fn(T, T) -> T) {
    if let (PANEL, Some(out), Some(&from)) =
        (count, out.first_chunk_mut(), from.first_chunk::<PANEL>())
    {
        let mut lanes: [T; PANEL] = *out;
        for lane in 0..PANEL {
            lanes[lane] = merge(lanes[lane], from[lane]);
        }
        *out = lanes;
        return;
    }
    out[..count].iter_mut().zip(from).for_each(|(out, &new)| *out = merge(*out, new));
}

#[inline(always)]
fn fold<T: Real, const ROWS: usize>(
    math: Math,
    left: [&[T]; ROWS],
    panel: &[[T; PANEL]],
    own: [[T; PANEL]; ROWS],
    term: impl Term<T>,
) -> [[T; PANEL]; ROWS] {
    assert!(left.iter().all(|row| row.len() == panel.len()));
    let (mut sums, mut at) = ([[T::ZERO; PANEL]; ROWS], 0);
    while let Some(&right) = panel.get(at) {
        macro_rules! rows {
            ($($row:literal)*) => {$(if let Some(sums) = sums.get_mut($row) {
                // SAFETY: each row is as long as the panel.
                let (left, own) = (unsafe { *left[$row % ROWS].get_unchecked(at) }, own[$row % ROWS]);
                for lane in 0..PANEL {
                    sums[lane] = term(math, sums[lane], left, right[lane], own[lane]);
                }
            })*};
        }
        // Written out, since the compiler would vectorise a loop across the rows.
        rows!(0 1 2 3 4 5 6 7);
        at = opaque(at + 1);
    }
    sums
}

/// The Euclidean distances of `a` from the columns of `panel`, whatever their magnitude.
#[inline(always)]
fn careful_distances<T: Real>(a: &[T], panel: &[[T; PANEL]]) -> [T; PANEL] {
    let (mut peaks, mut sums) = ([T::ZERO; PANEL], [T::ZERO; PANEL]);
    for (&a, b) in a.iter().zip(panel) {
        peaks = array_of(|lane| peaks[lane].larger((a - b[lane]).abs()));
    }
    let has_unit = |peak: T| peak > T::ZERO && peak < T::HIGHEST;
    if !peaks.into_iter().any(has_unit) {
        return peaks;
    }
    for (&a, b) in a.iter().zip(panel) {
        let shares: [T; PANEL] = array_of(|lane| (a - b[lane]) / peaks[lane]);
        sums = array_of(|lane| sums[lane] + shares[lane] * shares[lane]);
    }
    array_of(
        |lane| if has_unit(peaks[lane]) { sums[lane].sqrt() * peaks[lane] } else { peaks[lane] },
    )
}
