//! Gradients of the solves, to second order.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::check::{gradcheck, gradgradcheck};
use rushlight::linalg::{self, IterativeOptions, LstsqOptions, System, TriangularOptions};
use rushlight::{Device, Layout, Result, Tensor};

use super::{CPU, GENERAL, POSITIVE, SIDES, layouts};
use crate::common::{device, flat};

/// Both checks, in every layout, with one right-hand side and with two.
fn check(
    matrix: [[f64; 4]; 4],
    device: Device,
    solve: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<()> {
    let (matrix, many) = (Tensor::new(matrix, device)?, Tensor::new(SIDES, device)?);
    let f = |inputs: &[Tensor]| solve(&inputs[0], &inputs[1]);
    for layout in layouts() {
        for b in [&many, &many.select(1, 0)?] {
            let inputs = [&matrix.to_layout(layout)?, b];
            gradcheck(f, &inputs)?;
            gradgradcheck(f, &inputs)?;
        }
    }
    Ok(())
}

/// A check moves one entry at a time, which would break the symmetry.
fn symmetric(a: &Tensor) -> Result<Tensor> {
    a.add(a.t()?)
}

#[test]
fn lu() -> Result<()> {
    check(GENERAL, CPU, linalg::solve)?;
    check(GENERAL, CPU, |a, b| {
        let lu = linalg::lu_factor(a)?;
        lu.solve_transposed(&lu.solve(b)?)
    })
}

#[test]
fn cholesky() -> Result<()> {
    check(POSITIVE, CPU, |a, b| linalg::cholesky_factor(&symmetric(a)?)?.solve(b))
}

#[test]
fn triangular() -> Result<()> {
    (0..8).try_for_each(|case| {
        let [upper, transpose, unit] = [1, 2, 4].map(|bit| case & bit != 0);
        let options = TriangularOptions::new().transpose(transpose).unitriangular(unit);
        check(POSITIVE, CPU, |a, b| linalg::solve_triangular_with(a, b, upper, options))
    })
}

#[test]
fn iterative() -> Result<()> {
    let options = IterativeOptions::new().tolerance(1e-13);
    check(POSITIVE, device(), |a, b| linalg::cg_with(&symmetric(a)?, b, options))?;
    check(GENERAL, device(), |a, b| linalg::bicgstab_with(a, b, options))?;
    check(GENERAL, device(), |a, b| System::new(a).options(options).guess(b).gmres(b))
}

#[test]
fn a_closure_in_place_of_the_matrix() -> Result<()> {
    let options = IterativeOptions::new().tolerance(1e-13);
    check(GENERAL, device(), |a, b| System::from_fn(|x| a.matmul(x)).options(options).gmres(b))?;
    check(POSITIVE, device(), |a, b| {
        System::from_fn(|x| a.t()?.matmul(&a.matmul(x)?)).options(options).cg(b)
    })
}

#[test]
fn least_squares() -> Result<()> {
    for options in [0., 0.7].map(|damping| LstsqOptions::new().damping(damping)) {
        check(GENERAL, CPU, |a, b| linalg::lstsq_with(&a.narrow(1, 0, 3)?, b, options))?;
        check(GENERAL, CPU, |a, b| {
            linalg::lstsq_with(&a.narrow(0, 0, 3)?, &b.narrow(0, 0, 3)?, options)
        })?;
    }
    Ok(())
}

#[test]
fn determinants_to_third_order() -> Result<()> {
    for layout in layouts() {
        let a = Tensor::new(GENERAL, device())?.to_layout(layout)?;
        gradcheck(|a| linalg::det(&a[0]), &[&a])?;
        let slope = |a: &[Tensor]| {
            let a = a[0].clone().requires_grad_(true)?;
            let log = autograd::enable_grad(|| linalg::slogdet(&a))?.1;
            Ok(autograd::grad_with(&[log], &[&a], BackwardOptions::new().create_graph(true))?
                .remove(0))
        };
        gradcheck(slope, &[&a])?;
        gradgradcheck(slope, &[&a])?;
    }
    Ok(())
}

#[test]
fn duplicates_get_the_gradient_of_their_position() -> Result<()> {
    let values = Tensor::new([3., 2., 1.], CPU)?.requires_grad_(true)?;
    let a = Tensor::sparse_coo(&Tensor::new([[1i64, 0, 1]; 2], CPU)?, &values, [2, 2])?;
    let x = linalg::solve(&a, &Tensor::new([2., 4.], CPU)?)?;
    assert_eq!(x.grad_fn().unwrap().name(), "LinalgSolveExBackward0");
    x.sum_all()?.backward()?;
    assert_eq!(flat(&values.grad().unwrap()), [-0.25, -0.5, -0.25]);
    Ok(())
}

#[test]
fn a_factorization_keeps_the_values_that_it_saw() -> Result<()> {
    let a = Tensor::new([[2., 0.], [0., 4.]], CPU)?.to_layout(Layout::Csr)?.requires_grad_(true)?;
    let (b, lu) = (Tensor::new([2., 4.], CPU)?, linalg::lu_factor(&a)?);
    a.set_data(&a.mul(2.)?)?;
    assert_eq!(flat(&linalg::solve(&a, &b)?), [0.5, 0.5]);
    for _ in 0..2 {
        let x = lu.solve(&b)?;
        assert_eq!(flat(&x), [1., 1.]);
        x.sum_all()?.backward()?;
    }
    assert_eq!(flat(&a.grad().unwrap().values()?), [-1., -0.5]);
    Ok(())
}
