//! The three types that kernels compute in. Every other dtype is widened to one of them.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::{Element, Scalar};

/// `f32`, `f64` or `i64`, alone and in SIMD vectors. Integers wrap.
pub trait Number: Element + Pod + PartialOrd {
    /// As many of these as one register of `S` holds.
    type Vector<S: Simd>: Pod;

    /// Zero.
    const ZERO: Self;
    /// The value that no other is below.
    const LOWEST: Self;
    /// The value that no other is above.
    const HIGHEST: Self;

    /// The nearest value to `scalar`.
    fn from_scalar(scalar: Scalar) -> Self;
    /// `self + other`
    fn plus(self, other: Self) -> Self;
    /// `self * other`
    fn times(self, other: Self) -> Self;

    /// A vector with `self` in every lane.
    fn splat<S: Simd>(self, simd: S) -> Self::Vector<S>;
    /// `a * b + c` in each lane, fused where that is faster.
    fn mul_add_lanes<S: Simd>(
        simd: S,
        a: Self::Vector<S>,
        b: Self::Vector<S>,
        c: Self::Vector<S>,
    ) -> Self::Vector<S>;
    /// `a + b` in each lane.
    fn add_lanes<S: Simd>(simd: S, a: Self::Vector<S>, b: Self::Vector<S>) -> Self::Vector<S>;
    /// The sum of the lanes.
    fn sum_lanes<S: Simd>(simd: S, vector: Self::Vector<S>) -> Self;

    /// The lanes in a vector of `S`.
    #[inline(always)]
    fn lanes<S: Simd>() -> usize {
        size_of::<Self::Vector<S>>() / size_of::<Self>()
    }

    /// Whether this is NaN.
    #[inline(always)]
    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The larger one, or NaN if either is.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        if self > other || self.is_unordered() { self } else { other }
    }

    /// The smaller one, or NaN if either is.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        if self < other || self.is_unordered() { self } else { other }
    }
}

/// `f32` or `f64`. `simd::Math` has the functions that are not one instruction.
pub trait Real:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The wrapping unsigned integer of the same size.
    type Bits: Copy
        + Eq
        + Add<Output = Self::Bits>
        + Sub<Output = Self::Bits>
        + BitAnd<Output = Self::Bits>
        + BitXor<Output = Self::Bits>
        + Shl<usize, Output = Self::Bits>
        + Shr<usize, Output = Self::Bits>;

    /// How many bits lie below the exponent.
    const FRACTION_BITS: usize;
    /// What is added to the exponent before it is stored.
    const BIAS: f64;

    /// The nearest value to `value`.
    fn of(value: f64) -> Self;
    /// The number that is stored as `bits`.
    fn with_bits(bits: Self::Bits) -> Self;
    /// How this is stored.
    fn bits(self) -> Self::Bits;
    /// The absolute value.
    fn abs(self) -> Self;
    /// This with the sign of `sign`.
    fn copysign(self, sign: Self) -> Self;
    /// The integer part.
    fn trunc(self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// `self * factor + term`, rounded once. Very slow at a SIMD level with no such instruction.
    fn fma(self, factor: Self, term: Self) -> Self;
}

/// Methods of [`Real`] that the type has already.
macro_rules! inherent {
    ($($name:ident($($argument:ident),*) = $inherent:ident;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $argument: Self)*) -> Self {
            Self::$inherent(self $(, $argument)*)
        }
    )*};
}

macro_rules! real {
    ($type:ty, $bits:ty, $vector:ident, $splat:ident, $mul_add:ident, $add:ident, $sum:ident) => {
        impl Number for $type {
            type Vector<S: Simd> = S::$vector;

            const ZERO: Self = 0.;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            fn from_scalar(scalar: Scalar) -> Self {
                Self::of(scalar.to_f64())
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn splat<S: Simd>(self, simd: S) -> S::$vector {
                simd.$splat(self)
            }

            #[inline(always)]
            fn mul_add_lanes<S: Simd>(
                simd: S,
                a: S::$vector,
                b: S::$vector,
                c: S::$vector,
            ) -> S::$vector {
                simd.$mul_add(a, b, c)
            }

            #[inline(always)]
            fn add_lanes<S: Simd>(simd: S, a: S::$vector, b: S::$vector) -> S::$vector {
                simd.$add(a, b)
            }

            #[inline(always)]
            fn sum_lanes<S: Simd>(simd: S, vector: S::$vector) -> Self {
                simd.$sum(vector)
            }
        }

        impl Real for $type {
            type Bits = Wrapping<$bits>;

            const FRACTION_BITS: usize = Self::MANTISSA_DIGITS as usize - 1;
            const BIAS: f64 = (Self::MAX_EXP - 1) as f64;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn with_bits(bits: Self::Bits) -> Self {
                Self::from_bits(bits.0)
            }

            #[inline(always)]
            fn bits(self) -> Self::Bits {
                Wrapping(self.to_bits())
            }

            inherent! {
                abs() = abs;
                copysign(sign) = copysign;
                trunc() = trunc;
                sqrt() = sqrt;
                fma(factor, term) = mul_add;
            }
        }
    };
}

real!(f32, u32, f32s, splat_f32s, mul_add_e_f32s, add_f32s, reduce_sum_f32s);
real!(f64, u64, f64s, splat_f64s, mul_add_e_f64s, add_f64s, reduce_sum_f64s);

// AVX2 and NEON can't multiply 64-bit integers, so a "vector" is one of them.
impl Number for i64 {
    type Vector<S: Simd> = Self;

    const ZERO: Self = 0;
    const LOWEST: Self = Self::MIN;
    const HIGHEST: Self = Self::MAX;

    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to_i64()
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    #[inline(always)]
    fn splat<S: Simd>(self, _: S) -> Self {
        self
    }

    #[inline(always)]
    fn mul_add_lanes<S: Simd>(_: S, a: Self, b: Self, c: Self) -> Self {
        a.times(b).plus(c)
    }

    #[inline(always)]
    fn add_lanes<S: Simd>(_: S, a: Self, b: Self) -> Self {
        a.plus(b)
    }

    #[inline(always)]
    fn sum_lanes<S: Simd>(_: S, vector: Self) -> Self {
        vector
    }
}

/// Evaluates `$body` with `$T` as the [`Number`] that the dtype is widened to.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.compute() {
            $crate::Compute::F32 => $crate::with_type!($T = f32, $body),
            $crate::Compute::F64 => $crate::with_type!($T = f64, $body),
            $crate::Compute::I64 => $crate::with_type!($T = i64, $body),
        }
    };
}

/// Evaluates `$body` with `$T` as the [`Real`] that the dtype is widened to. For integers that is
/// `f32`, as in PyTorch.
#[macro_export]
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.compute() {
            $crate::Compute::F64 => $crate::with_type!($T = f64, $body),
            $crate::Compute::F32 | $crate::Compute::I64 => $crate::with_type!($T = f32, $body),
        }
    };
}
