//! Every formula, each written once for `f32` and `f64`, once more if it takes integers, and once
//! in CUDA C++ for all three.

use libm::Libm;

use super::Formula;
use crate::simd::vectorized;
use crate::{Number, Real};

macro_rules! kernel {
    ($type:ty, $($operand:ident),+ => $body:expr) => {
        |inputs: &[&[$type]], out: &mut [$type]| {
            #[allow(dead_code, reason = "only some formulas name their type")]
            type T = $type;
            let &[$($operand),+] = inputs else { unreachable!("one block for each operand") };
            vectorized(
                #[inline(always)]
                move || {
                    $(let $operand = &$operand[..out.len()];)+
                    for i in 0..out.len() {
                        $(let $operand = $operand[i];)+
                        out[i] = $body;
                    }
                },
            )
        }
    };
}

macro_rules! integer_kernel {
    ($operands:tt) => { None };
    (($($operand:ident),+) $body:expr) => { Some(kernel!(i64, $($operand),+ => $body)) };
}

macro_rules! parameters {
    ($first:ident $(, $rest:ident)*) => {
        concat!("T ", stringify!($first) $(, ", T ", stringify!($rest))*)
    };
}

macro_rules! formula {
    ($name:ident ($($operand:ident),+) $float:expr, $integer:expr, $cuda:literal, $cost:expr, $is_test:expr) => {
        #[doc = concat!("`", stringify!($($operand),+), " -> ", stringify!($float), "`")]
        pub static $name: Formula = Formula {
            f32: kernel!(f32, $($operand),+ => $float),
            f64: kernel!(f64, $($operand),+ => $float),
            i64: $integer,
            cuda: concat!("[]<class T>(", parameters!($($operand),+), ") -> T { return ", $cuda, "; }"),
            cost: $cost,
            is_test: $is_test,
        };
    };
}

/// Each line is `[cost] NAME(operands) = on floats, int: on integers => "in CUDA C++";`.
macro_rules! formulas {
    (is_test: $is_test:literal;
     $([$cost:literal] $name:ident $operands:tt = $float:expr $(, int: $integer:expr)? => $cuda:literal;)*) => {
        $(formula!($name $operands $float, integer_kernel!($operands $($integer)?), $cuda, $cost, $is_test);)*
    };
}

#[inline(always)]
fn choose<T>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

#[inline(always)]
fn sigmoid<T: Real>(x: T) -> T {
    T::of(1.) / (T::of(1.) + (-x).exponential())
}

/// The standard normal distribution function.
macro_rules! normal_cdf {
    ($x:expr) => {
        0.5 * Libm::<T>::erfc(-$x * T::of(std::f64::consts::FRAC_1_SQRT_2))
    };
}

/// Turns the remainder of a division that rounds toward zero into that of one that rounds down.
#[inline(always)]
fn with_sign_of<T: Number>(remainder: T, divisor: T) -> T {
    let differs = remainder != T::ZERO && (remainder < T::ZERO) != (divisor < T::ZERO);
    choose(differs, remainder.plus(divisor), remainder)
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
    is_test: true;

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
    is_test: false;

    [1] IDENTITY(x) = x, int: x => "x";
    [1] SECOND(_x, y) = y, int: y => "y";
    [1] WHERE(condition, a, b) = choose(condition != 0., a, b), int: choose(condition != 0, a, b)
        => "condition != 0 ? a : b";

    [1] ADD(a, b) = a + b, int: a.plus(b) => "plus(a, b)";
    [1] SUB(a, b) = a - b, int: a.wrapping_sub(b) => "minus(a, b)";
    [1] MUL(a, b) = a * b, int: a.times(b) => "times(a, b)";
    [4] DIV(a, b) = a / b => "a / b";
    [50] POW(a, b) = a.powf(b), int: integer_power(a, b) => "pow(a, b)";
    [20] REMAINDER(a, b) = with_sign_of(a % b, b), int: with_sign_of(a.checked_rem(b).unwrap_or(0), b)
        => "with_sign_of(fmod(a, b), b)";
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
    [4] SQRT(x) = x.sqrt() => "sqrt(x)";
    [8] RSQRT(x) = 1. / x.sqrt() => "1 / sqrt(x)";
    [4] RECIPROCAL(x) = 1. / x => "1 / x";
    [10] EXP(x) = x.exponential() => "exp(x)";
    [12] EXPM1(x) = x.exponential_minus_one() => "expm1(x)";
    [12] LOG(x) = x.logarithm() => "log(x)";
    [12] LOG2(x) = x.log2() => "log2(x)";
    [12] LOG10(x) = x.log10() => "log10(x)";
    [14] LOG1P(x) = x.ln_1p() => "log1p(x)";
    [16] SIN(x) = x.sin() => "sin(x)";
    [16] COS(x) = x.cos() => "cos(x)";
    [20] TAN(x) = x.tan() => "tan(x)";
    [14] ASIN(x) = x.asin() => "asin(x)";
    [14] ACOS(x) = x.acos() => "acos(x)";
    [12] ATAN(x) = x.atan() => "atan(x)";
    [16] SINH(x) = x.sinh() => "sinh(x)";
    [14] COSH(x) = x.cosh() => "cosh(x)";
    [14] TANH(x) = x.hyperbolic_tangent() => "tanh(x)";
    [25] ASINH(x) = Libm::<T>::asinh(x) => "asinh(x)";
    [20] ATANH(x) = Libm::<T>::atanh(x) => "atanh(x)";
    [16] ERF(x) = Libm::<T>::erf(x) => "erf(x)";

    [1] RELU(x) = choose(x < 0., 0., x), int: x.max(0) => "x < 0 ? 0 : x";
    [1] LEAKY_RELU(x, slope) = choose(x > 0., x, x * slope) => "x > 0 ? x : x * slope";
    [12] ELU(x, alpha) = choose(x > 0., x, alpha * x.exponential_minus_one()) => "x > 0 ? x : alpha * expm1(x)";
    [12] SIGMOID(x) = sigmoid(x) => "sigmoid(x)";
    [12] SILU(x) = x * sigmoid(x) => "x * sigmoid(x)";
    [24] SOFTPLUS(x) = x.larger(0.) + (-x.abs()).exponential().ln_1p()
        => "larger(x, T(0)) + log1p(exp(-abs(x)))";
    [24] GELU(x) = x * normal_cdf!(x) => "x * erfc(x * T(-0.7071067811865476)) / 2";

    [1] RELU_GRAD(grad, y) = choose(y <= 0., 0., grad) => "y <= 0 ? 0 : grad";
    [2] LEAKY_RELU_GRAD(grad, x, slope) = choose(x > 0., grad, grad * slope)
        => "x > 0 ? grad : grad * slope";
    [12] ELU_GRAD(grad, x, alpha) = choose(x > 0., grad, grad * alpha * x.exponential())
        => "x > 0 ? grad : grad * alpha * exp(x)";
    [2] TANH_GRAD(grad, y) = grad * (1. - y * y) => "grad * (1 - y * y)";
    [2] SIGMOID_GRAD(grad, y) = grad * y * (1. - y) => "grad * y * (1 - y)";
    [14] SILU_GRAD(grad, x) = grad * sigmoid(x) * (1. + x * (1. - sigmoid(x)))
        => "grad * sigmoid(x) * (1 + x * (1 - sigmoid(x)))";
}
