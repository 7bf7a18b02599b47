//! Finds a wrong backward with a property test, then checks the repaired one.

use proptest::test_runner::{Config, TestError, TestRunner};
use rushlight::autograd::CustomOp;
use rushlight::check::{self, strategies};
use rushlight::{Device, Result, Tensor};

/// `a @ x`. For a square `a`, the shapes fit also if backward forgets to transpose it.
fn product(transposes: bool) -> CustomOp {
    CustomOp::new(
        "Product",
        |inputs| inputs[0].matmul(&inputs[1]),
        move |context| {
            let (a, x, grad) = (context.input(0)?, context.input(1)?, context.grad(0)?);
            let back = if transposes { a.t()? } else { a.clone() };
            Ok([grad.matmul(&x.t()?)?, back.matmul(grad)?])
        },
    )
}

fn main() -> Result<()> {
    // Dense and sparse matrices of every layout, with duplicates, empty rows and stored zeros.
    let pairs = strategies::matmul_pair(3..4, 3..4, 0..8);
    for transposes in [false, true] {
        let op = product(transposes);
        let config = Config { failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&pairs, |(a, x)| {
            check::gradcheck(|inputs| op.apply(inputs), &[&a, &x])?;
            check::gradgradcheck(|inputs| op.apply(inputs), &[&a, &x])?;
            Ok(())
        });
        match outcome {
            Ok(()) => println!("With the transpose, all cases pass to second order.\n"),
            Err(TestError::Fail(why, (a, x))) => println!("{why}\n\nShrunk to\n{a}\n{x}\n"),
            Err(aborted) => println!("{aborted}"),
        }
    }

    // A point without a derivative is reported, and is no failure.
    let x = Tensor::new([-1f64, 0., 2.], Device::Cpu)?;
    println!("relu: {}", check::gradcheck(|inputs| inputs[0].relu(), &[&x])?);
    Ok(())
}
