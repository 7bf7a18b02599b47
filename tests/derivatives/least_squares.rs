use rushlight::check::{self, GradcheckOptions, Tolerance, assert_close_with};
use rushlight::linalg::{self, NewtonOptions, least_squares, least_squares_with};
use rushlight::{DType, Result, Tensor};

use super::{Function, assert_same, curvature, random};
use crate::common::{assert_fails, device, flat, tensor};

#[track_caller]
fn assert_minimum(f: Function<'_>, guess: &[f64], expected: &[f64], error: f64) -> Result<()> {
    let found = least_squares(f, &tensor(guess.to_vec()))?;
    assert_close_with(&found, &tensor(expected.to_vec()), Tolerance::new(error, 1e-12))
}

/// Problems of Moré, Garbow and Hillstrom (1981), from their starting points.
#[test]
fn finds_the_minima_of_standard_problems() -> Result<()> {
    let rosenbrock =
        |u: &Tensor| Tensor::stack(&[u.i(1)?.sub(u.i(0)?.square()?)?.mul(10)?, u.i(0)?.sub(1)?], 0);
    assert_minimum(&rosenbrock, &[-1.2, 1.], &[1., 1.], 1e-10)?;
    let badly_scaled = |u: &Tensor| {
        Tensor::cat(&[u.sub(tensor([1e6, 2e-6f64]))?, u.i(..1)?.mul(u.i(1..)?)?.sub(2)?], 0)
    };
    assert_minimum(&badly_scaled, &[1., 1.], &[1e6, 2e-6], 1e-10)?;
    let powell = |u: &Tensor| {
        let inner =
            tensor([[1., 10., 0., 0.], [0., 0., 1., -1.], [0., 1., -2., 0.], [1., 0., 0., -1f64]])
                .matmul(u)?;
        inner.pow(tensor([1., 1., 2., 2f64]))?.mul(tensor([1., 5., 1., 10f64]).sqrt()?)
    };
    let singular = least_squares(powell, &tensor([3f64, -1., 0., 1.]))?;
    assert!(flat(&singular).iter().all(|it| it.abs() < 1e-7), "{singular}");
    // Its residuals stay large, and its Jacobian is singular at the minimum.
    let steps = Tensor::arange(1, 11, DType::F64, device())?;
    let jennrich =
        |u: &Tensor| steps.add(1)?.mul(2)?.sub(u.unsqueeze(1)?.mul(&steps)?.exp()?.sum(0)?);
    assert_minimum(&jennrich, &[0.3, 0.4], &[0.257_825_2; 2], 1e-6)
}

#[test]
fn a_short_step_is_not_taken_for_the_end() -> Result<()> {
    assert_minimum(&|u| u.exp()?.sub(2), &[50.], &[2f64.ln()], 1e-12)?;
    assert_minimum(&|u| u.log(), &[50.], &[1.], 1e-12)?;
    assert_minimum(&|u| u.mul(1e-150)?.sub(1e-150), &[0.], &[1.], 1e-12)?;
    assert!(flat(&least_squares(|u| u.square()?.add(1), &tensor([3f64]))?)[0].abs() < 1e-6);

    // The weakest direction of this matrix is 1e-5 of its strongest.
    let ones = Tensor::ones([500], DType::F64, device())?;
    let load = curvature(&ones)?;
    assert_same(&least_squares(|u| curvature(u)?.sub(&load), &ones.zeros_like()?)?, &ones)?;
    let single = least_squares(|u| u.square()?.sub(tensor([3f32, 5.])), &tensor([1f32]))?;
    check::assert_close(&single, &tensor([2f32]))
}

#[test]
fn a_minimum_has_gradients_though_residuals_remain() -> Result<()> {
    let inputs = [tensor([0f64, 0.5, 1., 2.]), tensor([2.2f64, 1., 0.9, 0.2])];
    let fitted = |t: &[Tensor]| {
        let misfit = |u: &Tensor| t[0].mul(u.i(1)?)?.exp()?.mul(u.i(0)?)?.sub(&t[1]);
        least_squares_with(misfit, &tensor([1f64, 0.]), NewtonOptions::new().tolerance(1e-14))
    };
    check::gradcheck_with(fitted, &inputs, GradcheckOptions::new().forward(true))?;
    check::gradgradcheck_with(fitted, &inputs, GradcheckOptions::new().fast(true)).map(drop)
}

#[test]
fn fits_through_a_root() -> Result<()> {
    let load = random(&[8], 0)?;
    let state = |c: &Tensor| {
        linalg::newton(|u| curvature(u)?.sub(u.pow(3)?.mul(c.exp()?)?)?.add(&load), &load)
    };
    let measured = state(&tensor([0.7f64]))?;
    assert_minimum(&|c| state(c)?.sub(&measured), &[0.], &[0.7], 1e-9)
}

#[test]
fn failures_say_why() -> Result<()> {
    let (total, guess) = (tensor(4f64).requires_grad_(true)?, tensor([1f64, 1.]));
    let any = least_squares(|u| u.sum_all()?.sub(&total), &guess)?;
    assert_same(&any, &tensor([2f64, 2.]))?;
    assert_fails(any.sum_all()?.backward(), &["LeastSquaresBackward", "has no gradient"]);

    let walled = least_squares(|u| u.gt(0.5)?.where_cond(u, f64::NAN), &guess);
    assert_fails(walled, &["linalg::least_squares", "did not converge", "NaN nearby"]);
    let hurried =
        least_squares_with(|u| u.exp()?.sub(9), &guess, NewtonOptions::new().max_iterations(2));
    assert_fails(hurried, &["after 2 iterations", "`max_iterations`"]);
    assert_same(&least_squares(|u| u.i(..0), &guess)?, &guess)?;
    assert_same(&least_squares(|_| Ok(guess.clone()), &guess)?, &guess)?;
    assert_eq!(least_squares(|_| Ok(guess.clone()), &random(&[0], 0)?)?.shape(), [0]);
    Ok(())
}

#[test]
fn short_steps_beside_a_pole_are_no_minimum() -> Result<()> {
    assert_minimum(&|u| u.sub(1)?.log()?.add(3), &[1. + 1e-12], &[1. + (-3f64).exp()], 1e-10)
}
