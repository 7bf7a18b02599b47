//! Copies that keep every bit: packing a strided array, and joining arrays.

use bytemuck::Pod;

use super::transpose::transpose;
use super::{Array, walk};
use crate::cuda::Launch;
use crate::dtype::with_bits;
use crate::pointwise::{self, formulas};
use crate::simd::{CACHE_LINE, prefetch};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Device, Result, shape};

/// The side of the squares in which a matrix is transposed. Both must stay in the L2 cache.
const SQUARE: usize = 64;

/// Short rows to fetch ahead of their copy, since the hardware does not see across the gaps.
const AHEAD: usize = 12;

impl Array {
    /// The array itself if it is contiguous, else a contiguous copy.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// Whether this is a CPU matrix in column-major order that does not fit the L1 cache.
    #[inline]
    pub(crate) fn is_large_transpose(&self) -> bool {
        self.numel() >= 2 * SQUARE * SQUARE
            && self.device() == Device::Cpu
            && matches!(walk::runs(&self.shape, &self.strides)[..], [(_, 1), (_, 2..)])
    }

    /// The array, or a copy if it is a large transpose, which is slow to read in row-major order.
    pub(crate) fn readable(self) -> Result<Self> {
        if self.is_large_transpose() { self.copy() } else { Ok(self) }
    }

    /// A contiguous, writable copy.
    pub fn copy(&self) -> Result<Self> {
        let mut out = Self::empty(&self.shape, self.dtype(), self.device())?;
        out.write_rows(self, self.numel(), 0)?;
        Ok(out)
    }

    /// Joins arrays that agree in dtype, device and all sizes but the one at `dim`.
    pub fn cat(parts: &[Self], dim: usize) -> Result<Self> {
        let size = parts.iter().fold(0usize, |size, part| size.saturating_add(part.shape[dim]));
        let shape = shape::resized(&parts[0].shape, dim, size);
        let mut out = Self::empty(&shape, parts[0].dtype(), parts[0].device())?;
        let mut start = 0;
        for part in parts {
            out.write_along(dim, start, part)?;
            start += part.shape[dim];
        }
        Ok(out)
    }

    /// The array amid zeros: at `start` of a dimension `dim` that has grown to `size`.
    pub fn padded(&self, dim: usize, start: usize, size: usize) -> Result<Self> {
        let shape = shape::resized(&self.shape, dim, size);
        let mut out = Self::zeros(&shape, self.dtype(), self.device())?;
        out.write_along(dim, start, self)?;
        Ok(out)
    }

    /// Adds `part` to the positions from `start` on along `dim` of this writable array.
    pub fn add_along(&mut self, dim: usize, start: usize, part: &Self) -> Result<()> {
        let old = self.narrow(dim, start, part.shape[dim]);
        let sums = pointwise::map(&formulas::ADD, &[(&old).into(), part.into()], self.dtype())?;
        drop(old);
        self.write_along(dim, start, &sums)
    }

    /// Whether the buffer is this array's alone, and has room for the rows of `more` after it.
    pub fn has_room_for(&mut self, more: &Self) -> bool {
        self.is_writable() && self.offset + self.numel() + more.numel() <= self.buffer.len()
    }

    /// Adds the rows of `more` to the end. Like a `Vec`, it then keeps room for as many again, so
    /// that a run of calls costs what they add. If it fails, nothing has changed.
    pub fn append(&mut self, more: &Self) -> Result<()> {
        let (len, new_len) = (self.shape[0], self.shape[0] + more.shape[0]);
        if !self.has_room_for(more) {
            let shape = shape::resized(&self.shape, 0, 2 * new_len);
            let mut roomy = Self::empty(&shape, self.dtype(), self.device())?;
            roomy.write_along(0, 0, self)?;
            *self = roomy;
        }
        (self.shape[0], self.strides) = (new_len, shape::row_major_strides(&self.shape));
        self.write_along(0, len, more).inspect_err(|_| self.shape[0] = len)
    }

    fn write_along(&mut self, dim: usize, start: usize, source: &Self) -> Result<()> {
        let [_, len, inner] = shape::around(&source.shape, dim);
        self.write_rows(source, len * inner, start * inner)
    }

    /// Sees both arrays as equally many rows, those of `source` being `width` long, and copies each
    /// into its row of this writable array from column `start` on.
    fn write_rows(&mut self, source: &Self, width: usize, start: usize) -> Result<()> {
        let len = source.numel();
        if len == 0 {
            return Ok(());
        }
        let pitch = self.numel() / (len / width);
        if self.device() != Device::Cpu {
            let places = walk::runs(&[len / width, width], &[pitch, 1]);
            let launch = Launch::new(include_str!("copy.cu"), "write_rows").output(self).int(start);
            let launch = launch.runs(&places).broadcast(source, source.shape()).int(len);
            // SAFETY: each source element has its own place within its row.
            return unsafe { launch.run(len) };
        }
        with_bits!(self.dtype(), T => {
            write_rows::<T>(&mut self.as_mut_slice()[start..], pitch, source, width);
        });
        Ok(())
    }
}

fn write_rows<T: Pod + Send + Sync>(out: &mut [T], pitch: usize, source: &Array, width: usize) {
    let (memory, runs) = (source.memory::<T>(), walk::runs(&source.shape, &source.strides));
    match runs[..] {
        [(rows, 1), (columns, stride)] if width == pitch && stride > 1 => {
            return write_transposed(&mut out[..rows * columns], memory, columns, stride);
        }
        [(rows, stride), (columns, 1)] if width == pitch => {
            return close_gaps(&mut out[..rows * columns], memory, columns, stride);
        }
        _ => {}
    }
    let out = Disjoint::new(out);
    let places = walk::runs(&[source.numel() / width, width], &[pitch, 1]);
    threads::for_each_range(source.numel(), GRAIN, |range| {
        walk::for_each_run(&places, range.clone(), |place, offset, stride| {
            // Rows of one element form a single strided run.
            let (pieces, len) = if stride == 1 { (1, place.len()) } else { (place.len(), 1) };
            for piece in 0..pieces {
                let offset = offset + piece * stride;
                // SAFETY: each source element has its own place, and belongs to one task.
                let out = unsafe { out.part(offset..offset + len) };
                walk::read(memory, &runs, range.start + place.start + piece, out, |x| x);
            }
        });
    });
}

/// `out[row, column] = memory[row * stride + column]`
fn close_gaps<T: Pod + Send + Sync>(out: &mut [T], memory: &[T], columns: usize, stride: usize) {
    threads::for_each_chunk(out, (GRAIN / 2 / columns).max(1) * columns, |start, out| {
        let line = CACHE_LINE / size_of::<T>();
        for (row, out) in (start / columns..).zip(out.chunks_exact_mut(columns)) {
            for first in (0..columns.min(4 * line)).step_by(line) {
                prefetch(memory.as_ptr().wrapping_add((row + AHEAD) * stride + first));
            }
            let source = &memory[row * stride..][..columns];
            // A panel of a product. A known length saves the call of `memcpy`.
            match (columns / line, columns % line) {
                (2, 0) => out[..2 * line].copy_from_slice(&source[..2 * line]),
                (4, 0) => out[..4 * line].copy_from_slice(&source[..4 * line]),
                _ => out.copy_from_slice(source),
            }
        }
    });
}

/// `out[row, column] = memory[row + column * stride]`
fn write_transposed<T: Pod + Send + Sync>(
    out: &mut [T],
    memory: &[T],
    columns: usize,
    stride: usize,
) {
    let rows_per_task = (GRAIN / 2 / columns).max(1).next_multiple_of(SQUARE);
    threads::for_each_chunk(out, rows_per_task * columns, |start, out| {
        for (first, out) in
            (start / columns..).step_by(SQUARE).zip(out.chunks_mut(SQUARE * columns))
        {
            transpose((&memory[first..], stride), [columns, out.len() / columns], (out, columns));
        }
    });
}
