//! Converts blocks between any dtype and the types that kernels compute in.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::{Formula, Kernel};
use crate::array::walk;
use crate::dtype::with_bits;
use crate::simd::{halves, vectorized};
use crate::{DType, Number};

pub(crate) trait Convert: Number {
    /// The kernel of a formula that is defined on this type.
    fn kernel(formula: &Formula) -> Kernel<Self>;

    /// Fills `out` from as many elements of `dtype`.
    fn widen(elements: &[u8], dtype: DType, out: &mut [Self]);

    /// Fills `out` from the strided elements of `memory`, from row-major position `start` on.
    fn load(memory: &[u8], dtype: DType, runs: &[(usize, usize)], start: usize, out: &mut [Self]) {
        const PIECE: usize = 256;
        let size = dtype.size_in_bytes();
        if dtype == Self::DTYPE {
            return with_bits!(dtype, Bits => walk::read::<Bits>(cast_slice(memory), runs, start, cast_slice_mut(out)));
        }
        if let [(_, 1)] = runs {
            return Self::widen(&memory[start * size..][..out.len() * size], dtype, out);
        }
        let mut packed = [0u64; PIECE];
        for (start, out) in (start..).step_by(PIECE).zip(out.chunks_mut(PIECE)) {
            let packed = &mut cast_slice_mut::<_, u8>(&mut packed)[..out.len() * size];
            with_bits!(dtype, Bits => walk::read::<Bits>(cast_slice(memory), runs, start, cast_slice_mut(packed)));
            Self::widen(packed, dtype, out);
        }
    }

    /// Writes `values` to `out` as `dtype`. Integers wrap, as in PyTorch.
    fn store(values: &[Self], out: &mut [u8], dtype: DType);
}

#[inline(always)]
fn read<S: Pod, T>(elements: &[u8], out: &mut [T], convert: impl Fn(S) -> T) {
    out.iter_mut().zip(cast_slice(elements)).for_each(|(out, &element)| *out = convert(element));
}

#[inline(always)]
fn write<T: Copy, S: Pod>(values: &[T], out: &mut [u8], convert: impl Fn(T) -> S) {
    cast_slice_mut(out).iter_mut().zip(values).for_each(|(out, &value)| *out = convert(value));
}

/// Unlike `bf16::to_f32`, it has no branch and so is vectorised.
#[inline(always)]
fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Rounds to the nearest even, without a branch.
#[inline(always)]
fn shorten(value: f32) -> bf16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
    bf16::from_bits(if value.is_nan() { bf16::NAN.to_bits() } else { (rounded >> 16) as u16 })
}

macro_rules! convert {
    ($($type:ty: $kernel:expr),*) => {$(
        impl Convert for $type {
            #[inline]
            fn kernel(formula: &Formula) -> Kernel<Self> {
                let kernel: fn(&Formula) -> Kernel<Self> = $kernel;
                kernel(formula)
            }

            fn widen(elements: &[u8], dtype: DType, out: &mut [Self]) {
                if let (DType::F16, DType::F32) = (dtype, <Self as crate::Element>::DTYPE) {
                    return halves::widen(cast_slice(elements), cast_slice_mut(out));
                }
                vectorized(
                    #[inline(always)]
                    move || match dtype {
                        DType::Bool | DType::U8 => read(elements, out, |x: u8| x as Self),
                        DType::I32 => read(elements, out, |x: i32| x as Self),
                        DType::I64 => read(elements, out, |x: i64| x as Self),
                        DType::F16 => read(elements, out, |x: f16| x.to_f32() as Self),
                        DType::BF16 => read(elements, out, |x: bf16| widen(x) as Self),
                        DType::F32 => read(elements, out, |x: f32| x as Self),
                        DType::F64 => read(elements, out, |x: f64| x as Self),
                    },
                )
            }

            fn store(values: &[Self], out: &mut [u8], dtype: DType) {
                if let (DType::F16, DType::F32) = (dtype, <Self as crate::Element>::DTYPE) {
                    return halves::shorten(cast_slice(values), cast_slice_mut(out));
                }
                vectorized(
                    #[inline(always)]
                    || match dtype {
                        DType::Bool => write(values, out, |x| u8::from(x != Self::ZERO)),
                        DType::U8 => write(values, out, |x| x as i64 as u8),
                        DType::I32 => write(values, out, |x| x as i64 as i32),
                        DType::I64 => write(values, out, |x| x as i64),
                        DType::F16 => write(values, out, |x| f16::from_f32(x as f32)),
                        DType::BF16 => write(values, out, |x| shorten(x as f32)),
                        DType::F32 => write(values, out, |x| x as f32),
                        DType::F64 => write(values, out, |x| x as f64),
                    },
                )
            }
        }
    )*};
}

convert!(f32: |all| all.f32, f64: |all| all.f64, i64: |all| all.i64.expect("it takes integers"));
