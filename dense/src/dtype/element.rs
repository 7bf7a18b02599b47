//! The Rust type of each dtype.

use bytemuck::Pod;
use half::{bf16, f16};

use super::{DType, Scalar};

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
