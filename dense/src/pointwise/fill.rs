//! New arrays that hold a number, or a progression.

use super::{cuda, fill, formulas};
use crate::{Array, Backend, DType, Device, Result, Scalar, shape};

impl Array {
    /// A contiguous array of zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: Device) -> Result<Self> {
        let (array, zeroed) = Self::allocate(shape, dtype, device)?;
        if !zeroed {
            return fill(array, &formulas::IDENTITY, &[Scalar::Int(0).into()], dtype);
        }
        Ok(array)
    }

    /// A contiguous array with `value` everywhere.
    pub fn full(shape: &[usize], value: Scalar, dtype: DType, device: Device) -> Result<Self> {
        let operands = [value.stored_as(dtype)?.into()];
        fill(Self::empty(shape, dtype, device)?, &formulas::IDENTITY, &operands, dtype)
    }

    /// An array that shows `value` everywhere and stores it once.
    pub fn constant(shape: &[usize], value: Scalar, dtype: DType, device: Device) -> Result<Self> {
        Self::full(&[], value, dtype, device)?.expand(shape)
    }

    /// The vector of `start + position * step`, computed in `f64` if either is a float.
    pub fn progression(
        len: usize,
        [start, step]: [Scalar; 2],
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        let is_real = start.dtype().is_float() || step.dtype().is_float();
        let (reals, ints) = ([start, step].map(Scalar::to_f64), [start, step].map(Scalar::to_i64));
        match device.backend() {
            Backend::Cpu if is_real => {
                Self::from_fn(&[len], |at| reals[0] + at as f64 * reals[1])?.to_dtype(dtype)
            }
            Backend::Cpu => {
                let int = |at: usize| ints[0].wrapping_add((at as i64).wrapping_mul(ints[1]));
                Self::from_fn(&[len], int)?.to_dtype(dtype)
            }
            Backend::Cuda => {
                let numbers =
                    if is_real { reals.map(Scalar::from) } else { ints.map(Scalar::from) };
                cuda::progression(Self::empty(&[len], dtype, device)?, numbers)
            }
        }
    }

    /// The array amid zeros: at `start` of a dimension `dim` that has grown to `size`.
    pub(crate) fn padded(&self, dim: usize, start: usize, size: usize) -> Result<Self> {
        let shape = shape::resized(self.shape(), dim, size);
        let mut out = Self::zeros(&shape, self.dtype(), self.device())?;
        out.write_along(dim, start, self)?;
        Ok(out)
    }

    /// The array amid `value`, at the coordinates `corner` of a larger `shape`.
    pub fn framed(&self, corner: &[usize], shape: &[usize], value: Scalar) -> Result<Self> {
        assert!((0..self.rank()).all(|dim| corner[dim] + self.shape()[dim] <= shape[dim]));
        let mut out = Self::full(shape, value, self.dtype(), self.device())?;
        let start = corner.iter().zip(out.strides()).map(|(at, stride)| at * stride).sum();
        out.write_at(start, self)?;
        Ok(out)
    }
}
