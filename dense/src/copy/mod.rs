//! Copies that keep every bit: packing a strided array, and joining arrays.

mod band;
mod cuda;
mod strided;
mod transpose;

use cuda::transposed_run;
use strided::SQUARE;
pub use transpose::transpose;

use crate::{Array, Backend, Device, Dims, Result, shape};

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
            && match self.device().backend() {
                Backend::Cpu => match self.runs()[..] {
                    [(_, 1), (_, 2..)] => true,
                    [ref outer @ .., (_, SQUARE..)] => {
                        outer.iter().map(|run| run.1).min() == Some(1)
                    }
                    _ => false,
                },
                Backend::Cuda => {
                    self.numel() >= WORTH_A_LAUNCH && transposed_run(&self.runs()).is_some()
                }
            }
    }

    /// The array, or a copy if it is a large transpose, which is slow to read in row-major order.
    pub(crate) fn readable(self) -> Result<Self> {
        if self.is_large_transpose() { self.copy() } else { Ok(self) }
    }

    /// A contiguous, writable copy.
    pub fn copy(&self) -> Result<Self> {
        let mut out = Self::empty(self.shape(), self.dtype(), self.device())?;
        out.write_at(0, self)?;
        Ok(out)
    }

    /// Makes the array writable, by a copy if need be.
    pub fn make_writable(&mut self) -> Result<()> {
        self.source().readers.make_way(self.source());
        if !self.is_writable() {
            *self = self.copy()?;
        }
        Ok(())
    }

    /// The same elements in another shape; a copy only if the strides demand one.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.try_view(shape)? {
            Some(view) => Ok(view),
            None => self.copy()?.reshape(shape),
        }
    }

    /// A copy of the first and last `len` positions of each dimension that has more than those.
    pub fn edges(&self, len: usize) -> Result<Self> {
        let (mut halves, mut strides, mut shape) = (Dims::new(), Dims::new(), Dims::new());
        for (&size, &stride) in self.shape().iter().zip(self.strides()) {
            let is_cut = size > len.saturating_mul(2);
            halves.extend(if is_cut { [2, len] } else { [1, size] });
            strides.extend([if is_cut { (size - len) * stride } else { 0 }, stride]);
            shape.push(if is_cut { 2 * len } else { size });
        }
        self.view(halves, strides, self.offset()).copy()?.reshape(&shape)
    }

    /// Joins arrays that agree in dtype, device and all sizes but the one at `dim`.
    pub fn cat(parts: &[Self], dim: usize) -> Result<Self> {
        let size = parts.iter().fold(0usize, |size, part| size.saturating_add(part.shape()[dim]));
        let shape = shape::resized(parts[0].shape(), dim, size);
        let mut out = Self::empty(&shape, parts[0].dtype(), parts[0].device())?;
        let mut start = 0;
        for part in parts {
            out.write_along(dim, start, part)?;
            start += part.shape()[dim];
        }
        Ok(out)
    }

    /// A copy of this CPU array in reverse order along `dims`.
    pub fn flipped(&self, dims: &[usize]) -> Result<Self> {
        let mut out = Self::empty(self.shape(), self.dtype(), Device::Cpu)?;
        strided::copy(&self.clone().readable()?, dims, &mut out, 0);
        Ok(out)
    }

    /// Whether the buffer is this array's alone, and has room for the rows of `more` after it.
    pub fn has_room_for(&mut self, more: &Self) -> bool {
        self.is_writable() && self.offset() + self.numel() + more.numel() <= self.source().len()
    }

    /// Adds the rows of `more` to the end. Like a `Vec`, it then keeps room for as many again, so
    /// that a run of calls costs what they add. If it fails, nothing has changed.
    pub fn append(&mut self, more: &Self) -> Result<()> {
        let (len, new_len) = (self.shape()[0], self.shape()[0] + more.shape()[0]);
        if !self.has_room_for(more) {
            let shape = shape::resized(self.shape(), 0, 2 * new_len);
            let mut roomy = Self::empty(&shape, self.dtype(), self.device())?;
            roomy.write_along(0, 0, self)?;
            *self = roomy;
        }
        self.set_rows(new_len);
        self.write_along(0, len, more).inspect_err(|_| self.set_rows(len))
    }

    pub(crate) fn write_along(&mut self, dim: usize, start: usize, source: &Self) -> Result<()> {
        self.write_at(start * shape::around(self.shape(), dim)[2], source)
    }

    /// Copies `source` into the box of its shape that begins at the element `start` of this
    /// writable array.
    pub(crate) fn write_at(&mut self, start: usize, source: &Self) -> Result<()> {
        match self.device().backend() {
            _ if source.numel() == 0 => {}
            Backend::Cpu => strided::copy(source, &[], self, start),
            Backend::Cuda => cuda::write_at(self, start, source)?,
        }
        Ok(())
    }
}
