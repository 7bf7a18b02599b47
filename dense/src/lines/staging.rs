//! Brings a block's part of an array into the dtype and the layout that a kernel reads, and back.

use bytemuck::{cast_slice, cast_slice_mut};

use super::block::Block;
use super::pass::Plane;
use crate::copy::transpose;
use crate::dtype::with_bits;
use crate::memory::try_filled;
use crate::pointwise::Convert;
use crate::threads::Disjoint;
use crate::{Array, DType, Real, Result};

fn is_plain<T: Real>(x: &Array) -> bool {
    x.dtype() == T::DTYPE && x.is_contiguous()
}

/// Scratch memory for one array's part of a block.
pub(super) struct Scratch<T> {
    converted: Vec<T>,
    transposed: Vec<T>,
}

fn grown<T: Real>(scratch: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if scratch.len() < len {
        *scratch = try_filled(T::ZERO, len)?;
    }
    Ok(&mut scratch[..len])
}

/// The elements of a result.
pub(super) struct Output<'a> {
    pub(super) bytes: Disjoint<'a, u8>,
    pub(super) dtype: DType,
}

impl<T> Scratch<T> {
    pub(super) fn new() -> Self {
        Self { converted: Vec::new(), transposed: Vec::new() }
    }
}

impl<'a, T: Real + Convert> Block<'a, T> {
    /// The block's part of `x`: where it lies, or else converted or transposed into `room`.
    pub(super) fn load(&self, x: &'a Array, room: &mut Scratch<T>) -> Result<Plane<'a, T>> {
        let ([height, width], pitch, first) = self.stored();
        let (source, pitch) = if is_plain::<T>(x) {
            (&x.as_slice()[first..], pitch)
        } else {
            let memory = with_bits!(x.dtype(), Bits => cast_slice(x.memory::<Bits>()));
            let (runs, len) = (x.runs(), if pitch == width { height * width } else { width });
            for (row, out) in
                grown(&mut room.converted, height * width)?.chunks_mut(len).enumerate()
            {
                T::load(memory, x.dtype(), &runs, first + row * pitch, out);
            }
            (&room.converted[..], width)
        };
        if !self.is_transposed() {
            return Ok(Plane::new(source.as_ptr(), pitch));
        }
        let out = grown(&mut room.transposed, height * width)?;
        transpose((source, pitch), [height, width], (out, height));
        Ok(Plane::new(out.as_ptr(), self.shape()[1]))
    }

    /// Where the kernel writes the block's part of `out`.
    pub(super) fn target(&self, out: &Output<'a>, room: &mut Scratch<T>) -> Result<Plane<'a, T>> {
        let ([height, width], pitch, first) = self.stored();
        let scratch = match (self.is_transposed(), out.dtype == T::DTYPE) {
            (false, true) => {
                return Ok(Plane::new(
                    out.bytes.as_mut_ptr().cast::<T>().wrapping_add(first),
                    pitch,
                ));
            }
            (false, false) => &mut room.converted,
            (true, _) => &mut room.transposed,
        };
        Ok(Plane::new(grown(scratch, height * width)?.as_mut_ptr(), self.shape()[1]))
    }

    /// Moves what the kernel wrote from `room` to `out`, unless it is there.
    pub(super) fn store(&self, out: &Output<'a>, room: &mut Scratch<T>) -> Result<()> {
        let (([height, width], pitch, first), size) = (self.stored(), out.dtype.size_in_bytes());
        // SAFETY: each element belongs to one block.
        let part =
            |start: usize, len| unsafe { out.bytes.part(start * size..(start + len) * size) };
        if self.is_transposed() {
            let target = match out.dtype == T::DTYPE {
                true => cast_slice_mut(part(first, height * width)),
                false => grown(&mut room.converted, height * width)?,
            };
            transpose((&room.transposed, height), [width, height], (target, width));
        }
        if out.dtype != T::DTYPE {
            let len = if pitch == width { height * width } else { width };
            for (row, values) in room.converted[..height * width].chunks(len).enumerate() {
                T::store(values, part(first + row * pitch, len), out.dtype);
            }
        }
        Ok(())
    }
}
