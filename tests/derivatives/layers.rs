//! Ops with kernels of their own must show the patterns of their composite forms.

use rushlight::nn::{self, ConvOptions, CrossEntropyOptions, Reduction};
use rushlight::{Result, Tensor, autograd, linalg};

use super::{Function, assert_tight, checked_hessian, checked_jacobian, random};
use crate::common::tensor;

/// [`assert_tight`], also for the Hessian of a sum of functions of the outputs.
#[track_caller]
fn assert_both_tight(f: Function<'_>, x: &Tensor) -> Result<()> {
    assert_tight(f, x)?;
    let loss = |x: &Tensor| f(x)?.sin()?.sum_all();
    let found = checked_hessian(&loss, x)?.pattern().nnz();
    assert_eq!(found, autograd::sparse_hessian(loss, x)?.values()?.nonzero()?.shape()[0]);
    Ok(())
}

#[test]
fn norms_and_losses() -> Result<()> {
    let (x, w, labels) = (random(&[4, 3], 0)?, random(&[3], 1)?, tensor([2i64, 0, 1, 1]));
    assert_both_tight(&|x| nn::layer_norm(x, [3], Some(&w), None), &x)?;
    assert_both_tight(&|w| nn::layer_norm(&x, [3], Some(w), Some(w)), &w)?;
    assert_both_tight(&|x| nn::batch_norm(x, None, Some(&w), None, true), &x)?;
    assert_both_tight(&|x| x.log_softmax(0), &x)?;
    let each = || CrossEntropyOptions::new().reduction(Reduction::None);
    assert_both_tight(&|x| nn::cross_entropy_with(x, &labels, each()), &x)?;
    assert_both_tight(&|x| nn::embedding(&labels, x), &x)?;
    assert_both_tight(&|x| x.cdist(&w.unsqueeze(0)?, 2.), &x)
}

#[test]
fn attention() -> Result<()> {
    let (x, other) = (random(&[2, 1, 3, 2], 0)?, random(&[2, 1, 3, 2], 1)?);
    assert_both_tight(&|x| nn::scaled_dot_product_attention(x, &other, &other), &x)?;
    assert_both_tight(&|x| nn::scaled_dot_product_attention(&other, x, &other), &x)?;
    assert_both_tight(&|x| nn::scaled_dot_product_attention(&other, &other, x), &x)
}

#[test]
fn convolutions_and_pooling() -> Result<()> {
    let (x, w) = (random(&[1, 2, 4, 5], 0)?, random(&[2, 1, 3, 2], 1)?);
    let options = || ConvOptions::new().padding(1).groups(2).stride([1, 2]);
    assert_both_tight(&|x| nn::conv2d_with(x, &w, None, options()), &x)?;
    assert_both_tight(&|w| nn::conv2d_with(&x, w, None, options().padding(0)), &w)?;
    assert_both_tight(&|x| nn::avg_pool2d(x, 2), &x)?;
    assert_both_tight(&|x| nn::adaptive_avg_pool2d(x, 3), &x)?;

    // Every element of a window may be its largest.
    let entries = |f: Function<'_>| checked_jacobian(f, &x).map(|it| it.pattern().nnz());
    assert_eq!(entries(&|x| nn::max_pool2d(x, 2))?, 8 * 4);
    assert_eq!(entries(&|x| nn::adaptive_max_pool2d(x, [1, 2]))?, 4 * 12);
    let loss = |x: &Tensor| nn::max_pool2d(x, 2)?.sin()?.sum_all();
    assert_eq!(checked_hessian(&loss, &x)?.pattern().nnz(), 8 * 16);
    Ok(())
}

#[test]
fn a_checkpoint_repeats_the_forms_that_its_ops_took() -> Result<()> {
    let (x, w) = (random(&[1, 3, 6, 6], 0)?.requires_grad_(true)?, random(&[2, 3, 3, 3], 1)?);
    let layer = move |x: &[Tensor]| nn::avg_pool2d(&nn::conv2d(&x[0], &w, None)?, 3);
    let expected = autograd::grad(&[layer(std::slice::from_ref(&x))?.sum_all()?], &[&x])?;
    let (y, _) = autograd::jvp(|x| autograd::checkpoint(layer, x), &[&x], &[&x])?;
    super::assert_same(&autograd::grad(&[y.sum_all()?], &[&x])?[0], &expected[0])
}

#[test]
fn batches_of_matrices_stay_apart() -> Result<()> {
    let (a, b) = (random(&[3, 2, 2], 0)?, random(&[3, 2, 2], 1)?);
    // The patterns are found at zero.
    let shift = random(&[3, 2, 2], 2)?;
    assert_both_tight(&|a| linalg::det(&a.add(&shift)?), &a)?;
    assert_both_tight(&|a| linalg::inv(&a.add(&shift)?), &a)?;
    assert_both_tight(&|a| linalg::solve(&a.add(&shift)?, &b), &a)?;
    assert_both_tight(&|b| linalg::solve(&a, b), &b)?;
    assert_both_tight(&|b| linalg::lstsq(&a, b), &b)?;
    assert_both_tight(&|a| Ok(linalg::svd(&a.add(&shift)?)?.1), &a)?;
    assert_both_tight(&|a| a.prod(-1), &a)?;

    let entries = |f: Function<'_>| autograd::sparse_jacobian(f, &a)?.nnz();
    assert_eq!(entries(&|a| linalg::cholesky(&a.matmul(&a.transpose(1, 2)?)?)?.sum(1))?, 6 * 4);
    assert_eq!(entries(&|a| linalg::qr(a)?.0.sum(1))?, 6 * 4);
    assert_eq!(entries(&|a| Ok(a.reshape((4, 3))?.median(1)?.0))?, 4 * 3);
    Ok(())
}
