//! Keeps a band of each matrix.

use crate::dtype::with_bits;
use crate::threads::{self, GRAIN};
use crate::{Array, Device, Result};

impl Array {
    /// The CPU matrices in the last two dimensions, with zeros outside the diagonals `low..=high`
    /// above the main one.
    pub fn band(&self, low: i64, high: i64) -> Result<Self> {
        let mut out = Self::empty(self.shape(), self.dtype(), Device::Cpu)?;
        if out.numel() == 0 {
            return Ok(out);
        }
        let (x, height, width) =
            (self.contiguous()?, self.shape()[self.rank() - 2], self.shape()[self.rank() - 1]);
        let column = |row: usize, offset: i64| {
            offset.saturating_add(row as i64).clamp(0, width as i64) as usize
        };
        with_bits!(x.dtype(), T => {
            threads::for_each_chunk(out.as_mut_slice::<T>(), (GRAIN / width).max(1) * width, |start, out| {
                let (rows, mut row) = (x.as_slice::<T>()[start..].chunks_exact(width), start / width % height);
                out.fill(0);
                for (out, x) in out.chunks_exact_mut(width).zip(rows) {
                    let kept = column(row, low)..column(row + 1, high).max(column(row, low));
                    out[kept.clone()].copy_from_slice(&x[kept]);
                    row = if row + 1 < height { row + 1 } else { 0 };
                }
            });
        });
        Ok(out)
    }
}
