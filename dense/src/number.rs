//! The three types that kernels compute in. Every other dtype is widened to one of them.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::pointwise::math;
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

/// `f32` or `f64`, with maths that the compiler can vectorise where it matters.
pub trait Real:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The nearest value to `value`.
    fn of(value: f64) -> Self;
    /// e to the power of `self`.
    fn exponential(self) -> Self;
    /// That minus one, accurate near zero.
    fn exponential_minus_one(self) -> Self;
    /// The natural logarithm.
    fn logarithm(self) -> Self;
    /// The hyperbolic tangent.
    fn hyperbolic_tangent(self) -> Self;
    /// The square root.
    fn root(self) -> Self;
}

macro_rules! real {
    ($type:ty, $vector:ident, $splat:ident, $mul_add:ident, $add:ident, $sum:ident, [$exp:path, $expm1:path, $ln:path, $tanh:path]) => {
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
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn exponential(self) -> Self {
                $exp(self)
            }

            #[inline(always)]
            fn exponential_minus_one(self) -> Self {
                $expm1(self)
            }

            #[inline(always)]
            fn logarithm(self) -> Self {
                $ln(self)
            }

            #[inline(always)]
            fn hyperbolic_tangent(self) -> Self {
                $tanh(self)
            }

            #[inline(always)]
            fn root(self) -> Self {
                self.sqrt()
            }
        }
    };
}

real!(
    f32,
    f32s,
    splat_f32s,
    mul_add_e_f32s,
    add_f32s,
    reduce_sum_f32s,
    [math::exp, math::expm1, math::ln, math::tanh]
);
real!(
    f64,
    f64s,
    splat_f64s,
    mul_add_e_f64s,
    add_f64s,
    reduce_sum_f64s,
    [f64::exp, f64::exp_m1, f64::ln, f64::tanh]
);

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
        match $dtype.widened() {
            $crate::DType::F32 => $crate::with_type!($T = f32, $body),
            $crate::DType::F64 => $crate::with_type!($T = f64, $body),
            _ => $crate::with_type!($T = i64, $body),
        }
    };
}

/// Evaluates `$body` with `$T` as the [`Real`] that the floating-point dtype is widened to.
#[macro_export]
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F64 => $crate::with_type!($T = f64, $body),
            _ => $crate::with_type!($T = f32, $body),
        }
    };
}
