use rushlight::autograd::{hvp, jacobian, jvp, no_grad};
use rushlight::{DType, Layout, Result, Tensor, check};

use super::{grad, leaf};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

#[test]
fn jacobians_of_a_sparse_product() -> Result<()> {
    let (a, x) = (tensor([[0f64, 2.], [3., 4.]]).to_layout(Layout::Csc)?, tensor([5f64, 6.]));
    let found = no_grad(|| jacobian(|t| t[0].matmul(&t[1]), &[&a, &x]))?;
    assert_eq!(found, [tensor([[0f64, 6., 0.], [5., 0., 6.]]), a.to_dense()?]);
    let found = jacobian(|t| t[0].mul(&t[1]), &[&a, &x])?;
    assert_eq!(found[1], tensor([[3f64, 0.], [0., 2.], [0., 4.]]));
    assert!(!found[1].requires_grad());
    assert_eq!(jacobian(|t| t[0].narrow(0, 0, 0), &[&x])?[0].shape(), [0, 2]);
    assert_eq!(flat(&jacobian(|t| Ok(t[0].detach()), &[&x])?[0]), [0.; 4]);
    Ok(())
}

#[test]
fn derivatives_are_partial_and_can_be_differentiated() -> Result<()> {
    let w = leaf(3f64);
    let found = jacobian(|t| t[0].mul(&t[1])?.mul(&w), &[&w, &w])?;
    assert_eq!(flat(&found[0]), [9.]);
    found[0].backward()?;
    assert_eq!(grad(&w), [6.]);

    let inputs = [tensor([0.5f64, -1.]), tensor([0.3f64, 2.])];
    let curved = |t: &[Tensor]| t[0].sin()?.sum_all()?.square();
    check::gradcheck(|t| jacobian(curved, &t[..1]), &inputs)?;
    check::gradcheck(|t| Ok(jvp(curved, &t[..1], &t[1..])?.1), &inputs)?;
    check::gradcheck(|t| Ok(hvp(curved, &t[..1], &t[1..])?.1), &inputs)?;
    Ok(())
}

#[test]
fn products_match_their_formulas() -> Result<()> {
    let (x, dx) = (tensor([5f64, 6.]), tensor([1f64, -2.]));
    for layout in LAYOUTS {
        let a = tensor([[0f64, 2.], [3., 4.]]).to_layout(layout)?;
        let da = a.square()?;
        let f = |t: &[Tensor]| Ok([t[0].matmul(&t[1])?, t[0].mul(2)?]);
        let (values, [dy, doubled]) = jvp(f, &[&a, &x], &[&da, &dx])?;
        assert_eq!(values, [a.matmul(&x)?, a.mul(2)?]);
        assert_eq!(dy, da.matmul(&x)?.add(a.matmul(&dx)?)?);
        assert_eq!((doubled.layout(), doubled), (layout, da.mul(2)?));

        let energy = |t: &[Tensor]| t[0].mul(a.matmul(&t[0])?)?.sum_all();
        let (value, products) = hvp(energy, &[&x], &[&dx])?;
        assert_eq!((flat(&value), products), (vec![294.], vec![a.add(a.t()?)?.matmul(&dx)?]));
    }
    assert_eq!(flat(&hvp(|t| t[0].sum_all(), &[&x], &[&dx])?.1[0]), [0., 0.]);
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    let (x, exp) = (tensor([1f64, 2.]), |t: &[Tensor]| t[0].exp());
    assert_fails(jvp(exp, &[&x], &[&x, &x]), &["jvp: got 2 vectors for 1 inputs"]);
    assert_fails(jvp(exp, &[&x], &[tensor(1f64)]), &["vector 0 must have shape [2]"]);
    assert_fails(hvp(exp, &[&x], &[&x]), &["hvp", "one element"]);
    assert_fails(jacobian(exp, &[tensor([1i64])]), &["jacobian", "floating-point"]);
    let huge = Tensor::ones([1], DType::F64, device())?.expand([1 << 30])?;
    assert_fails(jacobian(|t| Ok(t[0].clone()), &[&huge]), &["jacobian", "out of memory"]);
    Ok(())
}
