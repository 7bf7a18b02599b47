//! Logarithms, and the functions that are made of them.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E, LOG10_2, LOG10_E};

use super::coefficients::LOG;
use super::{Constant, LOG_OF_2, Math, at_most, choose, power_of_two, rounder};
use crate::Real;

const LOG10_OF_2: Constant = Constant(LOG10_2, -2.8037281277851704e-18);

/// `(n, m)` with x = 2^n m and m between 1/√2 and √2, for a positive normal number.
#[inline(always)]
fn split_normal<T: Real>(x: T) -> (T, T) {
    let (one, least) = (T::of(1.).bits(), T::of(FRAC_1_SQRT_2).bits());
    let exponent = (x.bits() + (one - least)) >> T::FRACTION_BITS;
    let n = T::with_bits(exponent + rounder::<T>().bits()) - (rounder::<T>() + T::of(T::BIAS));
    (n, T::with_bits(x.bits() + one - (exponent << T::FRACTION_BITS)))
}

/// [`split_normal`] for subnormal numbers too.
#[inline(always)]
pub(super) fn split<T: Real>(x: T) -> (T, T) {
    let is_subnormal = x < power_of_two(T::of(1. - T::BIAS));
    let (n, m) = split_normal(choose(is_subnormal, x * power_of_two(T::of(64.)), x));
    (n - choose(is_subnormal, T::of(64.), T::ZERO), m)
}

/// `log` if `x` is positive and finite, and else the logarithm of `x`.
#[inline(always)]
pub(super) fn or_special<T: Real>(log: T, x: T) -> T {
    let at_most_zero = choose(x == T::ZERO, T::LOWEST, T::of(f64::NAN));
    choose(x <= T::ZERO, at_most_zero, choose(x < T::HIGHEST, log, x))
}

impl Math {
    /// ln(1 + f) for 1 + f between 1/√2 and √2. It is 2 atanh s, and 2s = f - sf.
    #[inline(always)]
    fn log1p_of_small<T: Real>(self, f: T) -> T {
        let s = f / (f + T::of(2.));
        self.mul_add(s, self.mul_add(s * s, self.evaluate(LOG, s * s), -f), f)
    }

    /// ln(2^n (1 + f))
    #[inline(always)]
    fn log_of_parts<T: Real>(self, n: T, f: T) -> T {
        let (high, low) = LOG_OF_2.short_parts();
        self.mul_add(n, high, self.mul_add(n, low, self.log1p_of_small(f)))
    }

    /// The natural logarithm.
    #[inline(always)]
    pub(crate) fn log<T: Real>(self, x: T) -> T {
        let (n, m) = split(x);
        or_special(self.log_of_parts(n, m - T::of(1.)), x)
    }

    /// The natural logarithm of a positive normal number.
    #[inline(always)]
    pub(crate) fn log_of_normal<T: Real>(self, x: T) -> T {
        let (n, m) = split_normal(x);
        self.log_of_parts(n, m - T::of(1.))
    }

    /// The logarithm to base 2.
    #[inline(always)]
    pub(crate) fn log2<T: Real>(self, x: T) -> T {
        let (n, m) = split(x);
        or_special(self.mul_add(self.log1p_of_small(m - T::of(1.)), T::of(LOG2_E), n), x)
    }

    /// The logarithm to base 10.
    #[inline(always)]
    pub(crate) fn log10<T: Real>(self, x: T) -> T {
        let ((n, m), (high, low)) = (split(x), LOG10_OF_2.short_parts());
        let rest = self.mul_add(self.log1p_of_small(m - T::of(1.)), T::of(LOG10_E), n * low);
        or_special(self.mul_add(n, high, rest), x)
    }

    /// ln(1 + x) + `doublings` ln 2
    #[inline(always)]
    fn log1p_doubled<T: Real>(self, x: T, doublings: T) -> T {
        let sum = x + T::of(1.);
        let ((n, m), lost) = (split_normal(sum), x - (sum - T::of(1.)));
        let f = self.mul_add(lost, power_of_two(-at_most(n, 100.)), m - T::of(1.));
        or_special(self.log_of_parts(n + doublings, f), sum)
    }

    /// ln(1 + x)
    #[inline(always)]
    pub(crate) fn log1p<T: Real>(self, x: T) -> T {
        self.log1p_doubled(x, T::of(-0.)).copysign(x)
    }

    /// ln(1 + x) for `x` from 0 to 1.
    #[inline(always)]
    pub(super) fn log1p_of_fraction<T: Real>(self, x: T) -> T {
        let (is_large, halved) = (x > T::of(0.42), self.mul_add(x, T::of(0.5), T::of(-0.5)));
        self.log_of_parts(choose(is_large, T::of(1.), T::ZERO), choose(is_large, halved, x))
    }

    /// The inverse hyperbolic sine.
    #[inline(always)]
    pub(crate) fn asinh<T: Real>(self, x: T) -> T {
        let (a, one) = (x.abs(), T::of(1.));
        let excess = a * a / (self.mul_add(a, a, one).sqrt() + one);
        // The square may overflow, but by then the result is ln 2a.
        let is_large = a > T::of(1e18);
        let doublings = choose(is_large, one, T::ZERO);
        self.log1p_doubled(a + choose(is_large, T::ZERO, excess), doublings).copysign(x)
    }

    /// The inverse hyperbolic tangent.
    #[inline(always)]
    pub(crate) fn atanh<T: Real>(self, x: T) -> T {
        let a = x.abs();
        (self.log1p((a + a) / (T::of(1.) - a)) * T::of(0.5)).copysign(x)
    }
}
