//! The error bounds of `docs/accuracy.md`, at every SIMD level.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, TAU};

use rushlight::DType::{self, F32, F64};
use rushlight::{Device, Result, Tensor};
use rushlight_dense::random::{Distribution, Stream};
use rushlight_dense::simd::Level;

const STREAM: Stream = Stream { seed: 1, number: 2 };
const INFINITY: f64 = f64::INFINITY;

/// A name, the op, its reference, and its bound in ulps.
type Function = (&'static str, fn(&Tensor) -> Result<Tensor>, fn(f64) -> f64, f64);

macro_rules! functions {
    ($($name:ident: $reference:expr, $ulps:literal;)*) => {
        &[$((stringify!($name), Tensor::$name, $reference, $ulps)),*]
    };
}

const FUNCTIONS: &[Function] = functions! {
    exp: libm::exp, 2.;
    expm1: libm::expm1, 3.;
    log: libm::log, 2.;
    log2: libm::log2, 3.;
    log10: libm::log10, 3.;
    log1p: libm::log1p, 2.;
    sin: libm::sin, 2.;
    cos: libm::cos, 2.;
    tan: libm::tan, 4.;
    asin: libm::asin, 3.;
    acos: libm::acos, 2.;
    atan: libm::atan, 3.;
    sinh: libm::sinh, 2.;
    cosh: libm::cosh, 2.;
    tanh: libm::tanh, 3.;
    asinh: libm::asinh, 3.;
    atanh: libm::atanh, 3.;
    erf: libm::erf, 3.;
    sigmoid: |x| times_sigmoid(1., x), 3.;
    silu: |x| times_sigmoid(x, x), 4.;
    softplus: |x| x.max(0.) + libm::log1p(libm::exp(-x.abs())), 3.;
    gelu: gelu, 8.;
};

fn times_sigmoid(factor: f64, x: f64) -> f64 {
    // Out here the sigmoid is e^x, which is subnormal sooner than the product.
    let root = libm::exp(x / 2.);
    if x < -700. { factor * root * root } else { factor / (1. + libm::exp(-x)) }
}

fn gelu(x: f64) -> f64 {
    let scaled = -x * FRAC_1_SQRT_2;
    if !(1. ..30.).contains(&scaled) {
        return x * (libm::erfc(scaled) / 2.);
    }
    // The tail magnifies what rounding takes from `scaled`.
    let lost = (-x).mul_add(FRAC_1_SQRT_2, -scaled) + x * 4.833646656726457e-17;
    if x > -37. {
        let slope = FRAC_2_SQRT_PI * libm::exp(-scaled * scaled);
        return x * (libm::erfc(scaled) - slope * lost) / 2.;
    }
    // `erfc` is subnormal sooner than the result, which has an asymptotic series.
    let series = (1..9).rev().fold(1., |sum, k| 1. - f64::from(2 * k - 1) / (x * x) * sum);
    let root = libm::exp(-x * x / 4.);
    -series * (1. - x.mul_add(x, -(x * x)) / 2.) / TAU.sqrt() * root * root
}

fn rounded(x: f64, dtype: DType) -> f64 {
    if dtype == F32 { f64::from(x as f32) } else { x }
}

fn tensor(values: &[f64], dtype: DType) -> Result<Tensor> {
    Tensor::new(values, Device::Cpu)?.to_dtype(dtype)
}

/// The logarithm of a number that is just too small for `dtype`, negated.
fn reach(dtype: DType) -> f64 {
    if dtype == F32 { 110. } else { 760. }
}

fn special_values() -> Vec<f64> {
    let edges = [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, 8_388_609.].map(f64::from);
    let plain = [0., 0.5, 1., 2., 3., INFINITY, f64::NAN];
    let wide_edges = [f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX, 4_503_599_627_370_497.];
    plain.into_iter().chain(edges).chain(wide_edges).flat_map(|x| [x, -x]).collect()
}

/// From -1 to 1.
fn signed(word: u64) -> f64 {
    word as i64 as f64 / i64::MAX as f64
}

/// Any bit pattern, and more from where functions change their form, cancel or overflow.
fn arguments(dtype: DType) -> Vec<f64> {
    let drawn = (0..1000).flat_map(|counter| {
        let [word, bits] = STREAM.words(counter);
        let (unit, power) = (signed(word), 2f64.powi((bits % 48) as i32));
        let any =
            if dtype == F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        let spread = [1., 2., 6., 15., 40., reach(dtype), power, 1. / power].map(|by| unit * by);
        spread.into_iter().chain([any, 1. + unit / power, (unit * power).round() * FRAC_PI_2])
    });
    drawn.chain(special_values()).map(|x| rounded(x, dtype)).collect()
}

/// The error, which is infinite unless the signs agree and what is not finite is the same.
fn ulps(got: f64, exact: f64, dtype: DType) -> f64 {
    let nearest = rounded(exact, dtype);
    if !(got.is_finite() && nearest.is_finite()) {
        return if got == nearest || got.is_nan() && exact.is_nan() { 0. } else { INFINITY };
    }
    let (epsilon, least) = match dtype {
        F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let power = f64::from_bits(exact.abs().max(least).to_bits() & INFINITY.to_bits());
    if got.signum() == exact.signum() { (got - exact).abs() / (power * epsilon) } else { INFINITY }
}

/// Asserts that `op` is within `bound` ulps of `exact`, and gives the same bits to an element at
/// any place of a block of any length.
fn assert_within(
    name: &str,
    bound: f64,
    operands: &[Tensor],
    exact: &[f64],
    op: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    for level in Level::available() {
        let run = |operands: &[Tensor]| level.scope(|| op(operands)?.to_vec::<f64>());
        let (dtype, all) = (operands[0].dtype(), run(operands)?);
        let case = format!("{name} in {dtype} at {}", level.name());
        for (at, (&got, &exact)) in all.iter().zip(exact).enumerate() {
            let inputs = operands.iter().map(|x| x.to_vec::<f64>().unwrap()[at]);
            let error = ulps(got, exact, dtype);
            assert!(
                error <= bound,
                "{case} of {:?}: {got:e}, not {exact:e}",
                Vec::from_iter(inputs)
            );
        }
        for len in 1..20 {
            let start = 37 * len;
            let parts: Result<Vec<_>> = operands.iter().map(|x| x.narrow(0, start, len)).collect();
            let part = run(&parts?)?;
            let is_same = part.iter().zip(&all[start..]).all(|(&a, &b)| ulps(a, b, dtype) == 0.);
            assert!(is_same, "{case} depends on the block");
        }
    }
    Ok(())
}

/// What the references' own error adds to a bound.
fn slack(dtype: DType) -> f64 {
    if dtype == F64 { 1. } else { 0. }
}

#[test]
fn functions_stay_within_their_bounds() -> Result<()> {
    for dtype in [F32, F64] {
        let x = arguments(dtype);
        let operands = [tensor(&x, dtype)?];
        for &(name, op, reference, bound) in FUNCTIONS {
            let exact: Vec<_> = x.iter().map(|&x| reference(x)).collect();
            assert_within(name, bound + slack(dtype), &operands, &exact, |x| op(&x[0]))?;
        }
    }
    Ok(())
}

/// Checks `op` on all pairs of special values, and on each argument with the `partners` that it has
/// for a number from -1 to 1.
fn assert_pairs_within(
    (name, bound, dtype): (&str, f64, DType),
    op: fn(&Tensor, &Tensor) -> Result<Tensor>,
    reference: fn(f64, f64) -> f64,
    partners: impl Fn(f64, f64) -> [f64; 3],
) -> Result<()> {
    let drawn = arguments(dtype)
        .into_iter()
        .zip(1 << 32..)
        .flat_map(|(x, counter)| partners(x, signed(STREAM.words(counter)[0])).map(|y| (x, y)));
    let special = special_values();
    let special = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
    let (x, y): (Vec<_>, Vec<_>) =
        drawn.chain(special).map(|(x, y)| (rounded(x, dtype), rounded(y, dtype))).unzip();
    let exact: Vec<_> = x.iter().zip(&y).map(|(&x, &y)| reference(x, y)).collect();
    let operands = [tensor(&x, dtype)?, tensor(&y, dtype)?];
    assert_within(name, bound, &operands, &exact, |x| op(&x[0], &x[1]))
}

#[test]
fn powers_stay_within_one_ulp() -> Result<()> {
    [F32, F64].into_iter().try_for_each(|dtype| {
        assert_pairs_within(
            ("pow", 1., dtype),
            |x, y| x.pow(y),
            f64::powf,
            |x, unit| {
                let far = unit * reach(dtype) / x.abs().ln();
                [4. * unit, far, far.round()]
            },
        )
    })
}

#[test]
fn remainders_are_rounded_once() -> Result<()> {
    let floored = |x: f64, y: f64| match x % y {
        rest if rest != 0. && (rest < 0.) != (y < 0.) => rest + y,
        rest => rest,
    };
    [F32, F64].into_iter().try_for_each(|dtype| {
        assert_pairs_within(
            ("remainder", 0.5, dtype),
            |x, y| x.remainder(y),
            floored,
            |x, unit| [unit, x / (100. * unit).round(), x / (60. * unit).exp2().round()],
        )
    })
}

#[test]
fn round_results_are_exact() -> Result<()> {
    for (dtype, level) in Level::available().into_iter().flat_map(|x| [(F32, x), (F64, x)]) {
        let check = |op: &dyn Fn(&Tensor) -> Result<Tensor>, x: &[f64], expected: &[f64]| {
            let got = level.scope(|| op(&tensor(x, dtype)?)?.to_vec::<f64>())?;
            assert_eq!(got, tensor(expected, dtype)?.to_vec::<f64>()?, "{x:?}");
            Ok::<_, rushlight::Error>(())
        };
        let limits = [0., INFINITY, -INFINITY];
        check(&Tensor::exp, &limits, &[1., INFINITY, 0.])?;
        check(&Tensor::expm1, &limits, &[0., INFINITY, -1.])?;
        check(&Tensor::tanh, &limits, &[0., 1., -1.])?;
        check(&Tensor::erf, &limits, &[0., 1., -1.])?;
        check(&Tensor::sigmoid, &limits, &[0.5, 1., 0.])?;
        check(&Tensor::gelu, &[0., 20., -50.], &[0., 20., 0.])?;
        check(&Tensor::cos, &[0., 1e-9, TAU / 2.], &[1., 1., -1.])?;
        check(&Tensor::cosh, &[0., 1e-9], &[1., 1.])?;
        check(&Tensor::asin, &[1., -1.], &[FRAC_PI_2, -FRAC_PI_2])?;
        check(&Tensor::acos, &[1., 0., -1.], &[0., FRAC_PI_2, TAU / 2.])?;
        check(&Tensor::atan, &[1., INFINITY], &[FRAC_PI_4, FRAC_PI_2])?;
        check(&Tensor::log, &[1.], &[0.])?;

        let counts: Vec<_> = (0..11).map(f64::from).collect();
        let powers_of = |base: u64| (0..11).map(|n| base.pow(n) as f64).collect::<Vec<_>>();
        check(&Tensor::log2, &powers_of(2), &counts)?;
        check(&Tensor::log10, &powers_of(10), &counts)?;
        for base in [2, 3, 5, 6, 10] {
            check(&|y| tensor(&[base as f64], dtype)?.pow(y), &counts, &powers_of(base))?;
        }
        let whole = (-255..256).map(f64::from);
        let (bases, cubes): (Vec<_>, Vec<_>) = whole.map(|x| (x, x * x * x)).unzip();
        check(&|x| x.pow(3), &bases, &cubes)?;
    }
    Ok(())
}

#[test]
fn normal_samples_are_the_box_muller_transform_of_the_stream() -> Result<()> {
    let pairs = (0..5000).flat_map(|counter| {
        let [u, v] = STREAM.words(counter).map(|word| (word >> 11) as f64 / 2f64.powi(53));
        [(TAU * v).cos(), (TAU * v).sin()].map(|x| x * (-2. * (1. - u).ln()).sqrt())
    });
    let expected: Vec<_> = pairs.take(9999).collect();
    for (dtype, level) in Level::available().into_iter().flat_map(|x| [(F32, x), (F64, x)]) {
        let got =
            level.scope(|| STREAM.sample(Distribution::Normal, &[9999], dtype, Device::Cpu))?;
        for (got, &expected) in got.to_vec::<f64>()?.into_iter().zip(&expected) {
            assert!((got - rounded(expected, dtype)).abs() < 1e-14, "{got}, not {expected}");
        }
    }
    Ok(())
}
