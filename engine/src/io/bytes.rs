//! Dense tensors as the little-endian bytes that binary formats hold.

use bytemuck::{Pod, pod_read_unaligned};
use rushlight_dense::{Array, ensure, shape};

use crate::{DType, Device, Element, Result, Tensor};

const _: () = assert!(cfg!(target_endian = "little"), "files are copied to memory as they are");

/// The type of the numbers in a file: one of ours, or an integer that widens to one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    Native(DType),
    I8,
    I16,
    U16,
    U32,
    U64,
}

impl Stored {
    pub fn size(self) -> usize {
        match self {
            Self::Native(dtype) => dtype.size_in_bytes(),
            Self::I8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }
}

/// The CPU tensor whose elements, in row-major order, are `bytes`.
pub(super) fn to_tensor(bytes: &[u8], stored: Stored, shape: &[usize]) -> Result<Tensor> {
    let claimed = shape::count(shape)? as u128 * stored.size() as u128;
    ensure!(
        claimed == bytes.len() as u128,
        Format,
        "the header claims shape {shape:?}, which takes {claimed} bytes, but {} follow",
        bytes.len()
    );
    let array = match stored {
        Stored::Native(DType::Bool) => Array::from_fn(shape, |at| bytes[at] != 0),
        Stored::Native(dtype) => copied(bytes, dtype, shape),
        Stored::I8 => widened::<i8, i32>(bytes, shape),
        Stored::I16 => widened::<i16, i32>(bytes, shape),
        Stored::U16 => widened::<u16, i32>(bytes, shape),
        Stored::U32 => widened::<u32, i64>(bytes, shape),
        Stored::U64 => {
            let fits = bytes.chunks_exact(8).all(|number| number[7] < 0x80);
            ensure!(fits, Format, "a u64 is too large for i64, the widest integer dtype");
            copied(bytes, DType::I64, shape)
        }
    };
    array.map(Tensor::constant)
}

fn copied(bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut array = Array::empty(shape, dtype, Device::Cpu)?;
    array.as_mut_bytes().copy_from_slice(bytes);
    Ok(array)
}

fn widened<Narrow: Pod, Wide: Element + From<Narrow>>(
    bytes: &[u8],
    shape: &[usize],
) -> Result<Array> {
    let size = size_of::<Narrow>();
    Array::from_fn(shape, |at| Wide::from(pod_read_unaligned(&bytes[at * size..][..size])))
}
