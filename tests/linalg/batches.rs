//! Batches in every layout, on the test device.

use rushlight::check::gradcheck;
use rushlight::{Result, Tensor, linalg};

use super::{POSITIVE, assert_near, flipped, layouts, numbers};
use crate::common::{assert_fails, tensor};

type Solve = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// `[2, 1, 4, 4]`
fn matrices() -> Result<Tensor> {
    let a = tensor(POSITIVE);
    Tensor::stack(&[a.flip([0, 1])?.mul(3)?, a], 0)?.unsqueeze(1)
}

#[test]
fn every_solver_takes_batches_that_broadcast() -> Result<()> {
    let cholesky: Solve = |a, b| linalg::cholesky_factor(a)?.solve(b);
    let dense = matrices()?;
    for layout in layouts() {
        let a = dense.to_layout(layout)?;
        for solve in
            [linalg::solve, cholesky, linalg::lstsq, linalg::cg, linalg::bicgstab, linalg::gmres]
        {
            let b = numbers(&[3, 4, 2], 0)?;
            assert_near(&dense.matmul(&solve(&a, &b)?)?, &b.expand([2, 3, 4, 2])?, 1e-7)?;
            let b = numbers(&[2, 1, 4], 0)?;
            assert_near(&dense.matmul(&solve(&a, &b)?.unsqueeze(-1)?)?.squeeze(-1)?, &b, 1e-7)?;
        }
        let b = numbers(&[4], 0)?;
        let x = linalg::solve_triangular(&a, &b, true)?.unsqueeze(-1)?;
        assert_near(&dense.triu(0)?.matmul(&x)?.squeeze(-1)?, &b.expand([2, 1, 4])?, 1e-14)?;
        assert_near(&linalg::det(&a.flip(-1)?)?, &tensor([[93. * 81.], [93.]]), 1e-13)?;
    }
    Ok(())
}

#[test]
fn batches_have_gradients() -> Result<()> {
    for layout in layouts() {
        let inputs = [matrices()?.to_layout(layout)?, numbers(&[3, 4, 1], 0)?];
        gradcheck(
            |it| linalg::solve(&it[0], &it[1])?.add(linalg::lstsq(&flipped(&it[0])?, &it[1])?),
            &inputs,
        )?;
        gradcheck(|it| linalg::logdet(&it[0]), &inputs[..1])?;
    }
    Ok(())
}

#[test]
fn a_fault_names_its_matrix() -> Result<()> {
    let a = matrices()?.mul(tensor([1., 0.]).reshape([2, 1, 1, 1])?)?;
    assert_fails(linalg::inv(&a), &["at [1, 0] of the batch", "singular"]);
    assert_fails(linalg::solve(&a, &numbers(&[3, 1, 4, 1], 0)?), &["[2, 1, 4, 4]", "[3, 1, 4, 1]"]);
    Ok(())
}
