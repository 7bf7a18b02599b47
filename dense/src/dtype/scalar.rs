//! A number of any dtype.

use std::fmt;

use half::{bf16, f16};

use crate::{DType, Result, ensure};

/// A plain number as an operand. Any Rust number or `bool` converts into one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
}

impl Scalar {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an `i64`, rounded toward zero.
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value,
            Self::Float(value) => value as i64,
        }
    }

    /// The dtype of a tensor made from this number alone, as in PyTorch.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
        }
    }

    /// The number as an element of `dtype` would hold it. Fails where an integer would wrap.
    #[doc(hidden)]
    pub fn stored_as(self, dtype: DType) -> Result<Self> {
        let value = self.to_f64();
        let range = match dtype {
            DType::Bool => return Ok(Self::Bool(value != 0.)),
            DType::F16 => return Ok(f16::from_f64(value).into()),
            DType::BF16 => return Ok(bf16::from_f64(value).into()),
            DType::F32 => return Ok((value as f32).into()),
            DType::F64 => return Ok(value.into()),
            DType::U8 => 0.0..=u8::MAX.into(),
            DType::I32 => i32::MIN.into()..=i32::MAX.into(),
            DType::I64 => i64::MIN as f64..=i64::MAX as f64,
        };
        ensure!(range.contains(&value.trunc()), DType, "{self} does not fit in {dtype}");
        Ok(Self::Int(self.to_i64()))
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
        }
    }
}

macro_rules! scalars {
    ($variant:ident: $($type:ty),*) => {$(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalars!(Bool: bool);
scalars!(Int: u8, u32, i32, i64);
scalars!(Float: f16, bf16, f32, f64);

impl From<usize> for Scalar {
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or(Self::Float(value as f64), Self::Int)
    }
}
