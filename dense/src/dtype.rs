//! Element types, and how they combine.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

use crate::Scalar;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, one byte each.
    Bool,
    /// `u8`
    U8,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// IEEE half precision.
    F16,
    /// Brain floating point: the range of `f32` with 8 bits of precision.
    BF16,
    /// `f32`
    F32,
    /// `f64`
    F64,
}

impl DType {
    /// The distance from 1 to the next larger float, or 0 if the numbers are exact.
    #[doc(hidden)]
    pub fn epsilon(self) -> f64 {
        match self {
            Self::F16 => f16::EPSILON.into(),
            Self::BF16 => bf16::EPSILON.into(),
            Self::F32 => f32::EPSILON.into(),
            Self::F64 => f64::EPSILON,
            Self::Bool | Self::U8 | Self::I32 | Self::I64 => 0.,
        }
    }

    /// The bytes that one element takes.
    pub const fn size_in_bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type. Only those have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The dtype of an op between tensors of these two, by PyTorch's rules.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            _ if self as u8 >= other as u8 => self,
            _ => other,
        }
    }

    /// The dtype that kernels compute in: `F32`, `F64` or `I64`.
    #[doc(hidden)]
    pub const fn widened(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            Self::F16 | Self::BF16 | Self::F32 => Self::F32,
            _ => Self::I64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that tensors can hold: one for each [`DType`].
pub trait Element: Copy + Into<Scalar> + Send + Sync + sealed::Sealed + 'static {
    /// The dtype of a tensor of these.
    const DTYPE: DType;

    /// The form in memory, for which every bit pattern is valid.
    #[doc(hidden)]
    type Stored: Pod + Send + Sync;

    #[doc(hidden)]
    fn to_stored(self) -> Self::Stored;

    #[doc(hidden)]
    fn from_stored(stored: Self::Stored) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident as $stored:ty, $read:expr;)*) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Stored = $stored;

            #[inline(always)]
            fn to_stored(self) -> $stored {
                self.into()
            }

            #[inline(always)]
            fn from_stored(stored: $stored) -> Self {
                $read(stored)
            }
        }
    )*};
}

elements! {
    bool => Bool as u8, |byte| byte != 0;
    u8 => U8 as u8, Self::from;
    i32 => I32 as i32, Self::from;
    i64 => I64 as i64, Self::from;
    f16 => F16 as f16, Self::from;
    bf16 => BF16 as bf16, Self::from;
    f32 => F32 as f32, Self::from;
    f64 => F64 as f64, Self::from;
}

/// Evaluates `$body` with `$T` as an unsigned integer of the dtype's size, to move bits around.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.size_in_bytes() {
            1 => $crate::with_type!($T = u8, $body),
            2 => $crate::with_type!($T = u16, $body),
            4 => $crate::with_type!($T = u32, $body),
            _ => $crate::with_type!($T = u64, $body),
        }
    };
}
pub(crate) use with_bits;

/// Evaluates `$body` with `$T` as an alias of `$type`.
#[macro_export]
macro_rules! with_type {
    ($T:ident = $type:ty, $body:expr) => {{
        type $T = $type;
        $body
    }};
}
