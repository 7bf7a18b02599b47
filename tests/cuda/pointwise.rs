use rushlight::{DType, Device, Tensor};
use rushlight_dense::pointwise::{self, Formula, Operand, formulas::*};
use rushlight_dense::{Array, Scalar};

use super::compare::*;

const EDGES: [f64; 12] =
    [0., -0., 0.3, -0.7, 1., -1., 2.5, -3., 7., f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

#[test]
fn every_formula_agrees_on_all_combinations_of_edge_values() {
    #[rustfmt::skip]
    let by_arity: [&[&Formula]; 3] = [
        &[
            &IDENTITY, &IS_NAN, &IS_INF, &NEG, &ABS, &SIGN, &FLOOR, &CEIL, &ROUND, &TRUNC, &FRAC,
            &SQUARE, &SQRT, &RSQRT, &RECIPROCAL, &EXP, &EXPM1, &LOG, &LOG2, &LOG10, &LOG1P, &SIN,
            &COS, &TAN, &ASIN, &ACOS, &ATAN, &SINH, &COSH, &TANH, &ASINH, &ATANH, &ERF, &RELU,
            &SIGMOID, &SILU, &SOFTPLUS, &GELU,
        ],
        &[
            &ADD, &SUB, &MUL, &DIV, &POW, &REMAINDER, &MAXIMUM, &MINIMUM, &EQ, &NE, &LT,
            &LE, &GT, &GE, &LEAKY_RELU, &ELU, &RELU_GRAD, &TANH_GRAD, &SIGMOID_GRAD, &SILU_GRAD,
        ],
        &[&WHERE, &CLAMP, &LEAKY_RELU_GRAD, &ELU_GRAD],
    ];
    for (arity, formulas) in (1..).zip(by_arity) {
        for (dtype, rounding) in [(DType::F32, 1e-6), (DType::F64, 1e-14), (DType::I64, 0.)] {
            let run = |formula: &Formula, device: Device| {
                let edges = Array::from_slice(&EDGES)?.to_device(device)?.to_dtype(dtype)?;
                let along = |dim: usize| edges.reshape(&[EDGES.len(), 1, 1][..=dim]);
                let arrays = (0..arity).map(along).collect::<Result<Vec<_>, _>>()?;
                let operands: Vec<Operand<'_>> = arrays.iter().map(Into::into).collect();
                pointwise::map(formula, &operands, dtype)?.to_vec::<f64>()
            };
            for (number, formula) in formulas.iter().enumerate() {
                if !dtype.is_float() && !formula.takes_integers() {
                    continue;
                }
                let [got, expected] =
                    [GPU, Device::Cpu].map(|device| run(formula, device).unwrap());
                for (i, (a, b)) in got.into_iter().zip(expected).enumerate() {
                    let near = b.is_finite() && (a - b).abs() <= rounding * b.abs().max(1.);
                    assert!(
                        near || a == b || (a.is_nan() && b.is_nan()),
                        "formula {number} of {arity} operands, {dtype}, case {i}: {a}, not {b}"
                    );
                }
            }
        }
    }
}

#[test]
fn casts_round_and_wrap_as_on_the_cpu() {
    let mut numbers = vec![300.7, -129., 1.003_906_25, 1.000_488_281_25, 7e4, 1e-7, 3e9, 1e30];
    numbers.extend(EDGES);
    let x = Tensor::new(numbers, Device::Cpu).unwrap();
    let all = NUMBERS.into_iter().chain([DType::Bool, DType::U8, DType::I64]);
    for (from, to) in all.clone().flat_map(|from| all.clone().map(move |to| (from, to))) {
        assert_same([&x.to_dtype(from).unwrap()], |[x]| x.to_dtype(to));
    }
}

#[test]
fn strided_operands_are_read_in_place() {
    for dtype in NUMBERS {
        let (x, y) = (whole(&[5, 7, 3, 11], dtype), whole(&[3, 1, 5], dtype));
        assert_same([&x, &y], |[x, y]| x.permute([1, 2, 3, 0])?.narrow(2, 1, 9)?.mul(y)?.add(2));
        assert_same([&x], |[x]| Tensor::cat(&[&x.transpose(0, 2)?, &x.reshape([3, 7, 5, 11])?], 1));
        assert_same([&x], |[x]| x.narrow(1, 2, 0)?.add(1)?.contiguous());
    }
}

#[test]
fn packs_are_read_only_where_they_are_whole_and_aligned() {
    for dtype in [DType::F32, DType::F64, DType::BF16, DType::U8] {
        let (x, row) = (whole(&[9, 24], dtype), whole(&[24], dtype));
        for (start, len) in [(0, 24), (8, 16), (4, 8), (1, 16), (8, 7), (2, 6)] {
            let part = |x: &Tensor| x.narrow(-1, start, len);
            assert_same([&x, &row], |[x, row]| part(&x)?.mul(part(&row)?)?.add(x.narrow(1, 3, 1)?));
            assert_same([&x], |[x]| x.flatten_all()?.narrow(0, start, 8 * len + 3)?.gt(1));
            assert_same([&x], |[x]| Tensor::cat(&[&part(&x)?, &x], 1));
        }
    }
}

#[test]
fn transposes_are_turned_in_squares() {
    for dtype in [DType::F32, DType::F64, DType::F16, DType::U8] {
        let x = whole(&[3, 41, 2, 70], dtype);
        for order in [[0, 3, 2, 1], [3, 0, 2, 1], [2, 3, 0, 1]] {
            assert_same([&x], |[x]| x.narrow(3, 1, 67)?.permute(order)?.contiguous());
        }
    }
}

#[test]
fn a_write_in_place_changes_the_stamp() {
    let mut x = Array::zeros(&[1500], DType::F16, GPU).unwrap();
    let before = x.stamp();
    x.update(&ADD, &[Scalar::Int(3).into()]).unwrap();
    assert_ne!(x.stamp(), before);
    assert_eq!(x.to_vec::<f32>().unwrap(), [3.; 1500]);
}
