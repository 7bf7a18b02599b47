//! The exponential, and the functions that are made of it.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{EXP, SINH};
use super::{LOG_OF_2, Math, at_least, at_most, choose, power_of_two, rounder};
use crate::Real;

/// The largest |x| for which e^x has [`factors`]. At minus this they are both zero, so masked
/// scores cause no underflow, which is slow on some CPUs.
#[inline(always)]
pub(super) fn exp_limit<T: Real>() -> f64 {
    2. * T::BIAS * LN_2
}

/// Two numbers whose product is `x` 2^n, since 2^n alone may overflow or be subnormal.
#[inline(always)]
pub(super) fn factors<T: Real>(x: T, n: T) -> (T, T) {
    let exponents = (n + (rounder::<T>() + T::of(2. * T::BIAS))).bits();
    let first = exponents >> 1 << T::FRACTION_BITS;
    (x * T::with_bits(first), T::with_bits((exponents << T::FRACTION_BITS) - first))
}

impl Math {
    /// `(n, r)` with x = n ln 2 + r, where n is an integer and r is small.
    #[inline(always)]
    pub(super) fn reduce_by_ln_2<T: Real>(self, x: T) -> (T, T) {
        let (n, (high, low)) = (self.round_product(x, LOG2_E), LOG_OF_2.short_parts::<T>());
        (n, self.mul_add(n, -low, self.mul_add(n, -high, x)))
    }

    #[inline(always)]
    fn exp_of_small<T: Real>(self, r: T) -> T {
        self.expm1_of_small(r) + T::of(1.)
    }

    #[inline(always)]
    pub(super) fn expm1_of_small<T: Real>(self, r: T) -> T {
        self.mul_add(r * r, self.evaluate(EXP, r), r)
    }

    /// The [`factors`] of e^-|x|.
    #[inline(always)]
    fn decay<T: Real>(self, x: T) -> (T, T) {
        let (n, r) = self.reduce_by_ln_2(at_least(-x.abs(), -exp_limit::<T>()));
        factors(self.exp_of_small(r), n)
    }

    /// e^x
    #[inline(always)]
    pub(crate) fn exp<T: Real>(self, x: T) -> T {
        let (n, r) = self.reduce_by_ln_2(at_least(at_most(x, exp_limit::<T>()), -exp_limit::<T>()));
        let (first, second) = factors(self.exp_of_small(r), n);
        first * second
    }

    /// e^x for an `x` up to 0. Results below the normal numbers may be 0, which is faster to use.
    #[inline(always)]
    pub(crate) fn exp_of_negative<T: Real>(self, x: T) -> T {
        let (n, r) = self.reduce_by_ln_2(at_least(x, -T::BIAS * LN_2));
        self.exp_of_small(r) * power_of_two(n)
    }

    /// e^x - 1 for an `x` that is far from overflow and underflow.
    #[inline(always)]
    pub(super) fn expm1_of_moderate<T: Real>(self, x: T) -> T {
        let (n, r) = self.reduce_by_ln_2(x);
        let power = power_of_two(n);
        self.mul_add(power, self.expm1_of_small(r), power - T::of(1.))
    }

    /// e^x - 1
    #[inline(always)]
    pub(crate) fn expm1<T: Real>(self, x: T) -> T {
        let (n, r) = self.reduce_by_ln_2(at_least(at_most(x, (T::BIAS + 1.25) * LN_2), -40.));
        // Halved, since 2^n alone may overflow.
        let (half, small) = (power_of_two(n - T::of(1.)), self.expm1_of_small(r));
        let halved = self.mul_add(half, small, half - T::of(0.5));
        choose(n == T::ZERO, small, halved + halved).copysign(x)
    }

    /// `(e^|x| / 2, e^-|x| / 2)`
    #[inline(always)]
    fn half_exps<T: Real>(self, x: T) -> (T, T) {
        let (n, r) = self.reduce_by_ln_2(at_most(x.abs(), exp_limit::<T>()));
        let (first, second) = factors(self.exp_of_small(r), n - T::of(1.));
        (first * second, T::of(0.25) / (first * second))
    }

    /// The hyperbolic sine.
    #[inline(always)]
    pub(crate) fn sinh<T: Real>(self, x: T) -> T {
        let (large, small) = self.half_exps(x);
        choose(x.abs() < T::of(1.), self.odd_series(SINH, x, x * x), (large - small).copysign(x))
    }

    /// The hyperbolic cosine.
    #[inline(always)]
    pub(crate) fn cosh<T: Real>(self, x: T) -> T {
        let (large, small) = self.half_exps(x);
        large + small
    }

    /// The hyperbolic tangent.
    #[inline(always)]
    pub(crate) fn tanh<T: Real>(self, x: T) -> T {
        let growth = self.expm1_of_moderate(at_most(x.abs() + x.abs(), 40.));
        (growth / (growth + T::of(2.))).copysign(x)
    }

    /// 1 / (1 + e^-x)
    #[inline(always)]
    pub(crate) fn sigmoid<T: Real>(self, x: T) -> T {
        let (first, second) = self.decay(x);
        choose(x < T::ZERO, first * second, T::of(1.)) / (first * second + T::of(1.))
    }

    /// x / (1 + e^-x)
    #[inline(always)]
    pub(crate) fn silu<T: Real>(self, x: T) -> T {
        let (first, second) = self.decay(x);
        choose(x < T::ZERO, x * first * second, x) / self.mul_add(first, second, T::of(1.))
    }

    /// ln(1 + e^x)
    #[inline(always)]
    pub(crate) fn softplus<T: Real>(self, x: T) -> T {
        let (first, second) = self.decay(x);
        at_least(x, 0.) + self.log1p_of_fraction(first * second)
    }
}
