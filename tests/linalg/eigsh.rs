//! A few eigenpairs.

use rushlight::check::{GradcheckOptions, gradcheck_with, gradgradcheck_with};
use rushlight::linalg::{self, EigshOptions};
use rushlight::{DType, Layout, Result, Tensor, autograd, sparse};

use super::{CPU, assert_near, laplacian, layouts, second_difference};
use crate::common::{assert_fails, device, flat};

/// The pairs are orthonormal eigenpairs, and their values are `k` of all from the `first` on.
#[track_caller]
fn assert_pairs(a: &Tensor, k: usize, options: EigshOptions, first: usize) -> Result<()> {
    let (values, vectors) = linalg::eigsh_with(a, k, options)?;
    assert_near(&values, &linalg::eigvalsh(&a.to_dense()?)?.narrow(0, first, k)?, 1e-10)?;
    assert_near(&a.matmul(&vectors)?, &vectors.mul(&values)?, 1e-9)?;
    assert_near(&vectors.t()?.matmul(&vectors)?, &Tensor::eye(k, DType::F64, a.device())?, 1e-10)
}

#[test]
fn finds_either_end_and_the_pairs_near_a_shift() -> Result<()> {
    for side in [4, 10] {
        let (mesh, options) = (laplacian(side, 0., device())?, EigshOptions::new());
        let all = flat(&linalg::eigvalsh(&mesh.to_dense()?)?);
        for layout in layouts().step_by(if device() == CPU { 1 } else { 5 }) {
            let a = mesh.to_layout(layout)?;
            assert_pairs(&a, 3, options, 0)?;
            assert_pairs(&a, 3, options.largest(true), all.len() - 3)?;
            assert_pairs(&a, 3, options.shift(0.), 0)?;
            assert_pairs(&a, 3, options.shift((all[7] + all[9]) / 2.), 7)?;
            assert_pairs(&a, 2, options.shift(1e30), all.len() - 2)?;
        }
    }
    Ok(())
}

#[test]
fn finds_every_copy_of_a_repeated_eigenvalue() -> Result<()> {
    let (line, eye) = (second_difference(12, CPU)?, sparse::eye(12, Layout::Csr, DType::F64, CPU)?);
    let grid = line.kron(&eye)?.add(eye.kron(&line)?)?;
    let islands = sparse::block_diag(&[&laplacian(5, 0., CPU)?; 7])?;
    for a in [grid, islands, eye.kron(&eye)?, eye.kron(&eye)?.mul(0.)?] {
        for a in [a.to_dense()?, a] {
            assert_pairs(&a, 9, EigshOptions::new(), 0)?;
            assert_pairs(&a, 9, EigshOptions::new().shift(0.), 0)?;
            assert_pairs(&a, 6, EigshOptions::new().largest(true), a.size(0)? - 6)?;
        }
    }
    Ok(())
}

#[test]
fn a_long_chain_at_any_scale() -> Result<()> {
    let size = 20_000;
    let angles = Tensor::arange(1, 4, DType::F64, CPU)?
        .mul(std::f64::consts::FRAC_PI_2 / (size as f64 + 1.))?;
    for scale in [1., 1e200, 1e-200] {
        let values = linalg::eigsh(&second_difference(size, CPU)?.mul(scale)?, 3)?.0.div(scale)?;
        assert_near(&values.div(angles.sin()?.square()?.mul(4)?)?, &values.ones_like()?, 1e-7)?;
    }
    Ok(())
}

#[test]
fn gradients_are_those_of_all_pairs_and_of_differences() -> Result<()> {
    let (mesh, options) = (laplacian(9, 0., CPU)?.requires_grad_(true)?, EigshOptions::new());
    let inner = flat(&linalg::eigvalsh(&mesh.to_dense()?)?.narrow(0, 20, 2)?.mean_all()?)[0];
    let join =
        |values: &Tensor, vectors: &Tensor| Tensor::cat(&[values, &vectors.flatten_all()?], 0);
    // A dense matrix is never inverted unasked.
    for (options, first, is_dense) in [
        (options, 0, false),
        (options, 0, true),
        (options.largest(true), 79, true),
        (options.shift(inner), 20, false),
    ] {
        let f = |a: &[Tensor]| {
            let a = a[0].add(a[0].t()?)?.mul(0.5)?;
            let (values, vectors) =
                linalg::eigsh_with(&if is_dense { a.to_dense()? } else { a }, 2, options)?;
            join(&values, &vectors)
        };
        let (values, vectors) = linalg::eigh(&mesh.to_dense()?)?;
        let both = [
            f(std::slice::from_ref(&mesh))?,
            join(&values.narrow(0, first, 2)?, &vectors.narrow(1, first, 2)?)?,
        ];
        assert_near(&both[0], &both[1], 1e-9)?;
        let [got, expected] = both.map(|y| autograd::grad(&[y.exp()?.sum_all()?], &[&mesh]));
        assert_near(&got?[0], &expected?[0], 1e-7)?;
        gradcheck_with(f, &[&mesh], GradcheckOptions::new().fast(true))?;
        gradgradcheck_with(f, &[&mesh], GradcheckOptions::new().fast(true))?;
    }
    Ok(())
}

#[test]
fn faults_are_named() -> Result<()> {
    for side in [3, 7] {
        let twins = sparse::block_diag(&[&laplacian(side, 1., CPU)?; 2])?.requires_grad_(true)?;
        let (values, vectors) = linalg::eigsh(&twins, 1)?;
        assert_fails(values.sum_all()?.backward(), &["eigenvalue", "repeated"]);
        assert_eq!(vectors.grad_fn().unwrap().name(), "EigshBackward0");
        assert_fails(linalg::eigsh(&twins, 2)?.1.sum_all()?.backward(), &["repeated"]);
        linalg::eigsh(&twins, 2)?.0.sum_all()?.backward()?;
        approx::assert_relative_eq!(
            flat(&twins.grad().unwrap().diagonal(0)?.sum_all()?)[0],
            2.,
            max_relative = 1e-9
        );
        assert_fails(linalg::eigsh(&twins.tril(0)?, 1), &["linalg::eigsh", "not symmetric"]);
    }
    let (a, options) = (laplacian(12, 0., CPU)?, EigshOptions::new());
    assert_fails(
        linalg::eigsh_with(&a, 2, options.max_iterations(9)),
        &["did not converge", "9 iterations"],
    );
    assert_fails(linalg::eigsh_with(&a, 2, options.shift(f64::NAN)), &["shift"]);
    assert_fails(linalg::eigsh(&a, 145), &["144", "145"]);
    assert_fails(linalg::eigsh(&a.mul(f64::NAN)?, 1), &["NaN"]);
    Ok(())
}
