//! A part of a strided matrix, and the order in which the product's kernel reads it.

use std::ops::Range;

use crate::array::transpose::transpose;
use crate::simd::{CACHE_LINE, prefetch};
use crate::{Array, Number, shape};

/// Its rows or its columns are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a, T> {
    pub(super) memory: &'a [T],
    pub(super) shape: [usize; 2],
    pub(super) strides: [usize; 2],
}

impl<'a, T: Number> Panel<'a, T> {
    /// One whole `matrix` of the batch `x`.
    pub(super) fn new(x: &'a Array, matrix: usize) -> Self {
        let (batch_strides, &strides) = x.strides().split_last_chunk().expect("a matrix");
        let (batch, &shape) = x.shape().split_last_chunk().expect("a matrix");
        let place = shape::unravel(matrix, batch);
        let start: usize = place.iter().zip(batch_strides).map(|(at, stride)| at * stride).sum();
        Self { memory: &x.memory()[start..], shape, strides }
    }

    /// As much of these rows and columns as there is.
    #[inline(always)]
    pub(super) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let [height, width] = self.shape;
        let shape = [(rows.end.min(height), rows.start), (columns.end.min(width), columns.start)]
            .map(|(end, start)| end.saturating_sub(start));
        let start = rows.start * self.strides[0] + columns.start * self.strides[1];
        Self { memory: self.memory.get(start..).unwrap_or_default(), shape, ..self }
    }

    pub(super) fn t(self) -> Self {
        let flip = |[a, b]: [usize; 2]| [b, a];
        Self { shape: flip(self.shape), strides: flip(self.strides), ..self }
    }

    pub(super) fn has_contiguous_rows(self) -> bool {
        self.strides[1] == 1
    }

    /// Writes strips of `width` columns, each row-major and the last filled up with zeros.
    #[inline(always)]
    pub(super) fn pack(self, width: usize, out: &mut [T]) {
        let [rows, columns] = self.shape;
        let (whole, rest) = (columns / width, columns % width);
        if rest > 0 {
            out[whole * rows * width..][..rows * width].fill(T::ZERO);
        }
        if !self.has_contiguous_rows() {
            for (first, out) in (0..columns).step_by(width).zip(out.chunks_mut(rows * width)) {
                let Self { memory, shape, strides } = self.part(0..rows, first..first + width).t();
                transpose((memory, strides[0]), shape, (out, width));
            }
            return;
        }
        // A few rows at a time, so that whole cache lines are written as well as read.
        for first in (0..rows).step_by(8) {
            let few = first..rows.min(first + 8);
            let mut copy = |strip: usize, len: usize| {
                for row in few.clone() {
                    let source = &self.memory[row * self.strides[0] + strip * width..][..len];
                    out[(strip * rows + row) * width..][..len].copy_from_slice(source);
                }
            };
            (0..whole).for_each(|strip| copy(strip, width));
            if rest > 0 {
                copy(whole, rest);
            }
        }
    }

    /// Its cache lines, to be fetched in this many `steps`.
    #[inline(always)]
    pub(super) fn ahead(self, steps: usize) -> Ahead {
        let Self { memory, shape: [runs, len], strides: [stride, _] } =
            if self.has_contiguous_rows() { self } else { self.t() };
        let (bytes, start) = (len * size_of::<T>(), memory.as_ptr().cast());
        let (stride, per_step) =
            (stride * size_of::<T>(), (runs * bytes.div_ceil(CACHE_LINE)).div_ceil(steps));
        Ahead { start, offset: 0, bytes, stride, runs, per_step }
    }
}

/// Fetches a panel bit by bit, so that memory works while the kernel computes.
pub(super) struct Ahead {
    start: *const u8,
    offset: usize,
    /// The length of a run, and the distance to the next one.
    bytes: usize,
    stride: usize,
    runs: usize,
    per_step: usize,
}

impl Ahead {
    #[inline(always)]
    pub(super) fn step(&mut self) {
        for _ in 0..self.per_step {
            if self.runs == 0 {
                return;
            }
            prefetch(self.start.wrapping_add(self.offset));
            self.offset += CACHE_LINE;
            if self.offset >= self.bytes {
                (self.start, self.offset) = (self.start.wrapping_add(self.stride), 0);
                self.runs -= 1;
            }
        }
    }
}
