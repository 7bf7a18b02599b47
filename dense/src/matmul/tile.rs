//! One tile of a dense product, on one thread.
//!
//! A block of the right operand is packed and stays in the L2 cache. The left operand and the
//! result stream past it a few rows at a time, and the next rows are fetched meanwhile. That hides
//! the memory traffic of the tall, narrow products of graph networks.

use std::cell::Cell;

use pulp::{Simd, WithSimd};

use super::panel::Panel;
use crate::Number;
use crate::simd::{self, CACHE_LINE, prefetch};

/// Rows of the result in registers. With two vectors each they fill 12 of 16, with four 24 of 32.
pub(super) const ROWS: usize = 6;

/// The bytes of each row of the left operand in one block. More touch the result less often, until
/// the block of the right operand leaves the L2 cache.
const DEPTH_BYTES: usize = 1024;

thread_local! {
    static SCRATCH: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// `out = a * b + bias`
pub(super) struct Tile<'a, T> {
    pub(super) a: Panel<'a, T>,
    pub(super) b: Panel<'a, T>,
    /// A number for each column.
    pub(super) bias: Option<&'a [T]>,
    pub(super) out: *mut T,
    /// From one row of `out` to the next.
    pub(super) pitch: usize,
}

impl<T: Number> Tile<'_, T> {
    /// # Safety
    /// `out` has the rows of `a` and the columns of `b`, and nothing else uses those.
    pub(super) unsafe fn fill(self) {
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        let row_bytes = self.b.shape[1].next_power_of_two() * size_of::<T>();
        simd::dispatch(row_bytes.max(32), Kernel { tile: self, scratch: &mut scratch });
        let _ = SCRATCH.try_with(|slot| slot.set(scratch));
    }
}

struct Kernel<'a, T> {
    tile: Tile<'a, T>,
    scratch: &'a mut Vec<u64>,
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match const { S::REGISTER_COUNT >= 32 } {
            true => self.run::<S, 4, 2>(simd),
            false => self.run::<S, 2, 1>(simd),
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Works in strips of `N` vectors, and of `HALF` as many for a short last one.
    #[inline(always)]
    fn run<S: Simd, const N: usize, const HALF: usize>(self, simd: S) {
        let Tile { a, b, bias, out, pitch } = self.tile;
        let ([m, k], n, width) = (a.shape, b.shape[1], N * T::lanes::<S>());
        let depth = k.div_ceil(k.div_ceil(DEPTH_BYTES / size_of::<T>()));
        let (strips, bands) = (n.div_ceil(width), m.div_ceil(ROWS));
        let packs_left = !a.has_contiguous_rows();
        let lens = [strips * width * depth, usize::from(packs_left) * bands * ROWS * depth];
        let [right, left] = two_parts::<T>(self.scratch, lens);

        for first in (0..k).step_by(depth) {
            let block =
                |first: usize| [a.t(), b].map(|x| x.part(first..first + depth, 0..x.shape[1]));
            let ([a_block, b_block], [next_a, next_b]) = (block(first), block(first + depth));
            let len = b_block.shape[0];
            b_block.pack(width, right);
            if packs_left {
                a_block.pack(ROWS, left);
            }
            let [mut ahead_a, mut ahead_b] = [next_a, next_b].map(|x| x.ahead(bands * strips));
            for (band, row) in (0..m).step_by(ROWS).enumerate() {
                let height = ROWS.min(m - row);
                // A short last band repeats its last row, and drops those results.
                let rows: [*const T; ROWS] = std::array::from_fn(|nth| match packs_left {
                    true => left[band * ROWS * len + nth..].as_ptr(),
                    false => a_block.memory[(row + nth.min(height - 1)) * a.strides[0]..].as_ptr(),
                });
                if !packs_left {
                    ahead_a = a_block.t().part(row + ROWS..row + 2 * ROWS, 0..len).ahead(strips);
                }
                for (strip, column) in (0..n).step_by(width).enumerate() {
                    ahead_a.step();
                    ahead_b.step();
                    let patch = Patch {
                        rows,
                        step: if packs_left { ROWS } else { 1 },
                        strip: right[strip * width * len..][..width * len].as_ptr(),
                        len,
                        out: out.wrapping_add(row * pitch + column),
                        pitch,
                        shape: [height, width.min(n - column)],
                        start: match first {
                            0 => bias.map(|bias| (bias[column..n].as_ptr(), 0)),
                            _ => Some((out.wrapping_add(row * pitch + column).cast_const(), pitch)),
                        },
                    };
                    // SAFETY: the patch lies within the tile, and its operands within the block.
                    unsafe {
                        match 2 * patch.shape[1] > width {
                            true => patch.fill::<S, N>(simd, width),
                            false => patch.fill::<S, HALF>(simd, width),
                        }
                    }
                }
            }
        }
    }
}

/// Slices of these lengths in `scratch`. The first starts a cache line.
fn two_parts<T: Number>(scratch: &mut Vec<u64>, lens: [usize; 2]) -> [&mut [T]; 2] {
    let words = ((lens[0] + lens[1]) * size_of::<T>() + CACHE_LINE).div_ceil(8);
    scratch.resize(words.max(scratch.len()), 0);
    let skipped = scratch.as_ptr().align_offset(CACHE_LINE);
    bytemuck::cast_slice_mut(&mut scratch[skipped..]).split_at_mut(lens[0]).into()
}

/// The part of the result that is in registers at once.
struct Patch<T> {
    /// The rows of the left operand, and the distance between their elements.
    rows: [*const T; ROWS],
    step: usize,
    /// The packed columns of the right operand, and their length.
    strip: *const T,
    len: usize,
    out: *mut T,
    pitch: usize,
    shape: [usize; 2],
    /// What the products are added to, and the distance between its rows.
    start: Option<(*const T, usize)>,
}

impl<T: Number> Patch<T> {
    /// # Safety
    /// The pointers cover `shape` and `len`, and the strip has rows of `width`, at least `N` vectors.
    #[inline(always)]
    unsafe fn fill<S: Simd, const N: usize>(self, simd: S, width: usize) {
        let Self { rows, step, strip, len, out, pitch, shape: [height, columns], start } = self;
        for row in 0..ROWS {
            for line in (0..N * T::lanes::<S>()).step_by(CACHE_LINE / size_of::<T>()) {
                prefetch(out.wrapping_add(row * pitch + line));
            }
        }
        let mut sums = [[T::ZERO.splat(simd); N]; ROWS];
        // SAFETY: the caller's word.
        unsafe {
            for at in 0..len {
                let vectors = strip.add(at * width).cast::<[T::Vector<S>; N]>().read_unaligned();
                for row in 0..ROWS {
                    let factor = (*rows[row].add(at * step)).splat(simd);
                    for v in 0..N {
                        sums[row][v] = T::mul_add_lanes(simd, factor, vectors[v], sums[row][v]);
                    }
                }
            }
            if [height, columns] == [ROWS, N * T::lanes::<S>()] {
                for (row, mut sums) in sums.into_iter().enumerate() {
                    if let Some((start, pitch)) = start {
                        let old = start.add(row * pitch).cast::<[T::Vector<S>; N]>();
                        let old = old.read_unaligned();
                        for v in 0..N {
                            sums[v] = T::add_lanes(simd, sums[v], old[v]);
                        }
                    }
                    out.add(row * pitch).cast::<[T::Vector<S>; N]>().write_unaligned(sums);
                }
                return;
            }
            // A copy, so that the sums above need no address and stay in registers.
            let edge = std::hint::black_box(sums);
            for (row, sums) in edge[..height].iter().enumerate() {
                for (column, &sum) in
                    bytemuck::cast_slice::<_, T>(sums)[..columns].iter().enumerate()
                {
                    let old = start.map(|(start, pitch)| *start.add(row * pitch + column));
                    *out.add(row * pitch + column) = old.map_or(sum, |old| sum.plus(old));
                }
            }
        }
    }
}
