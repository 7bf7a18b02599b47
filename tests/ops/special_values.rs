//! Zeros, ties, NaN and the ends of the range, which the table's operands avoid.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::check::{GradcheckOptions, gradcheck, gradcheck_with, gradgradcheck};
use rushlight::{DType, Layout, Result, Tensor, sparse};

use super::checks::assert_same;
use super::samples::numbers;
use crate::common::{LAYOUTS, assert_fails, flat, tensor};

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn atan2_in_every_quadrant_and_at_the_ends() -> Result<()> {
    let all = [0., -0., 1., -3., 1e-30, -1e30, INF, -INF, NAN];
    let expected: Vec<_> = all.iter().flat_map(|y| all.map(|x| y.atan2(x))).collect();
    for dtype in [DType::F32, DType::F64] {
        let x = tensor(all).to_dtype(dtype)?;
        assert_same(&x.unsqueeze(1)?.atan2(&x)?.flatten_all()?, &tensor(expected.clone()), dtype)?;
    }
    let y = tensor([0., 1e200]).requires_grad_(true)?;
    assert_eq!(
        flat(&autograd::grad(&[y.atan2(y.detach())?.sum_all()?], &[&y])?[0]),
        [0., 0.5 / 1e200]
    );
    Ok(())
}

#[test]
fn floor_divide_is_that_of_python() -> Result<()> {
    let (a, b) = (
        tensor([1., -1., 6., -5., 5., 1e300, -1., 0., INF]),
        tensor([0.1, 0.1, -3., INF, INF, 0.5, 0., 0., 2.]),
    );
    assert_same(
        &a.floor_divide(b)?,
        &tensor([9., -10., -2., -1., 0., 2e300, -INF, NAN, NAN]),
        DType::F64,
    )?;
    let (a, b) = (tensor([7, -7, 7, -7, i64::MIN, i64::MAX]), tensor([2i64, 2, -2, -2, -1, 1]));
    assert_eq!(a.floor_divide(b)?.to_vec::<i64>()?, [3, -4, -4, 3, i64::MIN, i64::MAX]);
    assert_fails(a.floor_divide(0), &["floor_divide", "zero"]);
    Ok(())
}

#[test]
fn a_product_with_zeros_has_every_derivative() -> Result<()> {
    let x = tensor([
        [2., 0., 3., -1., 5.],
        [0., 4., 0., 2., 1.],
        [0., 0., 0., 3., 2.],
        [1., 2., 3., 4., 5.],
    ]);
    let slope = |x: &[Tensor]| {
        let x = x[0].clone().requires_grad_(true)?;
        let y = autograd::enable_grad(|| x.prod(1)?.sum_all())?;
        Ok(autograd::grad_with(&[y], &[&x], BackwardOptions::new().create_graph(true))?.remove(0))
    };
    assert_eq!(
        flat(&slope(std::slice::from_ref(&x))?)[..10],
        [0., -30., 0., 0., 0., 0., 0., 0., 0., 0.]
    );
    gradgradcheck(slope, &[&x])?;
    assert_eq!(flat(&x.to_layout(Layout::Csc)?.prod(1)?), [0., 0., 0., 120.]);
    assert_eq!(flat(&x.narrow(1, 0, 0)?.prod(1)?), [1.; 4]);
    assert_eq!(flat(&tensor(vec![-1i32; 100_001]).prod_all()?), [-1.]);
    Ok(())
}

#[test]
fn medians_and_searches_with_ties_and_nan() -> Result<()> {
    let x = tensor([[3., 1., 3., 3., 9.], [1., NAN, 0., NAN, 2.]]).requires_grad_(true)?;
    let (values, positions) = x.median(1)?;
    assert_same(&values, &tensor([3., NAN]), DType::F64)?;
    assert_eq!(flat(&positions), [0., 1.]);
    let shares = autograd::grad(&[x.select(0, 0)?.median_all()?.mul(3)?], &[&x])?.remove(0);
    assert_eq!(flat(&shares)[..5], [1., 0., 1., 1., 0.]);
    assert_fails(x.narrow(1, 0, 0)?.median(1), &["empty"]);

    let (sorted, values) = (tensor([1., 3., 3., INF, NAN]), tensor([0., 3., INF, NAN]));
    assert_eq!(flat(&sorted.searchsorted(&values)?), [0., 1., 3., 4.]);
    assert_eq!(flat(&sorted.searchsorted_with(&values, true)?), [0., 3., 4., 5.]);
    assert_eq!(flat(&tensor([1i64, 2]).searchsorted(&tensor(1.5))?), [1.]);
    assert_fails(x.searchsorted(&values), &["[2, 5]", "[4]"]);

    let many = numbers(&[3, 5001], 0)?;
    let (sorted, order) = many.sort(1, false)?;
    assert_eq!(many.median(1)?.1, order.select(1, 2500)?);
    assert_eq!(sorted.searchsorted(&many)?, order.argsort(1, false)?);
    Ok(())
}

#[test]
fn diags_in_every_layout() -> Result<()> {
    let diagonals = [tensor([1., 2.]), tensor(5.), tensor([7.]), tensor(9.)];
    for layout in LAYOUTS {
        let build =
            |diagonals: &[Tensor]| sparse::diags(diagonals, &[2, 0, -1, i64::MIN], [2, 4], layout);
        let a = build(&diagonals)?;
        assert_eq!((a.layout(), flat(&a)), (layout, vec![5., 0., 1., 0., 7., 5., 0., 2.]));
        gradcheck(build, &diagonals)?;
    }
    assert_fails(sparse::diags(&diagonals[..1], &[0], [3, 3], Layout::Csr), &["3 elements", "[2]"]);
    assert_fails(sparse::diags(&diagonals[1..3], &[1, 1], [3, 3], Layout::Csr), &["twice"]);
    Ok(())
}

#[test]
fn the_faster_ways_of_cross_and_kron_agree_with_the_general_ones() -> Result<()> {
    let inputs = [numbers(&[2, 4, 3], 0)?, numbers(&[2, 1, 3], 1)?];
    let [a, b] = inputs.each_ref().map(|x| x.transpose(0, -1));
    let general = a?.cross(&b?, 0)?.transpose(0, -1)?;
    assert_same(&inputs[0].cross(&inputs[1], -1)?, &general, DType::F64)?;
    gradcheck(|x| x[0].cross(&x[1], -1), &inputs)?;
    gradgradcheck(|x| x[0].cross(&x[1], -1), &inputs)?;

    let (a, b) = (numbers(&[9, 2], 0)?, numbers(&[2, 4, 3], 1)?);
    assert_same(&a.kron(&b)?, &a.to_layout(Layout::Coo)?.kron(&b)?, DType::F64)?;
    let options = GradcheckOptions::new().fast(true);
    gradcheck_with(|x| x[0].kron(&x[1]), &[a, b], options).map(drop)
}

#[test]
fn an_integer_exponent_does_not_wrap_in_the_gradient() -> Result<()> {
    let x = tensor([3f32, 3.]).requires_grad_(true)?;
    let total = x.pow(tensor([0u8, 2]))?.sum_all()?;
    assert_eq!(flat(&autograd::grad(&[total], &[&x])?[0]), [0., 6.]);
    Ok(())
}

#[test]
fn norms_below_one_take_zeros_and_nan() -> Result<()> {
    assert_eq!(flat(&tensor([NAN, 0., -2.]).norm_all(0.)?), [2.]);
    let x = tensor([[0f64, 2.], [2., 2.]]).requires_grad_(true)?;
    let norms = x.norm(-1., 1)?;
    assert_eq!(flat(&norms), [0., 1.]);
    assert_eq!(flat(&autograd::grad(&[norms.sum_all()?], &[&x])?[0]), [0., 0., 0.25, 0.25]);
    Ok(())
}

#[test]
fn a_remainder_follows_its_divisor_by_the_exact_quotient() -> Result<()> {
    // 1 / 0.1 is rounded up to 10.
    let divisors = tensor([0.1, -INF]).requires_grad_(true)?;
    let total = tensor([1f64, 1.]).remainder(&divisors)?.sum_all()?;
    assert_eq!(flat(&autograd::grad(&[total], &[&divisors])?[0]), [-9., 1.]);
    Ok(())
}

#[test]
fn atan2_is_flat_at_infinity() -> Result<()> {
    let y = tensor([INF, 1., -INF]).requires_grad_(true)?;
    let x = tensor([1., INF, INF]).requires_grad_(true)?;
    for gradient in autograd::grad(&[y.atan2(&x)?.sum_all()?], &[&y, &x])? {
        assert_eq!(flat(&gradient), [0.; 3]);
    }
    Ok(())
}
