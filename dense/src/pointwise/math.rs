//! `f32` maths without branches or calls, so that loops over it are vectorised.
//!
//! Nothing is fused, so every SIMD level gives the same bits. The error is below 4 ulp.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// The leading bits of ln 2: few enough that a product with an exponent is exact.
const LN_2_HIGH: f32 = f32::from_bits(LN_2.to_bits() & !0xfff);
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// Adding this rounds a small number to an integer, which then fills the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// `(n, p)` with e^x = 2^n (1 + p), where p comes from the Taylor series on ±ln(2)/2.
#[inline(always)]
fn split_exp(x: f32) -> (i32, f32) {
    let shifted = x * LOG2_E + ROUNDER;
    let n = shifted - ROUNDER;
    let r = (x - n * LN_2_HIGH) - n * LN_2_LOW;
    let square = r * r;
    let low = 0.5 + r * (1. / 6.);
    let high = (1. / 24. + r * (1. / 120.)) + square * (1. / 720. + r * (1. / 5040.));
    let exponent = (shifted.to_bits() as i32).wrapping_sub(ROUNDER.to_bits() as i32);
    (exponent, r + square * (low + square * high))
}

#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    let (n, p) = split_exp(x.clamp(-104., 89.));
    // In two steps, since 2^n alone may overflow or be subnormal.
    (1. + p) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

#[inline(always)]
pub(crate) fn expm1(x: f32) -> f32 {
    let (n, p) = split_exp(x.clamp(-20., 89.));
    // Halved, since 2^n alone may overflow.
    let half = power_of_two(n.wrapping_sub(1));
    (if n == 0 { p } else { 2. * (half * p + (half - 0.5)) }).copysign(x)
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    let growth = expm1(2. * x.abs().clamp(0., 10.));
    (growth / (growth + 2.)).copysign(x)
}

#[inline(always)]
pub(crate) fn ln(x: f32) -> f32 {
    let (normal, bias) = if x < f32::MIN_POSITIVE { (x * power_of_two(23), 23) } else { (x, 0) };
    // x = 2^n m with m between 1/sqrt(2) and sqrt(2), and ln(m) = 2 atanh((m - 1) / (m + 1)).
    let n = (normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32) >> 23;
    let m = f32::from_bits(normal.to_bits().wrapping_sub((n as u32) << 23));
    let s = (m - 1.) / (m + 1.);
    let z = s * s;
    let series = 2. * s + s * z * (2. / 3. + z * (2. / 5. + z * (2. / 7. + z * (2. / 9.))));
    let n = (n - bias) as f32;
    let finite = n * LN_2_HIGH + (series + n * LN_2_LOW);
    let at_most_zero = if x == 0. { f32::NEG_INFINITY } else { f32::NAN };
    let positive = if x == f32::INFINITY { x } else { finite };
    if x > 0. { positive } else { at_most_zero }
}

#[cfg(test)]
mod tests {
    fn assert_accurate(ours: fn(f32) -> f32, exact: fn(f64) -> f64) {
        let special = [0., -0., f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        for x in (0..u32::MAX).step_by(997).map(f32::from_bits).chain(special) {
            let (got, expected) = (ours(x), exact(x.into()) as f32);
            let ulps = got.to_bits().abs_diff(expected.to_bits());
            assert!(ulps < 4 || (got.is_nan() && expected.is_nan()), "at {x:e}: {got:e}");
        }
    }

    #[test]
    fn errors_stay_below_four_ulps() {
        assert_accurate(super::exp, f64::exp);
        assert_accurate(super::expm1, f64::exp_m1);
        assert_accurate(super::ln, f64::ln);
        assert_accurate(super::tanh, f64::tanh);
    }
}
