//! L-BFGS.

use rushlight::optim::{Lbfgs, Optimizer};
use rushlight::{Error, ErrorKind, Layout, Result, Tensor, linalg};

use crate::common::{assert_fails, flat, tensor};

fn rosenbrock(x: &Tensor) -> Result<Tensor> {
    let (head, tail) = (x.narrow(0, 0, 5)?, x.narrow(0, 1, 5)?);
    tail.sub(head.square()?)?.square()?.mul(100)?.add(head.sub(1)?.square()?)?.sum_all()
}

fn start() -> Result<Tensor> {
    tensor([-1.2, 1., -1.2, 1., -1.2, 1.]).requires_grad_(true)
}

#[test]
fn follows_a_curved_valley_in_few_evaluations() -> Result<()> {
    let (x, mut calls) = (start()?, 0);
    let first =
        Lbfgs::new([&x], 1.).max_iterations(200).tolerance_change(0.).step_with(&mut || {
            calls += 1;
            rosenbrock(&x)
        })?;
    assert_eq!(first.detach(), rosenbrock(&start()?)?.detach());
    approx::assert_abs_diff_eq!(&flat(&x)[..], &[1.; 6][..], epsilon = 1e-6);
    assert!(calls < 100, "{calls}");
    Ok(())
}

#[test]
fn resumes_from_its_state_with_the_same_bits() -> Result<()> {
    let x = start()?;
    let mut optimizer = Lbfgs::new([&x], 1.).max_iterations(6).history_size(4);
    optimizer.step_with(&mut || rosenbrock(&x))?;
    let (y, state) = (x.detach().requires_grad_(true)?, optimizer.state_dict());
    let mut resumed = Lbfgs::new([&y], 0.1).max_iterations(6).history_size(4);
    resumed.load_state_dict(&state)?;
    optimizer.step_with(&mut || rosenbrock(&x))?;
    resumed.step_with(&mut || rosenbrock(&y))?;
    assert_eq!((state.len(), flat(&x)), (9, flat(&y)));
    let other = tensor([1.]).requires_grad_(true)?;
    assert_fails(Lbfgs::new([other], 1.).load_state_dict(&state), &["old_stps.0", "[1]"]);
    Ok(())
}

#[test]
fn steps_back_from_where_the_loss_has_no_value() -> Result<()> {
    let a = tensor([[3., 0.], [0., 2.]]).to_layout(Layout::Csr)?.requires_grad_(true)?;
    let x = tensor([4f32]).requires_grad_(true)?;
    Lbfgs::new([&a, &x], 100.).max_iterations(100).step_with(&mut || {
        let log = linalg::cholesky(&a.to_dense()?)?.diagonal(0)?.log()?.sum_all()?;
        a.sum_all()?.mul(2)?.sub(log)?.add(x.mul(2)?.sub(x.log()?)?.sum_all()?)
    })?;
    approx::assert_abs_diff_eq!(&flat(&a)[..], &[0.25, 0., 0., 0.25][..], epsilon = 1e-3);
    approx::assert_abs_diff_eq!(flat(&x)[0], 0.5, epsilon = 1e-3);
    Ok(())
}

#[test]
fn a_failed_step_changes_nothing() -> Result<()> {
    let (x, mut calls) = (start()?, 0);
    let mut optimizer = Lbfgs::new([&x], 1.);
    let mut closure = || {
        calls += 1;
        if calls < 5 { rosenbrock(&x) } else { Err(Error::new(ErrorKind::Io, "no more data")) }
    };
    assert_fails(optimizer.step_with(&mut closure), &["no more data"]);
    assert_eq!((flat(&x), optimizer.state_dict().len()), (flat(&start()?), 1));
    assert_fails(optimizer.step_with(&mut || x.log()?.sum_all()), &["NaN"]);
    assert_fails(optimizer.step(), &["step_with"]);
    Ok(())
}
