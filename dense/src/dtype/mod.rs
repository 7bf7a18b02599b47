//! Element types, and how they combine.

mod element;
mod fold;
mod number;
mod scalar;

use std::fmt;

pub use element::Element;
pub use fold::Fold;
use half::{bf16, f16};
pub use number::{Number, Real};
pub use scalar::Scalar;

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
        match self.compute() {
            Compute::F32 | Compute::F64 => true,
            Compute::I64 => false,
        }
    }

    /// The dtype of an op between tensors of these two, by PyTorch's rules.
    pub fn promote(self, other: Self) -> Self {
        match (self, other) {
            (Self::F16, Self::BF16) | (Self::BF16, Self::F16) => Self::F32,
            _ if self as u8 >= other as u8 => self,
            _ => other,
        }
    }

    /// What kernels compute in.
    #[doc(hidden)]
    pub const fn compute(self) -> Compute {
        match self {
            Self::F16 | Self::BF16 | Self::F32 => Compute::F32,
            Self::F64 => Compute::F64,
            Self::Bool | Self::U8 | Self::I32 | Self::I64 => Compute::I64,
        }
    }

    /// That, as a dtype.
    #[doc(hidden)]
    pub const fn widened(self) -> Self {
        match self.compute() {
            Compute::F32 => Self::F32,
            Compute::F64 => Self::F64,
            Compute::I64 => Self::I64,
        }
    }
}

/// A type that kernels compute in. Unlike a [`DType`], other crates can match it with no `_` arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compute {
    /// For floats of up to 32 bits.
    F32,
    /// For `f64`.
    F64,
    /// For integers and `bool`.
    I64,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Evaluates `$body` with `$T` as an unsigned integer of the dtype's size, to move bits around.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::Bool | $crate::DType::U8 => $crate::with_type!($T = u8, $body),
            $crate::DType::F16 | $crate::DType::BF16 => $crate::with_type!($T = u16, $body),
            $crate::DType::I32 | $crate::DType::F32 => $crate::with_type!($T = u32, $body),
            $crate::DType::I64 | $crate::DType::F64 => $crate::with_type!($T = u64, $body),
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
