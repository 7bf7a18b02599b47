//! The error function and GELU.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::coefficients::{ERF, TAIL_DENOMINATOR, TAIL_NUMERATOR};
use super::exp::{exp_limit, factors};
use super::{Math, at_most, by_type, choose};
use crate::Real;

impl Math {
    /// The error function.
    #[inline(always)]
    pub(crate) fn erf<T: Real>(self, x: T) -> T {
        let a = at_most(x.abs(), by_type::<T, _>(4., 6.));
        self.expm1_of_moderate(self.mul_add(-a, self.evaluate(ERF, a), -a)).copysign(x)
    }

    /// The [`factors`] of `scale(a, R(a))` e^(-a²/2) for a = |x|, where R(a) e^(-a²/2) is Φ(-a).
    #[inline(always)]
    fn tail<T: Real>(self, x: T, scale: impl Fn(T, T) -> T) -> (T, T) {
        let a = at_most(x.abs(), (2. * exp_limit::<T>()).sqrt());
        let ratio = scale(a, self.evaluate(TAIL_NUMERATOR, a) / self.evaluate(TAIL_DENOMINATOR, a));
        // Far out, rounding the square would cost hundreds of ulps.
        let (exponent, error) = self.exact_product(a, a * T::of(-0.5));
        let (n, r) = self.reduce_by_ln_2(exponent);
        factors(self.mul_add(ratio, self.expm1_of_small(r + error), ratio), n)
    }

    /// x Φ(x), where Φ is the standard normal distribution function.
    #[inline(always)]
    pub(crate) fn gelu<T: Real>(self, x: T) -> T {
        let (first, second) = self.tail(x, |_, ratio| ratio);
        choose(x < T::ZERO, x * first * second, x * self.mul_add(-first, second, T::of(1.)))
    }

    /// The derivative of [`gelu`](Self::gelu).
    #[inline(always)]
    pub(crate) fn gelu_slope<T: Real>(self, x: T) -> T {
        let peak = T::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.);
        let (first, second) = self.tail(x, |a, ratio| ratio - a * peak);
        choose(x < T::ZERO, first * second, self.mul_add(-first, second, T::of(1.)))
    }
}
