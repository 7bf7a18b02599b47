//! A custom op over a matrix of any layout, whose gradient is checked on drawn inputs.

use proptest::prelude::*;
use proptest::test_runner::{TestError, TestRunner};
use rushlight::Tensor;
use rushlight::autograd::CustomOp;
use rushlight::check::{self, strategies};

/// `tanh(a @ b)`. Its backward is right if `power` is 2, since tanh' = 1 - tanh^2.
fn squashed_product(power: i32) -> CustomOp {
    CustomOp::new(
        "SquashedProduct",
        |inputs| inputs[0].matmul(&inputs[1])?.to_dense()?.tanh(),
        move |context| {
            let slope = (1 - context.output(0)?.pow(power)?)?;
            let grad = context.grad(0)?.mul(&slope)?;
            let (a, b) = (context.input(0)?, context.input(1)?);
            Ok([grad.matmul(&b.t()?)?, a.t()?.matmul(&grad)?])
        },
    )
}

fn operands() -> impl Strategy<Value = (Tensor, Tensor)> {
    strategies::matmul_pair(0..5, 0..5, 0..5)
}

proptest! {
    #[test]
    fn the_right_gradient_passes((a, b) in operands()) {
        let op = squashed_product(2);
        check::gradcheck(|inputs| op.apply(inputs), &[&a, &b])?;
        check::gradgradcheck(|inputs| op.apply(inputs), &[&a, &b])?;
    }
}

#[test]
fn a_wrong_gradient_is_caught_and_shrunk() {
    let op = squashed_product(3);
    let outcome = TestRunner::deterministic().run(&operands(), |(a, b)| {
        check::gradcheck(|inputs| op.apply(inputs), &[&a, &b])?;
        Ok(())
    });

    let Err(TestError::Fail(reason, (a, b))) = outcome else {
        panic!("the planted fault went unseen: {outcome:?}");
    };
    println!("{reason}\n{a}\n{b}");
    assert!(reason.message().contains("wrong gradient"));
    assert!(reason.message().contains("SquashedProduct"));
    assert_eq!((a.shape(), b.shape()), (&[1, 1][..], &[1, 1][..]));
}
