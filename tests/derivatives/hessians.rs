use rushlight::autograd::{SparseHessian, sparse_hessian};
use rushlight::{Layout, Result, Tensor, check, sparse};

use super::{Function, assert_same, checked_hessian, curvature, random};
use crate::common::{assert_fails, tensor};

#[test]
fn patterns_are_tight_and_use_symmetry() -> Result<()> {
    let x = random(&[100], 0)?;
    let counts = |f: Function<'_>| {
        let prepared = checked_hessian(f, &x)?;
        Ok::<_, rushlight::Error>((prepared.pattern().nnz(), prepared.colors()))
    };
    assert_eq!(counts(&|x| x.sum_all())?, (0, 0));
    assert_eq!(counts(&|x| x.exp()?.mean_all())?, (100, 1));
    assert_eq!(counts(&|x| x.mul(curvature(x)?)?.sum_all())?, (298, 3));
    assert_eq!(counts(&|x| x.mul(x.i(50)?)?.sin()?.sum_all())?, (298, 2));
    assert_eq!(counts(&|x| x.reshape((25, 4))?.logsumexp(1)?.sum_all())?, (400, 4));
    assert_eq!(counts(&|x| x.reshape((25, 4))?.topk(1, 1)?.0.square()?.sum_all())?, (400, 4));
    assert_eq!(counts(&|x| x.sum_all()?.square())?, (10_000, 100));
    Ok(())
}

#[test]
fn springs_have_a_hessian_with_gradients() -> Result<()> {
    let [from, to] = [tensor([0i64, 1, 2, 0]), tensor([1i64, 2, 3, 2])];
    let energy = |x: &Tensor, rest: &Tensor| {
        let offsets = x.index_select(0, &from)?.sub(x.index_select(0, &to)?)?;
        offsets.norm(2., 1)?.sub(rest)?.square()?.sum_all()
    };
    let inputs = [random(&[4, 2], 0)?, random(&[4], 1)?];
    assert_eq!(checked_hessian(&|x| energy(x, &inputs[1]), &inputs[0])?.pattern().nnz(), 48);
    check::gradcheck(|t| sparse_hessian(|x| energy(x, &t[1]), &t[0]), &inputs)?;
    assert_fails(sparse_hessian(|x| x.exp(), &inputs[0]), &["sparse_hessian", "one element"]);
    Ok(())
}

#[test]
fn one_triangle_will_do_for_a_given_pattern() -> Result<()> {
    let (x, f) = (random(&[6], 0)?, |x: &Tensor| x.mul(curvature(x)?.exp()?)?.sum_all());
    let hessian = sparse_hessian(f, &x)?;
    let lower = hessian.tril(0)?.to_layout(Layout::Coo)?.pattern()?;
    assert_same(&SparseHessian::with_pattern(f, &x, &lower)?.at(f, &x)?, &hessian.to_dense()?)?;
    let diagonal = sparse::diag(&x, Layout::Csr)?.pattern()?;
    assert_fails(SparseHessian::with_pattern(f, &x, &diagonal)?.at(f, &x), &["lacks an entry"]);
    Ok(())
}
