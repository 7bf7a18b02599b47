//! Wrong backwards, planted on purpose. Each must be caught and shrink to a tiny input.

use rushlight::autograd::{Context, CustomOp};
use rushlight::check::{self, strategies};
use rushlight::{Result, Tensor};

use super::gradcheck::modes;
use super::{for_all, smallest_failure};
use crate::common::{assert_fails, device, flat, tensor};

type Backward = fn(&Context<'_>) -> Result<Tensor>;

/// `sin(a) * 2`, on the stored entries.
fn sine(backward: Backward) -> CustomOp {
    CustomOp::new("Planted", |t| t[0].sin()?.mul(2), move |context| Ok([backward(context)?]))
}

fn right(context: &Context<'_>) -> Result<Tensor> {
    context.grad(0)?.mul(context.input(0)?.to_dense()?.cos()?.mul(2)?)
}

fn matrices() -> strategies::Tensors {
    strategies::sparse_matrix(0..8, 0..8).device(device())
}

#[test]
fn the_right_backward_passes() {
    let op = sine(right);
    for options in modes() {
        for_all(50, matrices(), |a| {
            assert_eq!(check::gradcheck_with(|t| op.apply(t), &[&a], options)?.kinks(), []);
            assert_eq!(check::gradgradcheck_with(|t| op.apply(t), &[&a], options)?.kinks(), []);
            Ok(())
        });
    }
}

#[test]
fn wrong_first_derivatives() {
    let wrong_at_2_1: Backward = |context| {
        let gradient = right(context)?;
        let [rows, columns] = [0, 1].map(|dim| gradient.shape()[dim]);
        let keep =
            (0..rows * columns).map(|flat| f64::from((flat / columns, flat % columns) != (2, 1)));
        gradient.mul(Tensor::from_vec(keep.collect(), [rows, columns], device())?)
    };
    let cases: [(Backward, [usize; 2]); 5] = [
        (|context| right(context)?.neg(), [1, 1]),
        (|context| right(context)?.mul(1.01), [1, 1]),
        (|context| right(context)?.mul(f64::NAN), [1, 1]),
        // Right for any seed of 0 or 1.
        (|context| right(context)?.mul(context.grad(0)?), [1, 1]),
        (wrong_at_2_1, [3, 2]),
    ];
    for ((backward, shape), options) in
        cases.into_iter().flat_map(|case| modes().map(|o| (case, o)))
    {
        let op = sine(backward);
        let (message, a) = smallest_failure(matrices(), |a| {
            check::gradcheck_with(|t| op.apply(t), &[&a], options)?;
            Ok(())
        });
        assert_eq!((a.shape(), flat(&a.values().unwrap())), (&shape[..], vec![1.]), "{message}");
        let entry = format!("wrong gradient for input 0 at {:?}", shape.map(|size| size - 1));
        assert!(message.contains(&entry) && message.contains("Planted at"), "{message}");
    }
}

#[test]
fn a_missing_transpose() {
    let op = CustomOp::new(
        "Planted",
        |t| t[0].matmul(&t[1]),
        |context| {
            let (a, x, grad) = (context.input(0)?, context.input(1)?, context.grad(0)?);
            Ok([grad.matmul(&x.t()?)?, a.matmul(grad)?])
        },
    );
    for options in modes() {
        let pairs = strategies::matmul_pair(2..3, 2..3, 1..6).device(device());
        let (message, (a, x)) = smallest_failure(pairs, |(a, x)| {
            check::gradcheck_with(|t| op.apply(t), &[&a, &x], options)?;
            Ok(())
        });
        assert!(message.contains("wrong gradient for input 1"), "{message}");
        assert!(x.shape() == [2, 1] && flat(&a).iter().all(|value| value.fract() == 0.), "{a} {x}");
    }
}

#[test]
fn a_wrong_second_derivative() {
    let op =
        sine(|context| context.grad(0)?.mul(context.input(0)?.detach().to_dense()?.cos()?.mul(2)?));
    for options in modes() {
        let (message, a) = smallest_failure(matrices(), |a| {
            check::gradcheck_with(|t| op.apply(t), &[&a], options).unwrap();
            check::gradgradcheck_with(|t| op.apply(t), &[&a], options)?;
            Ok(())
        });
        assert!(
            message.contains("gradgradcheck: wrong gradient for input 0 at [0, 0]"),
            "{message}"
        );
        assert_eq!(flat(&a), [1.]);
    }
}

#[test]
fn a_backward_that_changes_when_it_is_recorded() {
    let op = sine(|context| {
        right(context)?.mul(if rushlight::autograd::is_grad_enabled() { 2 } else { 1 })
    });
    let result = check::gradgradcheck(|t| op.apply(t), &[tensor([1f64])]);
    assert_fails(result, &["the gradient of input 0 changes with `create_graph`"]);
}

#[test]
fn kinks_and_curvature_excuse_no_wrong_gradient() {
    let relu = CustomOp::new("Planted", |t| t[0].relu(), |context| Ok([context.grad(0)?.mul(5)?]));
    assert_fails(check::gradcheck(|t| relu.apply(t), &[tensor([0f64])]), &["wrong gradient"]);
    let (steep, x) = (sine(|context| right(context)?.mul(1.01)), tensor([1e-3f64]));
    assert_fails(check::gradcheck(|t| steep.apply(&[t[0].mul(1e3)?]), &[&x]), &["wrong gradient"]);
    assert_eq!(check::gradcheck(|t| t[0].mul(1e3)?.sin(), &[&x]).unwrap().checked(), 1);
    let at_zero = sine(|context| right(context)?.mul(context.input(0)?.ne(0)?));
    assert_fails(check::gradcheck(|t| at_zero.apply(t), &[tensor([0f64])]), &["wrong gradient"]);
}
