//! Every formula, each written once for `f32` and `f64`, once more if it takes integers, and once
//! in CUDA C++ for all three.

use super::Formula;
use crate::simd::{choose, vectorized, with_math};
use crate::{Number, Real};

macro_rules! kernel {
    ($type:ty, $math:pat, ($($operand:ident),+) $body:expr) => {
        |inputs: &[&[$type]], out: &mut [$type]| {
            #[allow(dead_code, reason = "only some formulas name their type")]
            type T = $type;
            let &[$($operand),+] = inputs else { unreachable!("one block for each operand") };
            with_math(
                #[inline(always)]
                move |#[allow(unused_variables, reason = "most formulas are arithmetic")] $math| {
                    $(let $operand = &$operand[..out.len()];)+
                    for i in 0..out.len() {
                        $(let $operand = $operand[i];)+
                        out[i] = $body;
                    }
                },
            )
        }
    };
    ($type:ty, $math:pat, ($($operand:ident),+) $body:expr, $fallback:expr) => {
        |inputs: &[&[$type]], out: &mut [$type]| {
            kernel!($type, $math, ($($operand),+) $body)(inputs, out);
            if let &[$($operand),+] = inputs && has_nan(out) {
                for (i, out) in out.iter_mut().enumerate().filter(|(_, out)| out.is_nan()) {
                    $(let $operand = $operand[i];)+
                    *out = $fallback;
                }
            }
        }
    };
}

macro_rules! integer_kernel {
    ($operands:tt) => { None };
    ($operands:tt $body:expr) => { Some(kernel!(i64, _, $operands $body)) };
}

macro_rules! parameters {
    (($first:ident $(, $rest:ident)*)) => {
        concat!("T ", stringify!($first) $(, ", T ", stringify!($rest))*)
    };
}

/// Each line is `[cost] NAME(operands) = on floats, int: on integers => "in CUDA C++";`.
///
/// A formula that can't be vectorised for some rare operands gives NaN for them, and is followed by
/// `; or scalar code`, which computes those elements again.
macro_rules! formulas {
    (is_test: $is_test:literal, with: $math:pat_param,
     $([$cost:literal] $name:ident $operands:tt = $float:expr $(; or $fallback:expr)?
       $(, int: $integer:expr)? => $cuda:literal;)*) => {$(
        #[doc = concat!("`", stringify!($operands), " -> ", stringify!($float), "`")]
        pub static $name: Formula = Formula {
            f32: kernel!(f32, $math, $operands $float $(, $fallback)?),
            f64: kernel!(f64, $math, $operands $float $(, $fallback)?),
            i64: integer_kernel!($operands $($integer)?),
            cuda: concat!("[]<class T>(", parameters!($operands), ") -> T { return ", $cuda, "; }"),
            cost: $cost,
            is_test: $is_test,
        };
    )*};
}

fn has_nan<T: Number>(values: &[T]) -> bool {
    vectorized(
        #[inline(always)]
        || values.iter().fold(false, |any, x| any | x.is_unordered()),
    )
}

/// Turns the remainder of a division that rounds toward zero into that of one that rounds down.
#[inline(always)]
fn with_sign_of<T: Number>(remainder: T, divisor: T) -> T {
    let differs = remainder != T::ZERO && (remainder < T::ZERO) != (divisor < T::ZERO);
    choose(differs, remainder.plus(divisor), remainder)
}

#[inline(always)]
fn huber<T: Real>(distance: T, delta: T) -> T {
    let slope = choose(distance < delta, distance, delta);
    slope * (distance - slope * T::of(0.5))
}

/// `sigmoid(x) - target` from the smaller of `sigmoid(x)` and its complement, which has all digits.
#[inline(always)]
fn less_target<T: Real>(tail: T, x: T, target: T) -> T {
    choose(x < T::ZERO, tail - target, T::of(1.) - target - tail)
}

/// The quotient of a division that rounds down, from a whole one that leaves this `remainder`.
#[inline(always)]
fn floored<T: Number>(quotient: T, remainder: T, divisor: T) -> T {
    let differs = remainder != T::ZERO && (remainder < T::ZERO) != (divisor < T::ZERO);
    let floor = choose(differs, quotient.plus(T::from_scalar((-1).into())), quotient);
    choose(remainder.is_unordered(), remainder, floor)
}

fn integer_power(base: i64, exponent: i64) -> i64 {
    match base {
        -1 | 1 => choose(exponent % 2 == 0, 1, base),
        _ if exponent < 0 => 0,
        // Modulo 2^64, the exponent's high half is a power of base^(2^32).
        _ => {
            let high = base.wrapping_pow(1 << 16).wrapping_pow(1 << 16);
            base.wrapping_pow(exponent as u32).times(high.wrapping_pow((exponent >> 32) as u32))
        }
    }
}

formulas! {
    is_test: true, with: _,

    [1] EQ(a, b) = T::from(a == b), int: T::from(a == b) => "a == b";
    [1] NE(a, b) = T::from(a != b), int: T::from(a != b) => "a != b";
    [1] LT(a, b) = T::from(a < b), int: T::from(a < b) => "a < b";
    [1] LE(a, b) = T::from(a <= b), int: T::from(a <= b) => "a <= b";
    [1] GT(a, b) = T::from(a > b), int: T::from(a > b) => "a > b";
    [1] GE(a, b) = T::from(a >= b), int: T::from(a >= b) => "a >= b";
    [1] IS_NAN(x) = T::from(x.is_nan()) => "x != x";
    [1] IS_INF(x) = T::from(x.is_infinite()) => "isinf(x)";
}

formulas! {
    is_test: false, with: math,

    [1] IDENTITY(x) = x, int: x => "x";
    [1] WHERE(condition, a, b) = choose(condition != 0., a, b), int: choose(condition != 0, a, b)
        => "condition != 0 ? a : b";

    [1] ADD(a, b) = a + b, int: a.plus(b) => "plus(a, b)";
    [1] SUB(a, b) = a - b, int: a.wrapping_sub(b) => "minus(a, b)";
    [1] MUL(a, b) = a * b, int: a.times(b) => "times(a, b)";
    [4] DIV(a, b) = a / b => "a / b";
    [80] POW(a, b) = math.pow(a, b), int: integer_power(a, b) => "pow(a, b)";
    [8] REMAINDER(a, b) = with_sign_of(math.near_remainder(a, b), b); or with_sign_of(a % b, b),
        int: with_sign_of(a.checked_rem(b).unwrap_or(0), b) => "with_sign_of(fmod(a, b), b)";
    [8] FLOOR_DIVIDE(a, b) = floored((a / b).trunc(), math.near_remainder(a, b), b);
        or if b == 0. { a / b } else { floored(((a - a % b) / b).round(), a % b, b) },
        int: if b == 0 { 0 } else { floored(a.wrapping_div(b), a.wrapping_rem(b), b) }
        => "floor_divide(a, b)";
    [16] ATAN2(y, x) = math.near_atan2(y, x); or y.atan2(x) => "atan2(y, x)";
    [2] MAXIMUM(a, b) = a.larger(b), int: a.max(b) => "larger(a, b)";
    [2] MINIMUM(a, b) = a.smaller(b), int: a.min(b) => "smaller(a, b)";
    [2] CLAMP(x, low, high) = x.larger(low).smaller(high), int: x.max(low).min(high)
        => "smaller(larger(x, low), high)";

    [1] NEG(x) = -x, int: x.wrapping_neg() => "times(x, T(-1))";
    [1] ABS(x) = x.abs(), int: x.wrapping_abs() => "abs(x)";
    [2] SIGN(x) = T::from(x > 0.) - T::from(x < 0.), int: x.signum() => "(x > 0) - (x < 0)";
    [1] FLOOR(x) = x.floor(), int: x => "floor(x)";
    [1] CEIL(x) = x.ceil(), int: x => "ceil(x)";
    [1] ROUND(x) = x.round_ties_even(), int: x => "rint(x)";
    [1] TRUNC(x) = x.trunc(), int: x => "trunc(x)";
    [1] FRAC(x) = x - x.trunc() => "x - trunc(x)";
    [1] SQUARE(x) = x * x, int: x.times(x) => "times(x, x)";
    [2] CUBE(x) = x * x * x => "x * x * x";
    [4] SQRT(x) = x.sqrt() => "sqrt(x)";
    [8] RSQRT(x) = 1. / x.sqrt() => "1 / sqrt(x)";
    [4] RECIPROCAL(x) = 1. / x => "1 / x";
    [4] RECIPROCAL_SQUARE(x) = 1. / (x * x) => "1 / (x * x)";
    [10] EXP(x) = math.exp(x) => "exp(x)";
    [13] EXPM1(x) = math.expm1(x) => "expm1(x)";
    [18] LOG(x) = math.log(x) => "log(x)";
    [18] LOG2(x) = math.log2(x) => "log2(x)";
    [19] LOG10(x) = math.log10(x) => "log10(x)";
    [23] LOG1P(x) = math.log1p(x) => "log1p(x)";
    [15] SIN(x) = math.near_sin_cos(x).0; or x.sin() => "sin(x)";
    [15] COS(x) = math.near_sin_cos(x).1; or x.cos() => "cos(x)";
    [20] TAN(x) = math.near_tan(x); or x.tan() => "tan(x)";
    [10] ASIN(x) = math.asin(x) => "asin(x)";
    [12] ACOS(x) = math.acos(x) => "acos(x)";
    [12] ATAN(x) = math.atan(x) => "atan(x)";
    [22] SINH(x) = math.sinh(x) => "sinh(x)";
    [14] COSH(x) = math.cosh(x) => "cosh(x)";
    [14] TANH(x) = math.tanh(x) => "tanh(x)";
    [36] ASINH(x) = math.asinh(x) => "asinh(x)";
    [30] ATANH(x) = math.atanh(x) => "atanh(x)";
    [20] ERF(x) = math.erf(x) => "erf(x)";

    [1] RELU(x) = choose(x < 0., 0., x), int: x.max(0) => "x < 0 ? 0 : x";
    [1] LEAKY_RELU(x, slope) = choose(x > 0., x, x * slope) => "x > 0 ? x : x * slope";
    [15] ELU(x, alpha) = choose(x > 0., x, alpha * math.expm1(x)) => "x > 0 ? x : alpha * expm1(x)";
    [15] SIGMOID(x) = math.sigmoid(x) => "sigmoid(x)";
    [16] SILU(x) = math.silu(x) => "x * sigmoid(x)";
    [28] SOFTPLUS(x) = math.softplus(x) => "larger(x, T(0)) + log1p(exp(-abs(x)))";
    [26] GELU(x) = math.gelu(x) => "x * erfc(x * T(-0.7071067811865476)) / 2";

    [1] RELU_GRAD(grad, y) = choose(y <= 0., 0., grad) => "y <= 0 ? 0 : grad";
    [2] LEAKY_RELU_GRAD(grad, x, slope) = choose(x > 0., grad, grad * slope)
        => "x > 0 ? grad : grad * slope";
    [12] ELU_GRAD(grad, x, alpha) = choose(x > 0., grad, grad * alpha * math.exp(x))
        => "x > 0 ? grad : grad * alpha * exp(x)";
    [2] TANH_GRAD(grad, y) = grad * (1. - y * y) => "grad * (1 - y * y)";
    [2] SIGMOID_GRAD(grad, y) = grad * y * (1. - y) => "grad * y * (1 - y)";
    [18] SILU_GRAD(grad, x) = grad * math.sigmoid(x) * (1. + x * (1. - math.sigmoid(x)))
        => "grad * sigmoid(x) * (1 + x * (1 - sigmoid(x)))";
    [22] GELU_GRAD(grad, x) = grad * math.gelu_slope(x)
        => "grad * (erfc(x * T(-0.7071067811865476)) / 2 + x * exp(x * x / -2) * T(0.3989422804014327))";

    [3] HUBER(error, delta) = huber(error.abs(), delta)
        => "abs(error) < delta ? error * error / 2 : delta * (abs(error) - delta / 2)";
    [30] BCE_OF_LOGITS(x, target) = math.softplus(-x.abs()) + (choose(x < 0., 0., x) - x * target)
        => "log1p(exp(-abs(x))) + (larger(x, T(0)) - x * target)";
    [16] BCE_OF_LOGITS_GRAD(grad, x, target) = grad * less_target(math.sigmoid(-x.abs()), x, target)
        => "grad * (x < 0 ? sigmoid(x) - target : 1 - target - sigmoid(-x))";
    [44] BCE(p, target) = (target - 1.) * math.log1p(-p).larger(-100.) - target * math.log(p).larger(-100.)
        => "(target - 1) * larger(log1p(-p), T(-100)) - target * larger(log(p), T(-100))";
    [6] BCE_GRAD(grad, p, target) = grad * (p - target) / (p * (1. - p)).larger(1e-12)
        => "grad * (p - target) / larger(p * (1 - p), T(1e-12))";
}
