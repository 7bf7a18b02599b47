use rushlight::autograd::{self, BackwardOptions, Context, CustomOp};
use rushlight::{Layout, Result, Tensor, check};

use super::{grad, leaf};
use crate::common::{LAYOUTS, assert_fails, flat, tensor};

#[test]
fn several_inputs_and_outputs_of_any_layout_to_second_order() -> Result<()> {
    let op = CustomOp::new(
        "ProductAndSine",
        |t| Ok([t[0].matmul(&t[1])?.exp()?, t[0].sin()?, t[1].argmax(0)?]),
        |context| {
            let (a, x) = (context.input(0)?, context.input(1)?);
            let inner = context.grad(0)?.mul(context.output(0)?)?;
            let through_sine = context.grad(1)?.mul(a.to_dense()?.cos()?)?;
            Ok([inner.matmul(&x.t()?)?.add(through_sine)?, a.t()?.matmul(&inner)?])
        },
    );
    let x = tensor([[0.3f64, -0.2], [0.1, 0.5]]);
    for layout in LAYOUTS {
        let a = tensor([[0f64, 0.7], [-0.4, 0.2]]).to_layout(layout)?.requires_grad_(true)?;
        let [product, sine, best] = op.apply(&[&a, &x])?;
        assert_eq!((product.grad_fn(), sine.layout()), (sine.grad_fn(), layout));
        assert!(product.grad_fn().unwrap().name() == "ProductAndSine" && !best.requires_grad());
        assert_eq!(check::gradcheck(|t| op.apply(t), &[&a, &x])?.kinks(), []);
        assert_eq!(check::gradgradcheck(|t| op.apply(t), &[&a, &x])?.kinks(), []);
    }
    Ok(())
}

#[test]
fn saves_and_computes_only_what_is_asked() -> Result<()> {
    let sum = CustomOp::new(
        "Sum",
        |t| t[0].add(&t[1])?.compute(),
        |context| {
            assert!(context.needs_grad(0) && !context.needs_grad(1));
            assert_fails(context.input(0), &["save_inputs(false)"]);
            assert_fails(context.grad(1), &["no output 1 among 1"]);
            Ok([Some(context.grad(0)?.to_layout(Layout::Coo)?), None])
        },
    );
    let (x, c) = (leaf([[1f64, 2.]]), tensor([[3f64, 4.]]));
    assert_eq!(sum.apply(&[&x, &c])?.graph().saved_bytes(), 48);
    let y = sum.save_inputs(false).save_outputs(false).apply(&[&x, &c])?;
    assert_eq!(y.graph().saved_bytes(), 0);
    y.sum_all()?.backward()?;
    assert_eq!((grad(&x), x.grad().unwrap().layout()), (vec![1., 1.], Layout::Strided));
    Ok(())
}

fn identity(backward: fn(&Context<'_>) -> Result<Vec<Tensor>>) -> CustomOp {
    CustomOp::new("Mine", |t| Ok(t[0].clone()), backward)
}

#[test]
fn a_gradient_never_carries_a_graph_that_was_not_asked_for() -> Result<()> {
    let x = leaf([2f64]);
    identity(|context| Ok(vec![context.input(0)?.clone()])).apply(&[&x])?.backward()?;
    assert!(!x.grad().unwrap().requires_grad());
    Ok(())
}

#[test]
fn mistakes_read_well() -> Result<()> {
    let x = leaf([1f64, 2.]);
    let run = |op: CustomOp| op.apply(&[&x])?.sum_all()?.backward();
    assert_fails(run(identity(|_| Ok(vec![]))), &["Mine: its backward returned 0 gradients for 1"]);
    let words = ["Mine: the gradient of input 0 must have shape [2], got []"];
    assert_fails(run(identity(|context| Ok(vec![context.grad(0)?.sum_all()?]))), &words);
    let words = ["Mine: in its backward: reshape:"];
    assert_fails(run(identity(|context| Ok(vec![context.grad(0)?.reshape([3])?]))), &words);

    let pass_on = |context: &Context<'_>| Ok([context.grad(0)?.clone()]);
    let words = ["Bad: in its forward: reshape:"];
    assert_fails(run(CustomOp::new("Bad", |t| t[0].reshape([3]), pass_on)), &words);
    let w = leaf(2f64);
    assert_fails(run(CustomOp::new("Bad", move |t| t[0].mul(&w), pass_on)), &["is no input"]);

    let once = CustomOp::new("Once", |t| t[0].add(1), pass_on).once_differentiable();
    run(once.clone())?;
    let options = BackwardOptions::new().create_graph(true);
    let second = autograd::grad_with(&[once.apply(&[&x])?.sum_all()?], &[&x], options);
    assert_fails(second, &["Once", "once_differentiable"]);
    Ok(())
}

#[test]
fn a_backward_outside_tensor_ops_has_no_second_derivative() -> Result<()> {
    let square = CustomOp::new(
        "Square",
        |inputs| inputs[0].square(),
        |context| {
            let [grad, x] = [context.grad(0)?.item::<f64>()?, context.input(0)?.item()?];
            Ok([tensor(2. * grad * x)])
        },
    );
    let x = tensor(3.).requires_grad_(true)?;
    assert_eq!(flat(&autograd::grad(&[square.apply(&[&x])?], &[&x])?[0]), [6.]);
    for at in [x, tensor(0.)] {
        let curvature = autograd::hvp(|x| square.apply(x), &[at], &[tensor(1.)]);
        assert_fails(curvature, &["Square", "outside tensor ops"]);
    }
    Ok(())
}

#[test]
fn numbers_that_a_backward_reads_are_no_constants_unless_detached() -> Result<()> {
    let square = |read: fn(&Tensor) -> Result<f64>| {
        let backward = move |on: &Context<'_>| Ok([on.grad(0)?.mul(2. * read(on.input(0)?)?)?]);
        CustomOp::new("Square", |x| x[0].square(), backward)
    };
    let (x, v) = ([tensor([3f64])], [tensor([1f64])]);
    let reads: [fn(&Tensor) -> Result<f64>; 3] = [
        Tensor::item,
        |x| Ok(x.neg()?.to_vec::<f64>()?[0].abs()),
        |x| Ok(x.to_candle()?.to_vec1::<f64>()?[0]),
    ];
    for op in reads.map(square) {
        assert_fails(autograd::hvp(|x| op.apply(x), &x, &v), &["Square", "outside tensor ops"]);
        let hessian = autograd::sparse_hessian(|x| op.apply(&[x])?.sum_all(), &x[0]);
        assert_fails(hessian, &["Square", "outside tensor ops"]);
        // First derivatives need none by what was read.
        assert_eq!(flat(&autograd::jvp(|x| op.apply(x), &x, &v)?.1), [6.]);
        assert_eq!(flat(&autograd::sparse_jacobian(|x| op.apply(&[x]), &x[0])?), [6.]);
    }
    let constant = square(|x| x.detach().item());
    assert_eq!(flat(&autograd::hvp(|x| constant.apply(x)?.square(), &x, &v)?.1[0]), [72.]);
    Ok(())
}
