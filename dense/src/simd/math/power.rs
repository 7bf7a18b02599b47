//! Powers, as e^(y ln x). The exponential magnifies the error of the logarithm by up to a thousand,
//! so that is kept as a pair of numbers: a rounded value, and what it leaves.

use std::f64::consts::LOG2_E;

use super::coefficients::{EXP, LONG_LOG};
use super::exp::{exp_limit, factors};
use super::log::{or_special, split};
use super::{Constant, LOG_OF_2, Math, at_least, at_most, choose, times_sign};
use crate::Real;

const TWO_THIRDS: Constant = Constant(2. / 3., 3.700743415417188e-17);

/// `large + small` and its rounding error.
#[inline(always)]
fn exact_sum<T: Real>(large: T, small: T) -> (T, T) {
    let sum = large + small;
    (sum, large - sum + small)
}

#[inline(always)]
fn is_integer<T: Real>(x: T) -> bool {
    // From here on, numbers have no fraction.
    let (x, whole) = (x.abs(), T::of((1u64 << T::FRACTION_BITS) as f64));
    (x >= whole) | (x + whole - whole == x)
}

impl Math {
    /// ln x as a pair, for a positive finite number.
    #[inline(always)]
    fn long_log<T: Real>(self, x: T) -> (T, T) {
        let ((n, m), one) = (split(x), T::of(1.));
        // ln m = 2 atanh s = 2s + s³ slope, where s = (m - 1) / (m + 1).
        let (above, (below, below_low)) = (m - one, exact_sum(one, m));
        let inverse = one / below;
        let s = above * inverse;
        let s_low = self.mul_add(-s, below_low, self.residual(above, s, below)) * inverse;

        let (square, square_low) = self.exact_product(s, s);
        let (cube, cube_low) = self.exact_product(square, s);
        let (first, first_low) = TWO_THIRDS.parts();
        let rest = self.mul_add(square, self.evaluate(LONG_LOG, square), first_low);
        let (slope, slope_low) = exact_sum(first, rest);
        let (term, low) = self.exact_product(cube, slope);
        let low = self.mul_add(self.mul_add(square_low, s, cube_low), slope, low);
        // The derivative of atanh is 1 + s² + s⁴ + ...
        let derivative = self.mul_add(square, square, square) + one;
        let low = self.mul_add(cube, slope_low, self.mul_add(s_low + s_low, derivative, low));

        let (ln_2, ln_2_low) = LOG_OF_2.short_parts::<T>();
        let (sum, first_error) = exact_sum(n * ln_2, s + s);
        let (sum, second_error) = exact_sum(sum, term);
        exact_sum(sum, self.mul_add(n, ln_2_low, first_error + second_error + low))
    }

    /// e^(x + low), so close before its last rounding that a result which fits the type is exact.
    #[inline(always)]
    fn long_exp<T: Real>(self, x: T, low: T) -> T {
        let (limit, (ln_2, ln_2_low)) = (exp_limit::<T>(), LOG_OF_2.short_parts::<T>());
        let low = choose(x.abs() < T::of(limit), low, T::ZERO);
        let x = at_least(at_most(x, limit), -limit);
        let n = self.round_product(x, LOG2_E);
        let (high, low) = (self.mul_add(n, -ln_2, x), self.mul_add(n, -ln_2_low, low));
        let (r, (sum, error)) = (high + low, exact_sum(T::of(1.), high));
        let (first, second) =
            factors(sum + self.mul_add(r * r, self.evaluate(EXP, r), error + low), n);
        first * second
    }

    /// x^y, with the special values of IEEE 754.
    #[inline(always)]
    pub(crate) fn pow<T: Real>(self, x: T, y: T) -> T {
        // A larger exponent changes no result, and could overflow in a product.
        let (y, (log, log_low)) = (at_least(at_most(y, 1e25), -1e25), self.long_log(x.abs()));
        let (product, error) = self.exact_product(y, or_special(log, x.abs()));
        let power = self.long_exp(product, self.mul_add(y, log_low, error));

        let is_odd = is_integer(y) & !is_integer(y * T::of(0.5));
        let power = times_sign(power, choose(is_odd, x, T::ZERO));
        let is_complex = (x < T::ZERO) & (x > T::LOWEST) & !is_integer(y);
        let power = choose(is_complex, T::of(f64::NAN), power);
        choose((y == T::ZERO) | (x == T::of(1.)), T::of(1.), power)
    }
}
