use rushlight::autograd::{self, BackwardOptions, SparseJacobian, no_grad};
use rushlight::check::{self, GradcheckOptions, Tolerance, assert_close_with};
use rushlight::linalg::{NewtonOptions, newton, newton_with};
use rushlight::{DType, Layout, Result, Tensor, memory};

use super::{Function, assert_same, curvature, random};
use crate::common::{assert_fails, device, flat, in_own_process, tensor};

/// Bratu's `u'' + load * exp(u) = 0` on the unit interval, with zeros at the ends.
fn bratu(u: &Tensor, load: &Tensor) -> Result<Tensor> {
    curvature(u)?.mul((u.shape()[0] + 1).pow(2))?.add(u.exp()?.mul(load)?)
}

#[test]
fn solves_bratu_in_few_steps_and_finds_no_root_beyond_the_fold() -> Result<()> {
    // The exact solution for a load of 1 is `2 ln(cosh(t / 4))` in the middle, where `t = √2 cosh(t / 4)`.
    let t = (0..50).fold(1f64, |t, _| 2f64.sqrt() * (t / 4.).cosh());
    for (dtype, size, error) in [(DType::F64, 999, 1e-7), (DType::F32, 99, 1e-5)] {
        let (guess, mut calls) = (Tensor::zeros([size], dtype, device())?, 0);
        let load = tensor(1f64).to_dtype(dtype)?;
        let counted = |u: &Tensor| bratu(u, &load).inspect(|_| calls += 1);
        let root = newton(counted, &guess)?;
        assert!((flat(&root)[size / 2] - 2. * (t / 4.).cosh().ln()).abs() < error);
        assert!(calls <= 6 && root.dtype() == dtype && !root.requires_grad(), "{calls}");
        assert_fails(
            newton(|u| bratu(u, &load.mul(4)?), &guess),
            &["linalg::newton", "iterations"],
        );
    }
    Ok(())
}

#[test]
fn the_line_search_tames_steps_that_are_too_long() -> Result<()> {
    let assert_root = |f: Function<'_>, guess: &[f64], root: &[f64]| {
        let found = newton(f, &tensor(guess.to_vec()))?;
        assert_close_with(&found, &tensor(root.to_vec()), Tolerance::new(1e-9, 1e-20))
    };
    assert_root(&|u| u.tanh(), &[3.], &[0.])?;
    assert_root(&|u| u.log(), &[50.], &[1.])?;
    assert_root(&|u| u.exp()?.sub(1e6), &[-5.], &[1e6f64.ln()])?;
    assert_root(&|u| u.square(), &[1.], &[0.])?;
    assert_root(&|u| u.square()?.sub(1), &[1e20], &[1.])?;
    // Neither the units of the equations nor those of the unknowns matter.
    assert_root(&|u| u.square()?.sub(tensor([1e10f64, 1e-10])), &[1., 1.], &[1e5, 1e-5])?;
    for weight in [1e-30, 10., 1e30] {
        let valley = |u: &Tensor| {
            Tensor::stack(&[u.i(1)?.sub(u.i(0)?.square()?)?.mul(weight)?, u.i(0)?.sub(1)?], 0)
        };
        assert_root(&valley, &[-1.2, 1.], &[1., 1.])?;
    }
    let rounded = newton(|u| u.add(0.1)?.square()?.sub(0.01), &tensor([0f64]))?;
    assert!(flat(&rounded)[0].abs() < 1e-15);
    Ok(())
}

#[test]
fn a_root_has_gradients_of_every_order() -> Result<()> {
    let matrix = tensor([[4f64, 1., 0.], [0., 3., -1.], [1., 0., 5.]]).to_layout(Layout::Csr)?;
    let inputs = [matrix, random(&[3], 0)?, random(&[3], 1)?];
    let root = |t: &[Tensor]| {
        let stiffness = t[1].exp()?;
        newton(|u| t[0].matmul(u)?.add(u.pow(3)?.mul(&stiffness)?)?.sub(t[2].sin()?), &t[2])
    };
    check::gradcheck_with(root, &inputs, GradcheckOptions::new().forward(true))?;
    check::gradgradcheck(root, &inputs)?;

    let cube = tensor(8f64).requires_grad_(true)?;
    let mut derivative = newton(|u| u.pow(3)?.sub(&cube), &tensor(1f64))?;
    for expected in [1. / 12., -1. / 144., 5. / 3456.] {
        let options = BackwardOptions::new().create_graph(true);
        derivative = autograd::grad_with(&[derivative], &[&cube], options)?.remove(0);
        assert_same(&derivative, &tensor(expected))?;
    }
    // A guess that is the root has a gradient too, and none is recorded if none is wanted.
    let exact = newton(|u| u.pow(3)?.sub(&cube), &tensor(2f64))?;
    assert_same(&autograd::grad(&[exact], &[&cube])?[0], &tensor(1. / 12.))?;
    assert!(!no_grad(|| newton(|u| u.sub(&cube), &cube))?.requires_grad());
    Ok(())
}

#[test]
fn time_steps_share_a_jacobian_and_leave_no_graph_behind() -> Result<()> {
    in_own_process(|| {
        let inputs = [random(&[6], 0)?, tensor(0.3f64)];
        let implicit = |u: &Tensor, old: &Tensor, rate: &Tensor| {
            curvature(&u.tanh()?)?.mul(rate)?.add(old)?.sub(u)
        };
        let jacobian = SparseJacobian::new(|u| implicit(u, &inputs[0], &inputs[1]), &inputs[0])?;
        let options = NewtonOptions::new().jacobian(&jacobian);
        let evolve = |t: &[Tensor]| {
            (0..3).try_fold(t[0].clone(), |old, _| {
                newton_with(|u| implicit(u, &old, &t[1]), &old, options.clone())
            })
        };
        let nodes = memory::live_nodes();
        check::gradcheck(evolve, &inputs)?;
        check::gradgradcheck_with(evolve, &inputs, GradcheckOptions::new().fast(true))?;
        assert_eq!(memory::live_nodes(), nodes);
        assert_fails(newton_with(|u| u.sub(1), &inputs[0], options), &["structure", "has changed"]);
        Ok(())
    })
}

#[test]
fn takes_any_shape_and_layout_and_closures_that_branch() -> Result<()> {
    let squares = tensor([[4f64, 0.], [9., 16.]]).to_layout(Layout::Csc)?.requires_grad_(true)?;
    let roots = newton(|u| u.square()?.sub(&squares), &squares)?;
    assert_eq!(roots.layout(), Layout::Csc);
    assert_same(&roots, &tensor([2f64, 0., 3., 4.]))?;
    assert_same(
        &autograd::grad(&[roots.sum_all()?], &[&squares])?[0],
        &tensor([1. / 4., 0., 1. / 6., 1. / 8.]),
    )?;
    assert_eq!(newton(|u| u.exp(), &random(&[0, 2], 0)?)?.shape(), [0, 2]);

    let branching = |u: &Tensor| match u.i(0)?.item::<f64>()? > 3. {
        true => u.sub(2),
        false => u.sub(1)?.add(u.flip(0)?.sub(1)?.div(2)?),
    };
    assert_same(&newton(branching, &tensor([9f64, 9.]))?, &tensor([1f64, 1.]))
}

#[test]
fn failures_say_why() -> Result<()> {
    let (one, options) = (tensor([1f64]), NewtonOptions::new);
    assert_fails(
        newton(|u| u.square()?.add(1), &one),
        &["linalg::newton", "singular after 1 iterations"],
    );
    assert_fails(
        newton(|u| u.square()?.add(1), &tensor([0.3f64])),
        &["did not converge", "no root"],
    );
    assert_fails(newton(|u| u.exp(), &one), &["did not converge", "`max_iterations`"]);
    assert_fails(newton(|u| u.neg()?.log(), &one), &["NaN", "at the guess"]);
    assert_fails(
        newton(|u| u.sub(1)?.sqrt()?.sub(1), &one),
        &["the Jacobian holds a NaN or an infinity"],
    );
    assert_fails(newton(|u| u.neg(), &tensor([1., f64::NAN])), &["the guess holds"]);
    assert_fails(newton(|u| u.repeat(2), &one), &["2 numbers for 1 unknowns", "least_squares"]);
    assert_fails(newton(|u| u.neg(), &one.to_dtype(DType::F16)?), &["f32 or f64"]);
    assert_fails(newton(|u| u.i(3), &one), &["in its closure", "out of range"]);
    assert_fails(newton_with(|u| u.neg(), &one, options().tolerance(f64::NAN)), &["tolerance"]);
    assert_fails(newton_with(|u| u.neg(), &one, options().residual(-1.)), &["residual"]);
    assert_fails(
        newton_with(|u| u.neg(), &one, options().max_iterations(0)),
        &["after 0 iterations"],
    );
    assert_eq!(flat(&newton_with(|u| u.exp(), &one, options().residual(0.2))?), [-2.]);
    Ok(())
}

#[test]
fn short_steps_beside_a_pole_are_no_root() -> Result<()> {
    let guess = tensor([1. + 1e-12]);
    let root = newton(|u| u.sub(1)?.log()?.add(3), &guess)?;
    assert_close_with(&root, &tensor([1. + (-3f64).exp()]), Tolerance::new(1e-12, 0.))?;
    assert_fails(newton(|u| u.sub(1)?.reciprocal(), &guess), &["did not converge"]);
    Ok(())
}
