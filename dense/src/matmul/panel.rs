//! A part of a strided matrix, and the order in which the product's kernel reads it.

use std::ops::Range;

use bytemuck::Pod;

use crate::Array;
use crate::array::walk::{self, Runs};
use crate::copy::transpose;

/// The matrices in the last two dimensions of an array.
pub(crate) struct Batch<'a, T> {
    first: Panel<'a, T>,
    runs: Runs,
}

impl<'a, T: Pod> Batch<'a, T> {
    pub(crate) fn new(x: &'a Array) -> Self {
        let (batch_strides, &strides) = x.strides().split_last_chunk::<2>().expect("a matrix");
        let (batch, &shape) = x.shape().split_last_chunk().expect("a matrix");
        // A lone row or column counts as contiguous.
        let strides = [0, 1].map(|dim| if shape[dim] == 1 { 1 } else { strides[dim] });
        let first = Panel { memory: x.memory(), shape, strides };
        Self { first, runs: walk::runs(batch, batch_strides) }
    }

    #[inline(always)]
    pub(crate) fn at(&self, matrix: usize) -> Panel<'a, T> {
        let start = match self.runs[..] {
            [(_, stride)] => matrix * stride,
            _ => walk::offset(&self.runs, matrix),
        };
        Panel { memory: &self.first.memory[start..], ..self.first }
    }

    /// The transposes.
    pub(super) fn t(self) -> Self {
        Self { first: self.first.t(), ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Panel<'a, T> {
    pub(crate) memory: &'a [T],
    pub(crate) shape: [usize; 2],
    pub(crate) strides: [usize; 2],
}

impl<T: Pod> Panel<'_, T> {
    /// As much of these rows and columns as there is.
    #[inline(always)]
    pub(crate) fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let [height, width] = self.shape;
        let shape = [(rows.end.min(height), rows.start), (columns.end.min(width), columns.start)]
            .map(|(end, start)| end.saturating_sub(start));
        let start = rows.start * self.strides[0] + columns.start * self.strides[1];
        Self { memory: self.memory.get(start..).unwrap_or_default(), shape, ..self }
    }

    /// As many of these rows as there are.
    #[inline(always)]
    pub(crate) fn rows(self, rows: Range<usize>) -> Self {
        self.part(rows, 0..self.shape[1])
    }

    #[inline(always)]
    pub(crate) fn t(self) -> Self {
        let flip = |[a, b]: [usize; 2]| [b, a];
        Self { shape: flip(self.shape), strides: flip(self.strides), ..self }
    }

    #[inline(always)]
    pub(crate) fn has_contiguous_rows(self) -> bool {
        self.strides[1] == 1
    }

    /// Whether each row can be read in place as whole vectors of these `lanes`.
    #[inline(always)]
    pub(crate) fn has_vectors(self, lanes: usize) -> bool {
        let end = (self.shape[0] - 1) * self.strides[0] + self.shape[1].next_multiple_of(lanes);
        self.has_contiguous_rows() && end <= self.memory.len()
    }

    /// Writes the rows `pitch` apart, and leaves what lies between them.
    #[inline(always)]
    pub(super) fn copy_to(self, pitch: usize, out: &mut [T]) {
        let Self { memory, shape: [rows, columns], strides } = self;
        if !self.has_contiguous_rows() {
            return transpose((memory, strides[1]), [columns, rows], (out, pitch));
        }
        for row in 0..rows {
            out[row * pitch..][..columns].copy_from_slice(&memory[row * strides[0]..][..columns]);
        }
    }

    /// Writes strips of `width` columns, each row-major and the last filled up with zeros. Its rows
    /// or its columns must be contiguous.
    #[inline(always)]
    pub(crate) fn pack(self, width: usize, out: &mut [T]) {
        let ([rows, columns], pitch) = (self.shape, self.strides[0]);
        let (whole, rest) = (columns / width, columns % width);
        if rest > 0 {
            out[whole * rows * width..][..rows * width].fill(T::zeroed());
        }
        if !self.has_contiguous_rows() {
            for (first, out) in (0..columns).step_by(width).zip(out.chunks_mut(rows * width)) {
                let Self { memory, shape, strides } = self.part(0..rows, first..first + width).t();
                transpose((memory, strides[0]), shape, (out, width));
            }
            return;
        }
        let source = self.memory[..(rows - 1) * pitch + columns].as_ptr();
        let out = out[..rows * columns.next_multiple_of(width)].as_mut_ptr();
        // A few rows at a time, so that whole cache lines are written as well as read.
        for first in (0..rows).step_by(8) {
            for strip in 0..columns.div_ceil(width) {
                for row in first..rows.min(first + 8) {
                    // SAFETY: each row and strip is within the slices that were cut above.
                    unsafe {
                        let from = source.add(row * pitch + strip * width);
                        let to = out.add((strip * rows + row) * width);
                        match strip < whole {
                            true => to.copy_from_nonoverlapping(from, width),
                            false => to.copy_from_nonoverlapping(from, rest),
                        }
                    }
                }
            }
        }
    }
}
