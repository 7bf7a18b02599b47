//! Copies that keep every bit: packing a strided array, and joining arrays.

use super::copy_cuda::{self, transposed_run};
use super::strided::{self, SQUARE};
use super::{Array, walk};
use crate::pointwise::{self, formulas};
use crate::{Device, Result, Scalar, shape};

/// A GPU reads a smaller transpose in place in less time than a copy takes to launch.
const WORTH_A_LAUNCH: usize = 1 << 19;

impl Array {
    /// The array itself if it is contiguous, else a contiguous copy.
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// Whether this holds matrices in column-major order, and does not fit the L1 cache.
    #[inline]
    pub(crate) fn is_large_transpose(&self) -> bool {
        self.numel() >= 2 * SQUARE * SQUARE
            && match walk::runs(&self.shape, &self.strides)[..] {
                ref runs if self.device() != Device::Cpu => {
                    self.numel() >= WORTH_A_LAUNCH && transposed_run(runs).is_some()
                }
                [(_, 1), (_, 2..)] => true,
                [ref outer @ .., (_, SQUARE..)] => outer.iter().map(|run| run.1).min() == Some(1),
                _ => false,
            }
    }

    /// The array, or a copy if it is a large transpose, which is slow to read in row-major order.
    pub(crate) fn readable(self) -> Result<Self> {
        if self.is_large_transpose() { self.copy() } else { Ok(self) }
    }

    /// A contiguous, writable copy.
    pub fn copy(&self) -> Result<Self> {
        let mut out = Self::empty(&self.shape, self.dtype(), self.device())?;
        out.write_at(0, self)?;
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

    /// The array amid `value`, at the coordinates `corner` of a larger `shape`.
    pub fn framed(&self, corner: &[usize], shape: &[usize], value: Scalar) -> Result<Self> {
        assert!((0..self.rank()).all(|dim| corner[dim] + self.shape[dim] <= shape[dim]));
        let mut out = Self::full(shape, value, self.dtype(), self.device())?;
        let start = corner.iter().zip(&out.strides).map(|(at, stride)| at * stride).sum();
        out.write_at(start, self)?;
        Ok(out)
    }

    /// A copy of this CPU array in reverse order along `dims`.
    pub fn flipped(&self, dims: &[usize]) -> Result<Self> {
        let mut out = Self::empty(&self.shape, self.dtype(), Device::Cpu)?;
        strided::copy(&self.clone().readable()?, dims, &mut out, 0);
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
        self.write_at(start * shape::around(&self.shape, dim)[2], source)
    }

    /// Copies `source` into the box of its shape that begins at the element `start` of this
    /// writable array.
    fn write_at(&mut self, start: usize, source: &Self) -> Result<()> {
        if source.numel() > 0 && self.device() != Device::Cpu {
            return copy_cuda::write_at(self, start, source);
        }
        strided::copy(source, &[], self, start);
        Ok(())
    }
}
