//! One tile of a dense product, on one thread.
//!
//! A block of the right operand is packed and stays in the L2 cache. The left operand and the
//! result stream past it a few rows at a time, and the next rows are fetched meanwhile. That hides
//! the memory traffic of the tall, narrow products of graph networks.

use pulp::{Simd, WithSimd};

use super::product::{ROWS, dispatch, next_height};
use super::{Ahead, Dots, Panel, Product, Rows, STRIP};
use crate::Number;
use crate::simd::{CACHE_LINE, prefetch};

/// Up to this many bytes from one column to the next, the left operand is read in place.
const NEAR_BYTES: usize = 64;

/// The next block of an operand is fetched ahead if it is this narrow. Wider ones would push the
/// present block out of the L2 cache, and are used long enough to hide their wait.
const NARROW: usize = 128;

/// The rows of a left operand by columns that are packed at a time, to be used while in the cache.
const PACKED_ROWS: usize = 16 * ROWS;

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
    /// The scratch memory for tiles of up to `[rows, columns]`, in blocks of this `depth`.
    pub(super) fn scratch_lens([rows, columns]: [usize; 2], depth: usize) -> [usize; 2] {
        [
            rows.next_multiple_of(ROWS).min(PACKED_ROWS) * depth,
            columns.next_multiple_of(STRIP) * depth,
        ]
    }

    /// Adds up the products of blocks of this `depth`, in order.
    ///
    /// # Safety
    /// `out` has the rows of `a` and the columns of `b`, and nothing else uses those.
    pub(super) unsafe fn fill(self, depth: usize, [left, right]: &mut [&mut [T]; 2]) {
        dispatch::<T>(self.b.shape[1], Kernel { tile: self, depth, left, right });
    }

    /// # Safety
    /// As for [`fill`](Self::fill), and the rows of `a` and the columns of `b` are contiguous.
    pub(super) unsafe fn fill_by_dots(self) {
        let Self { a, b, bias, out, pitch } = self;
        let (long, short, strides, of_bias) = match a.shape[0] >= b.shape[1] {
            true => (a, b.t(), [pitch, 1], [0, 1]),
            false => (b.t(), a, [1, pitch], [1, 0]),
        };
        let [a, b] = [long, short].map(|x| (x.memory.as_ptr(), Rows::Even(x.strides[0])));
        let (sizes, out) = ([long.shape[0], short.shape[0], long.shape[1]], (out, strides));
        // SAFETY: the caller's word.
        unsafe { Dots { sizes, a, b, out, start: bias.map(|bias| (bias.as_ptr(), of_bias)) }.run() }
    }
}

struct Kernel<'a, T> {
    tile: Tile<'a, T>,
    depth: usize,
    left: &'a mut [T],
    right: &'a mut [T],
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { tile: Tile { a, b, bias, out, pitch }, depth, left, right } = self;
        let ([m, k], n, width) = (a.shape, b.shape[1], Product::<T>::strip_width::<S>());
        let (strips, bands) = (n.div_ceil(width), m.div_ceil(ROWS));
        let packs_left = a.strides[1] * size_of::<T>() > NEAR_BYTES && strips > 1;

        for first in (0..k).step_by(depth) {
            let block = |first: usize| [a.t(), b].map(|x| x.rows(first..first + depth));
            let ([a_block, b_block], [next_a, next_b]) = (block(first), block(first + depth));
            let len = b_block.shape[0];
            let is_near = bands <= 2 || b.strides[0] * size_of::<T>() <= 2 * NEAR_BYTES;
            let packs_right = !(is_near && b_block.has_vectors(T::lanes::<S>()));
            if packs_right {
                b_block.pack(width, right);
            }
            let [mut ahead_a, mut ahead_b] = [next_a, next_b].map(|x| match x.shape[1] {
                ..=NARROW => Ahead::of(x).spread_over(bands * strips),
                _ => Ahead::NOTHING,
            });
            let mut row = 0;
            while row < m {
                let height = if packs_left { ROWS.min(m - row) } else { next_height(m - row) };
                if packs_left && row % PACKED_ROWS == 0 {
                    let rows = |first: usize| a_block.part(0..len, first..first + PACKED_ROWS);
                    rows(row).pack(ROWS, left);
                    if row + PACKED_ROWS < m {
                        ahead_a = Ahead::of(rows(row + PACKED_ROWS))
                            .spread_over(PACKED_ROWS / ROWS * strips);
                    }
                }
                let a_rows = match packs_left {
                    true => (left[row % PACKED_ROWS * len..].as_ptr(), Rows::Even(1), ROWS),
                    false => {
                        let start = a_block.memory[row * a.strides[0]..].as_ptr();
                        (start, Rows::Even(a.strides[0]), a.strides[1])
                    }
                };
                if a.has_contiguous_rows() {
                    let next = a_block.t().rows(row + height..row + height + ROWS);
                    ahead_a = Ahead::of(next).spread_over(strips);
                }
                for column in (0..n).step_by(width) {
                    ahead_a.step();
                    ahead_b.step();
                    let out = out.wrapping_add(row * pitch + column);
                    for row in 0..ROWS {
                        for line in (0..width).step_by(CACHE_LINE / size_of::<T>()) {
                            prefetch(out.wrapping_add(row * pitch + line));
                        }
                    }
                    let product = Product {
                        sizes: [height, width.min(n - column), len],
                        a: a_rows,
                        b: match packs_right {
                            true => (right[column * len..].as_ptr(), Rows::Even(width)),
                            false => (b_block.memory[column..].as_ptr(), Rows::Even(b.strides[0])),
                        },
                        out: (out, pitch),
                        start: bias.map(|bias| (bias[column..n].as_ptr(), 0)),
                    };
                    // SAFETY: the patch lies within the tile, and its operands within the block.
                    unsafe { product.adding(first > 0).patch(simd, 0, height, 0) };
                }
                row += height;
            }
        }
    }
}
