//! Copies that keep every bit: packing a strided array, and joining arrays.

use bytemuck::Pod;

use super::{Array, walk};
use crate::cuda::Launch;
use crate::dtype::with_bits;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Device, Result, shape};

/// The side of the squares in which a matrix is transposed. Both must stay in the L1 cache, also
/// when a stride of a power of two maps their rows to the same sets.
const TILE: usize = 16;

impl Array {
    /// The array itself if it is contiguous, else a contiguous copy.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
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
    if let [(rows, 1), (columns, stride)] = runs[..]
        && width == pitch
        && stride > 1
    {
        return transpose(&mut out[..rows * columns], memory, columns, stride);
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

/// `out[row, column] = memory[row + column * stride]`
fn transpose<T: Pod + Send + Sync>(out: &mut [T], memory: &[T], columns: usize, stride: usize) {
    let rows_per_task = (GRAIN / columns).max(1).next_multiple_of(TILE);
    threads::for_each_chunk(out, rows_per_task * columns, |start, out| {
        for (tile_row, out) in out.chunks_mut(TILE * columns).enumerate() {
            let (first_row, rows) = (start / columns + tile_row * TILE, out.len() / columns);
            for first in (0..columns).step_by(TILE) {
                let len = TILE.min(columns - first);
                let mut tile = [[T::zeroed(); TILE]; TILE];
                for (column, line) in tile[..len].iter_mut().enumerate() {
                    let source = &memory[first_row + (first + column) * stride..];
                    match source.first_chunk() {
                        Some(whole) => *line = *whole,
                        None => line[..rows].copy_from_slice(&source[..rows]),
                    }
                }
                for (row, out) in out.chunks_exact_mut(columns).enumerate().take(TILE) {
                    let out = out[first..first + len].iter_mut();
                    out.zip(&tile).for_each(|(out, line)| *out = line[row]);
                }
            }
        }
    });
}
