//! Every formula, each written once for `f32` and `f64`, and once more if it takes integers.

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

macro_rules! formula {
    ($name:ident ($($operand:ident),+) $float:expr, $integer:expr) => {
        #[doc = concat!("`", stringify!($($operand),+), " -> ", stringify!($float), "`")]
        pub static $name: Formula = Formula {
            f32: kernel!(f32, $($operand),+ => $float),
            f64: kernel!(f64, $($operand),+ => $float),
            i64: $integer,
        };
    };
}

/// Each line is `NAME(operands) = on floats, int: on integers;`.
macro_rules! formulas {
    ($($name:ident $operands:tt = $float:expr $(, int: $integer:expr)?;)*) => {
        $(formula!($name $operands $float, integer_kernel!($operands $($integer)?));)*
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
    IDENTITY(x) = x, int: x;
    SECOND(_x, y) = y, int: y;
    WHERE(condition, a, b) = choose(condition != 0., a, b), int: choose(condition != 0, a, b);

    ADD(a, b) = a + b, int: a.plus(b);
    SUB(a, b) = a - b, int: a.wrapping_sub(b);
    MUL(a, b) = a * b, int: a.times(b);
    DIV(a, b) = a / b;
    POW(a, b) = a.powf(b), int: integer_power(a, b);
    REMAINDER(a, b) = with_sign_of(a % b, b), int: with_sign_of(a.checked_rem(b).unwrap_or(0), b);
    MAXIMUM(a, b) = a.larger(b), int: a.max(b);
    MINIMUM(a, b) = a.smaller(b), int: a.min(b);
    CLAMP(x, low, high) = x.larger(low).smaller(high), int: x.max(low).min(high);

    EQ(a, b) = T::from(a == b), int: T::from(a == b);
    NE(a, b) = T::from(a != b), int: T::from(a != b);
    LT(a, b) = T::from(a < b), int: T::from(a < b);
    LE(a, b) = T::from(a <= b), int: T::from(a <= b);
    GT(a, b) = T::from(a > b), int: T::from(a > b);
    GE(a, b) = T::from(a >= b), int: T::from(a >= b);
    IS_NAN(x) = T::from(x.is_nan());
    IS_INF(x) = T::from(x.is_infinite());

    NEG(x) = -x, int: x.wrapping_neg();
    ABS(x) = x.abs(), int: x.wrapping_abs();
    SIGN(x) = T::from(x > 0.) - T::from(x < 0.), int: x.signum();
    FLOOR(x) = x.floor(), int: x;
    CEIL(x) = x.ceil(), int: x;
    ROUND(x) = x.round_ties_even(), int: x;
    TRUNC(x) = x.trunc(), int: x;
    FRAC(x) = x - x.trunc();
    SQUARE(x) = x * x, int: x.times(x);
    SQRT(x) = x.sqrt();
    RSQRT(x) = 1. / x.sqrt();
    RECIPROCAL(x) = 1. / x;
    EXP(x) = x.exponential();
    EXPM1(x) = x.exp_m1();
    LOG(x) = x.logarithm();
    LOG2(x) = x.log2();
    LOG10(x) = x.log10();
    LOG1P(x) = x.ln_1p();
    SIN(x) = x.sin();
    COS(x) = x.cos();
    TAN(x) = x.tan();
    ASIN(x) = x.asin();
    ACOS(x) = x.acos();
    ATAN(x) = x.atan();
    SINH(x) = x.sinh();
    COSH(x) = x.cosh();
    TANH(x) = x.hyperbolic_tangent();
    ASINH(x) = Libm::<T>::asinh(x);
    ATANH(x) = Libm::<T>::atanh(x);
    ERF(x) = Libm::<T>::erf(x);

    RELU(x) = choose(x < 0., 0., x), int: x.max(0);
    LEAKY_RELU(x, slope) = choose(x > 0., x, x * slope);
    ELU(x, alpha) = choose(x > 0., x, alpha * x.exp_m1());
    SIGMOID(x) = sigmoid(x);
    SILU(x) = x * sigmoid(x);
    SOFTPLUS(x) = x.larger(0.) + (-x.abs()).exponential().ln_1p();
    GELU(x) = x * normal_cdf!(x);

    RELU_GRAD(grad, y) = choose(y <= 0., 0., grad);
    LEAKY_RELU_GRAD(grad, x, slope) = choose(x > 0., grad, grad * slope);
    ELU_GRAD(grad, x, alpha) = choose(x > 0., grad, grad * alpha * x.exponential());
    TANH_GRAD(grad, y) = grad * (1. - y * y);
    SIGMOID_GRAD(grad, y) = grad * y * (1. - y);
    SILU_GRAD(grad, x) = grad * sigmoid(x) * (1. + x * (1. - sigmoid(x)));
}
