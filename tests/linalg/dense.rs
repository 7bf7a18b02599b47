//! The factorisations of dense matrices.

use rushlight::check::{gradcheck, gradgradcheck};
use rushlight::linalg::{self, SvdOptions};
use rushlight::{DType, Layout, Result, Tensor, autograd};

use super::{assert_near, flipped, numbers};
use crate::common::{assert_fails, device, flat, tensor};

fn thin_svd(a: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    linalg::svd_with(a, SvdOptions::new().full_matrices(false))
}

fn eye(size: usize) -> Result<Tensor> {
    Tensor::eye(size, DType::F64, device())
}

#[track_caller]
fn assert_orthonormal(q: &Tensor) -> Result<()> {
    let gram = flipped(q)?.matmul(q)?;
    assert_near(&gram, &eye(q.size(-1)?)?.expand(gram.shape())?, 1e-12)
}

#[test]
fn factors_multiply_to_their_matrix() -> Result<()> {
    for shape in [
        [3, 1, 1],
        [40, 2, 2],
        [700, 3, 3],
        [2, 5, 3],
        [2, 3, 5],
        [2, 13, 13],
        [1, 150, 70],
        [1, 140, 140],
        [0, 3, 3],
        [2, 0, 3],
        [2, 0, 0],
    ] {
        let full = numbers(&shape, 1)?;
        let repeats = full.index_select(
            -1,
            &Tensor::arange(0, shape[2], DType::I64, device())?.floor_divide(3)?,
        )?;
        for (a, scale) in [
            (&full, 1.),
            (&full, 1e200),
            (&full, 1e-200),
            (&repeats, 1.),
            (&full.zeros_like()?, 1.),
        ] {
            let scaled = a.mul(scale)?;
            let (q, r) = linalg::qr(&scaled)?;
            assert_orthonormal(&q)?;
            assert_near(&q.matmul(&r.triu(0)?)?.div(scale)?, a, 1e-11)?;
            let (u, s, vh) = thin_svd(&scaled)?;
            assert_near(&u.mul(s.div(scale)?.unsqueeze(-2)?)?.matmul(&vh)?, a, 1e-11)?;
            assert_near(
                &linalg::svdvals(&scaled)?.div(scale)?,
                &s.sort(-1, true)?.0.div(scale)?,
                1e-11,
            )?;
            let (u, _, vh) = linalg::svd(&scaled)?;
            [u, vh].iter().try_for_each(assert_orthonormal)?;

            let gram = a.matmul(&flipped(a)?)?;
            let (values, v) = linalg::eigh(&gram.mul(scale)?)?;
            assert_orthonormal(&v)?;
            assert_near(
                &v.mul(values.div(scale)?.unsqueeze(-2)?)?.matmul(&flipped(&v)?)?,
                &gram,
                1e-10,
            )?;
            assert_near(&linalg::eigvalsh(&gram)?, &values.sort(-1, false)?.0.div(scale)?, 1e-10)?;
            let positive = gram.add(eye(shape[1])?)?;
            let l = linalg::cholesky(&positive.mul(scale)?)?;
            assert_near(&l.tril(0)?.matmul(&flipped(&l)?)?.div(scale)?, &positive, 1e-11)?;
            let uneven = positive.flip(-1)?.mul(scale)?;
            assert_near(
                &linalg::inv(&uneven)?.matmul(&uneven)?,
                &eye(shape[1])?.expand(gram.shape())?,
                1e-10,
            )?;
            let log = l.diagonal_with(0, -2, -1)?.log()?.sum(-1)?.mul(2)?;
            assert_near(&linalg::slogdet(&uneven)?.1, &log, 1e-11)?;
        }
    }
    Ok(())
}

fn check(shape: &[usize], f: impl Fn(&Tensor) -> Result<Vec<Tensor>>) -> Result<()> {
    let joined = |inputs: &[Tensor]| {
        Tensor::cat(&f(&inputs[0])?.iter().map(Tensor::flatten_all).collect::<Result<Vec<_>>>()?, 0)
    };
    gradcheck(joined, &[numbers(shape, 2)?])?;
    gradgradcheck(joined, &[numbers(shape, 2)?]).map(drop)
}

#[test]
fn gradients_to_second_order() -> Result<()> {
    for shape in [[2, 3, 3], [1, 4, 2], [1, 2, 4]] {
        check(&shape, |a| linalg::qr(a).map(|(q, r)| vec![q, r]))?;
        check(&shape, |a| thin_svd(a).map(|(u, s, vh)| vec![u, s, vh]))?;
        check(&shape, |a| Ok(vec![linalg::svdvals(a)?]))?;
    }
    let positive = |a: &Tensor| a.matmul(&flipped(a)?)?.add(eye(3)?);
    check(&[2, 3, 3], |a| Ok(vec![linalg::inv(a)?, linalg::det(a)?, linalg::slogdet(a)?.1]))?;
    check(&[2, 3, 3], |a| {
        Ok(vec![linalg::cholesky(&positive(a)?)?, linalg::eigvalsh(&positive(a)?)?])
    })?;
    check(&[2, 3, 3], |a| {
        linalg::eigh(&positive(a)?).map(|(values, vectors)| vec![values, vectors])
    })?;
    // One element at a time, which leaves the matrix not quite symmetric.
    gradcheck(
        |a| linalg::cholesky(&a[0])?.add(linalg::eigh(&a[0])?.1),
        &[positive(&numbers(&[3, 3], 0)?)?],
    )
    .map(drop)
}

#[test]
fn a_singular_matrix_has_a_determinant_with_a_gradient() -> Result<()> {
    let a = tensor([[1., 2., 3.], [4., 5., 6.], [7., 8., 9.]]);
    gradcheck(|a| linalg::det(&a[0]), &[&a])?;
    gradgradcheck(|a| linalg::det(&a[0]), &[&a])?;
    let (sign, log) = linalg::slogdet(&a.zeros_like()?)?;
    assert_eq!((flat(&sign), flat(&log)), (vec![0.], vec![f64::NEG_INFINITY]));
    Ok(())
}

#[test]
fn a_gradient_that_does_not_exist_is_an_error() -> Result<()> {
    let q = linalg::qr(&numbers(&[3, 3], 0)?)?.0;
    let a = q.mul(tensor([2., 2., 5.]))?.matmul(&q.t()?)?.requires_grad_(true)?;
    let gradient = |y: Tensor| autograd::grad(&[y.sum_all()?], &[&a]).map(|mut all| all.remove(0));
    assert_fails(gradient(linalg::eigh(&a)?.0.select(0, 0)?), &["LinalgEighBackward0", "repeated"]);
    assert_fails(gradient(linalg::eigh(&a)?.1.select(1, 1)?), &["eigenvalue", "repeated"]);
    assert_fails(gradient(linalg::svd(&a)?.0), &["singular value", "repeated"]);
    assert_fails(gradient(linalg::svd(&a.narrow(1, 0, 1)?)?.0), &["not unique", "full_matrices"]);
    assert_fails(gradient(linalg::qr(&a.narrow(1, 0, 1)?.expand([3, 2])?)?.0), &["dependent"]);

    assert_near(&gradient(linalg::eigvalsh(&a)?.square()?)?, &a.mul(2)?, 1e-12)?;
    assert_near(&gradient(linalg::svdvals(&a)?)?, &eye(3)?, 1e-12)?;
    gradcheck(|a| linalg::eigh(&a[0])?.1.select(1, 2), &[&a]).map(drop)
}

#[test]
fn faults_are_named() -> Result<()> {
    let a = tensor([[1., 2.], [2., 1.]]);
    assert_fails(linalg::cholesky(&a), &["linalg::cholesky", "indefinite"]);
    assert_fails(linalg::eigh(&a.tril(0)?), &["not symmetric"]);
    assert_fails(linalg::logdet(&a), &["negative", "slogdet"]);
    assert_fails(linalg::svd(&a.div(0.)?), &["linalg::svd", "infinity"]);
    assert_fails(linalg::qr(&a.select(0, 0)?), &["matrix", "[2]"]);
    assert_fails(linalg::det(&a.to_dtype(DType::F16)?), &["f32 or f64"]);
    assert_fails(linalg::eigh(&a.to_layout(Layout::Csr)?), &["to_dense", "linalg::eigsh"]);
    assert_fails(linalg::inv(&a.mul(1e-42)?.to_dtype(DType::F32)?), &["overflows f32"]);
    Ok(())
}

#[test]
fn a_determinant_that_vanishes_in_its_dtype_keeps_its_gradient() -> Result<()> {
    let tiny = 2f32.powi(-100);
    let a = tensor([[tiny, 0.], [0., tiny]]).requires_grad_(true)?;
    assert_eq!(flat(&autograd::grad(&[linalg::det(&a)?], &[&a])?[0]), flat(&a));
    Ok(())
}
