//! Trigonometric functions and their inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, SQRT_2};

use super::coefficients::{ASIN, ATAN, COS, SIN};
use super::{Constant, Math, by_type, choose, rounder, times_sign};
use crate::Real;

const HALF_PI: Constant = Constant(FRAC_PI_2, 6.123233995736766e-17);

impl Math {
    /// The sine and cosine of n π/2 + r, for an integer n and |r| up to π/4.
    #[inline(always)]
    fn sin_cos_of_parts<T: Real>(self, n: T, r: T) -> (T, T) {
        let sin = self.odd_series(SIN, r, r * r);
        let cos = self.mul_add(r * r, self.evaluate(COS, r * r), T::of(1.));
        // The two lowest bits of n, each moved to the place of the sign.
        let (bits, sign_place) = ((n + rounder()).bits(), 8 * size_of::<T>() - 1);
        let (odd, opposite) = (T::with_bits(bits << sign_place), bits << (sign_place - 1));
        let (is_odd, opposite) = (odd.bits() != T::ZERO.bits(), T::with_bits(opposite));
        let (sin, cos) = (choose(is_odd, cos, sin), choose(is_odd, -sin, cos));
        (times_sign(sin, opposite), times_sign(cos, opposite))
    }

    /// The sine and cosine. NaN above 2^20 in `f32` and 2^40 in `f64`, where three parts of π/2 are
    /// too few.
    #[inline(always)]
    pub(crate) fn near_sin_cos<T: Real>(self, x: T) -> (T, T) {
        let limit = T::of(by_type::<T, _>(1u64 << 20, 1 << 40) as f64);
        let a = choose(x.abs() > limit, T::of(f64::NAN), x.abs());
        let (n, (first, second)) = (self.round_product(a, FRAC_2_PI), HALF_PI.parts());
        let third = T::of(by_type::<T, _>(-1.7151245100058819e-15, -1.4973849048591698e-33));
        let r = self.residual(self.residual(a, n, first), n, second);
        let (sin, cos) = self.sin_cos_of_parts(n, self.mul_add(n, -third, r));
        (times_sign(sin, x), cos)
    }

    /// The tangent, or NaN as in [`Self::near_sin_cos`].
    #[inline(always)]
    pub(crate) fn near_tan<T: Real>(self, x: T) -> T {
        let (sin, cos) = self.near_sin_cos(x);
        sin / cos
    }

    /// The sine and cosine of a fraction of the circle.
    #[inline(always)]
    pub(crate) fn sin_cos_of_turns<T: Real>(self, turns: T) -> (T, T) {
        let n = self.round_product(turns, 4.);
        self.sin_cos_of_parts(n, self.mul_add(turns, T::of(4.), -n) * T::of(FRAC_PI_2))
    }

    /// Whether |x| is up to 1/2, and then asin |x|, else acos |x| / 2 = asin √((1 - |x|) / 2).
    #[inline(always)]
    fn small_asin<T: Real>(self, x: T) -> (bool, T) {
        let (a, half) = (x.abs(), T::of(0.5));
        let (is_small, rest) = (a <= half, self.mul_add(a, -half, half));
        let (sin, square) = (choose(is_small, a, rest.sqrt()), choose(is_small, a * a, rest));
        (is_small, self.odd_series(ASIN, sin, square))
    }

    /// The inverse sine.
    #[inline(always)]
    pub(crate) fn asin<T: Real>(self, x: T) -> T {
        let ((is_small, angle), (high, low)) = (self.small_asin(x), HALF_PI.parts::<T>());
        choose(is_small, angle, self.mul_add(angle, T::of(-2.), high) + low).copysign(x)
    }

    /// The inverse cosine.
    #[inline(always)]
    pub(crate) fn acos<T: Real>(self, x: T) -> T {
        let ((is_small, angle), (high, low)) = (self.small_asin(x), HALF_PI.parts::<T>());
        let complement = high - (choose(is_small, angle.copysign(x), angle) - low);
        let half = choose(x < T::ZERO, complement, angle);
        choose(is_small, complement, half + half)
    }

    /// The angle of the point `(x, y)`. NaN if both are infinite.
    #[inline(always)]
    pub(crate) fn near_atan2<T: Real>(self, y: T, x: T) -> T {
        let run = choose((x == T::ZERO) & (y == T::ZERO), T::of(1.), x.abs());
        let (angle, (high, low)) = (self.atan(y.abs() / run), HALF_PI.parts::<T>());
        let is_left = T::of(1.).copysign(x) < T::ZERO;
        choose(is_left, (high + high) - (angle - (low + low)), angle).copysign(y)
    }

    /// The inverse tangent.
    #[inline(always)]
    pub(crate) fn atan<T: Real>(self, x: T) -> T {
        let (a, one, (high, low)) = (x.abs(), T::of(1.), HALF_PI.parts::<T>());
        // The vector (1, a), turned back by the nearest multiple of π/4.
        let turned =
            choose(a > T::of(SQRT_2 - 1.), (T::of(0.5), a + one, a - one), (T::ZERO, one, a));
        let (quarters, run, rise) = choose(a > T::of(SQRT_2 + 1.), (one, a, -one), turned);
        let slope = rise / run;
        let angle = self.odd_series(ATAN, slope, slope * slope);
        self.mul_add(quarters, high, self.mul_add(quarters, low, angle)).copysign(x)
    }
}
