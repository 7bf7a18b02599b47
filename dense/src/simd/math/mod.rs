//! Maths without branches or calls, so that the compiler vectorises loops over it.
//!
//! A result depends on nothing but the arguments and whether the SIMD level has FMA.
//! `docs/accuracy.md` gives the errors.

mod coefficients;
mod erf;
mod exp;
mod log;
mod power;
mod trig;

use std::f64::consts::LN_2;

use crate::Real;

/// The functions, for one SIMD level. It comes from [`with_math`](crate::simd::with_math) as a
/// constant, so pass it only to `#[inline(always)]` code.
#[derive(Clone, Copy)]
pub(crate) struct Math {
    pub(super) has_fma: bool,
}

/// Coefficients from the constant one up, as many as each type needs.
struct Polynomial {
    f32: &'static [f64],
    f64: &'static [f64],
}

/// A constant, as the nearest `f64` and what that leaves.
#[derive(Clone, Copy)]
struct Constant(f64, f64);

const LOG_OF_2: Constant = Constant(LN_2, 2.3190468138462996e-17);

impl Constant {
    /// The nearest `T` and what that leaves.
    #[inline(always)]
    fn parts<T: Real>(self) -> (T, T) {
        self.split_at(by_type::<T, _>(self.0 as f32 as f64, self.0))
    }

    /// Likewise, but the first part is so short that its product with an exponent is exact.
    #[inline(always)]
    fn short_parts<T: Real>(self) -> (T, T) {
        let dropped = 12 + 52 - T::FRACTION_BITS;
        self.split_at(f64::from_bits(self.0.to_bits() >> dropped << dropped))
    }

    #[inline(always)]
    fn split_at<T: Real>(self, high: f64) -> (T, T) {
        (T::of(high), T::of(self.0 - high + self.1))
    }
}

#[inline(always)]
fn by_type<T: Real, V>(f32: V, f64: V) -> V {
    choose(size_of::<T>() == 4, f32, f64)
}

/// An `if` whose sides are both computed first, as they are in a vector.
#[inline(always)]
pub(crate) fn choose<V>(condition: bool, yes: V, no: V) -> V {
    if condition { yes } else { no }
}

/// The smaller one, or NaN if `x` is, in one instruction.
#[inline(always)]
fn at_most<T: Real>(x: T, limit: f64) -> T {
    choose(x > T::of(limit), T::of(limit), x)
}

/// The larger one, or NaN if `x` is, in one instruction.
#[inline(always)]
fn at_least<T: Real>(x: T, limit: f64) -> T {
    choose(x < T::of(limit), T::of(limit), x)
}

/// `x`, negated if the sign bit of `sign` is set.
#[inline(always)]
fn times_sign<T: Real>(x: T, sign: T) -> T {
    T::with_bits(x.bits() ^ (sign.bits() & T::of(-0.).bits()))
}

/// Adding this rounds a small number to an integer, which then fills the low bits.
#[inline(always)]
fn rounder<T: Real>() -> T {
    T::of((3u64 << (T::FRACTION_BITS - 1)) as f64)
}

/// 2^n for an integer that is the exponent of a normal number.
#[inline(always)]
fn power_of_two<T: Real>(n: T) -> T {
    T::with_bits((n + (rounder::<T>() + T::of(T::BIAS))).bits() << T::FRACTION_BITS)
}

impl Math {
    /// `a * b + c`, rounded once or twice.
    #[inline(always)]
    pub(crate) fn mul_add<T: Real>(self, a: T, b: T, c: T) -> T {
        if self.has_fma { a.fma(b, c) } else { a * b + c }
    }

    /// `a * b` and its rounding error.
    #[inline(always)]
    fn exact_product<T: Real>(self, a: T, b: T) -> (T, T) {
        #[inline(always)]
        fn halves<T: Real>(x: T) -> (T, T) {
            let spread = x * T::of(((2u64 << (T::FRACTION_BITS / 2)) + 1) as f64);
            let high = spread - (spread - x);
            (high, x - high)
        }
        let product = a * b;
        if self.has_fma {
            return (product, a.fma(b, -product));
        }
        // Dekker (1971): products of halves are exact.
        let ((a, a_low), (b, b_low)) = (halves(a), halves(b));
        (product, a * b - product + a * b_low + a_low * b + a_low * b_low)
    }

    /// `c - a * b`, accurate however much cancels.
    #[inline(always)]
    fn residual<T: Real>(self, c: T, a: T, b: T) -> T {
        let (product, error) = self.exact_product(a, b);
        if self.has_fma { (-a).fma(b, c) } else { c - product - error }
    }

    /// The integer nearest to `a * b`, which is small.
    #[inline(always)]
    fn round_product<T: Real>(self, a: T, b: f64) -> T {
        self.mul_add(a, T::of(b), rounder()) - rounder()
    }

    #[inline(always)]
    fn evaluate<T: Real>(self, polynomial: Polynomial, x: T) -> T {
        let terms = by_type::<T, _>(polynomial.f32, polynomial.f64);
        if terms.len() <= 5 {
            return self.horner(terms, 0, 1, x);
        }
        // Two chains halve the wait for each step. The largest term comes last, for accuracy.
        let (odd, even) = (self.horner(terms, 1, 2, x * x), self.horner(terms, 2, 2, x * x));
        self.mul_add(self.mul_add(even, x, odd), x, T::of(terms[0]))
    }

    /// The polynomial of every `step`th term from `first` on.
    #[inline(always)]
    fn horner<T: Real>(self, terms: &[f64], first: usize, step: usize, x: T) -> T {
        let last = (terms.len() - 1 - first) / step;
        let mut sum = T::of(terms[first + last * step]);
        for nth in (0..last).rev() {
            sum = self.mul_add(sum, x, T::of(terms[first + nth * step]));
        }
        sum
    }

    /// `x + x³ P(x²)`
    #[inline(always)]
    fn odd_series<T: Real>(self, polynomial: Polynomial, x: T, square: T) -> T {
        self.mul_add(x * square, self.evaluate(polynomial, square), x)
    }

    /// `a % b` or that less one more `b`, exactly. NaN if the quotient is too large to be exact, or
    /// the level has no FMA.
    #[inline(always)]
    pub(crate) fn near_remainder<T: Real>(self, a: T, b: T) -> T {
        if !self.has_fma {
            return T::of(f64::NAN);
        }
        let quotient = (a / b).trunc();
        let rest = self.residual(a, quotient, b);
        let rest = choose(rest == T::ZERO, T::ZERO.copysign(a), rest);
        choose(quotient.abs() < rounder(), rest, T::of(f64::NAN))
    }
}
