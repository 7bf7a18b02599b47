//! Forward mode, sparse Jacobians and Hessians, and the solvers that use them.

mod forward;
mod hessians;
mod jacobians;
mod layers;
mod least_squares;
mod newton;

use rushlight::autograd::{self, SparseHessian, SparseJacobian};
use rushlight::check::{Tolerance, assert_close_with};
use rushlight::{DType, Generator, Result, Tensor};

use crate::common::device;

type Function<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

fn random(shape: &[usize], seed: u64) -> Result<Tensor> {
    Generator::new(seed).scope(|| Tensor::randn(shape, DType::F64, device()))
}

fn assert_same(got: &Tensor, expected: &Tensor) -> Result<()> {
    let got = got.detach().to_dense()?;
    assert_close_with(&got, &expected.reshape(got.shape())?, Tolerance::new(1e-9, 1e-9))
}

/// The Jacobian of `f` as prepared at zeros, once it has given the dense one at `x`, both by its
/// own way and by sweeps.
pub fn checked_jacobian(f: Function<'_>, x: &Tensor) -> Result<SparseJacobian> {
    let expected = &autograd::jacobian(|x| f(&x[0]), &[x])?[0];
    let prepared = SparseJacobian::new(f, &x.mul(0)?)?;
    assert_same(&prepared.at(f, x)?, expected)?;
    assert_same(&autograd::sparse_jacobian(f, x)?, expected)?;
    assert_same(&SparseJacobian::with_pattern(f, x, prepared.pattern())?.at(f, x)?, expected)?;
    Ok(prepared)
}

/// The pattern holds the entries that are not zero at a point in general position, and no others.
#[track_caller]
fn assert_tight(f: Function<'_>, x: &Tensor) -> Result<()> {
    let prepared = checked_jacobian(f, x)?;
    let dense = &autograd::jacobian(|x| f(&x[0]), &[x])?[0];
    assert_eq!(prepared.pattern().nnz(), dense.nonzero()?.shape()[0]);
    Ok(())
}

/// [`checked_jacobian`] for a Hessian.
pub fn checked_hessian(f: Function<'_>, x: &Tensor) -> Result<SparseHessian> {
    let slope = |x: &[Tensor]| {
        let (y, options) = (f(&x[0])?, autograd::BackwardOptions::new().create_graph(true));
        let roots = if y.requires_grad() { vec![y] } else { vec![] };
        Ok(autograd::grad_with(&roots, x, options.allow_unused(true))?.remove(0))
    };
    let expected = &autograd::jacobian(slope, &[x])?[0];
    let prepared = SparseHessian::new(f, &x.mul(0)?)?;
    assert_same(&prepared.at(f, x)?, expected)?;
    assert_same(&autograd::sparse_hessian(f, x)?, expected)?;
    assert_same(&SparseHessian::with_pattern(f, x, prepared.pattern())?.at(f, x)?, expected)?;
    Ok(prepared)
}

/// The second differences of `u`, with zeros beyond its ends.
fn curvature(u: &Tensor) -> Result<Tensor> {
    let padded = u.pad([1, 1], 0)?;
    padded.i(2..)?.add(padded.i(..-2)?)?.sub(u.mul(2)?)
}
