use rushlight::autograd::{self, Context, CustomOp, SparseJacobian, checkpoint, jvp};
use rushlight::check::{self, GradcheckOptions};
use rushlight::{Layout, Result, Tensor, linalg};

use super::{assert_same, checked_jacobian, random};
use crate::common::{assert_fails, flat, tensor};

fn with_forward() -> GradcheckOptions {
    GradcheckOptions::new().forward(true)
}

/// `factor * x^2 * y`, with numbers that leave the graph.
fn black_box(factor: f64, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let numbers = flat(x).into_iter().zip(flat(y)).map(|(x, y)| factor * x * x * y);
    Tensor::from_vec(numbers.collect(), x.shape(), x.device())
}

fn opaque_cube() -> CustomOp {
    let backward = |on: &Context<'_>| Ok([black_box(3., on.input(0)?, on.grad(0)?)?]);
    CustomOp::new("Cube", |x| black_box(1., &x[0], &x[0]), backward)
}

#[test]
fn a_custom_op_goes_forward_by_its_backward_or_by_its_own_rule() -> Result<()> {
    let (x, v) = (tensor([1f64, -2.]), tensor([1f64, 10.]));
    let slope =
        |op: &CustomOp| Ok::<_, rushlight::Error>(flat(&jvp(|x| op.apply(x), &[&x], &[&v])?.1));
    let backward = |on: &Context<'_>| Ok([on.grad(0)?.mul(on.input(0)?.square()?)?.mul(3)?]);
    assert_eq!(slope(&CustomOp::new("Cube", |x| x[0].pow(3), backward))?, [3., 120.]);

    assert_fails(slope(&opaque_cube()), &["Cube", "outside tensor ops", "`jvp` rule"]);
    let ruled = |factor| {
        opaque_cube().jvp(move |on| Ok([black_box(factor, on.input(0)?, on.tangent(0)?)?]))
    };
    assert_eq!(slope(&ruled(3.))?, [3., 120.]);
    check::gradcheck_with(|x| ruled(3.).apply(x), &[&x], with_forward())?;
    let wrong = check::gradcheck_with(|x| ruled(2.).apply(x), &[&x], with_forward());
    assert_fails(wrong, &["wrong forward derivative", "input 0", "Cube"]);
    assert_fails(slope(&opaque_cube().jvp(|on| Ok([on.grad(0)?.clone()]))), &["use `tangent`"]);
    assert_fails(
        slope(&opaque_cube().jvp(|on| Ok([on.tangent(0)?.i(0)?]))),
        &["tangent of output 0"],
    );
    Ok(())
}

#[test]
fn a_custom_rule_can_be_differentiated() -> Result<()> {
    let pair = CustomOp::new(
        "Pair",
        |x| Ok([x[0].mul(&x[1])?.exp()?, x[0].gt(0)?]),
        |on| {
            let scaled = on.grad(0)?.mul(on.output(0)?)?;
            Ok([scaled.mul(on.input(1)?)?, scaled.mul(on.input(0)?)?])
        },
    )
    .jvp(|on| {
        let inner = on.tangent(0)?.mul(on.input(1)?)?.add(on.tangent(1)?.mul(on.input(0)?)?)?;
        Ok([Some(inner.mul(on.output(0)?)?), None])
    });
    let inputs = [0, 1, 2].map(|seed| random(&[3], seed).unwrap());
    let slope = |t: &[Tensor]| {
        let f = |x: &[Tensor]| Ok(pair.apply(&[&x[0], &t[1]])?[0].clone());
        Ok(jvp(f, &t[..1], &t[2..])?.1)
    };
    check::gradcheck_with(slope, &inputs, with_forward()).map(drop)
}

#[test]
fn an_op_that_says_nothing_is_dense_unless_a_pattern_is_given() -> Result<()> {
    let (x, cube) = (random(&[5], 0)?, opaque_cube());
    let f = |x: &Tensor| cube.apply(&[x]);
    assert_eq!(checked_jacobian(&f, &x)?.pattern().nnz(), 25);
    let diagonal = rushlight::sparse::diag(&x, Layout::Coo)?.pattern()?;
    let prepared = SparseJacobian::with_pattern(f, &x, &diagonal)?;
    assert_eq!(prepared.colors(), 1);
    assert_same(&prepared.at(f, &x)?.values()?, &x.square()?.mul(3)?)
}

#[test]
fn tangents_go_through_checkpoints_solves_and_other_tangents() -> Result<()> {
    let inputs = [random(&[3], 0)?, random(&[3, 3], 1)?];
    let f = |t: &[Tensor]| {
        let y = checkpoint(|t| t[1].matmul(&t[0].softmax(0)?), t)?;
        let matrix =
            t[1].matmul(&t[1].t()?)?.add(rushlight::sparse::diag(&t[0].exp()?, Layout::Csr)?)?;
        linalg::cg_with(&matrix, &y, linalg::IterativeOptions::new().tolerance(1e-13))
    };
    check::gradcheck_with(f, &inputs, with_forward())?;

    let (x, one) = (tensor(2f64), tensor(1f64));
    let slope = |x: &[Tensor]| Ok(jvp(|x| x[0].pow(3), x, &[&one])?.1);
    assert_eq!(flat(&jvp(slope, &[&x], &[&one])?.1), [12.]);
    Ok(())
}

#[test]
fn a_branch_that_is_not_taken_leaves_no_nan() -> Result<()> {
    let x = tensor([4f64, -1.]);
    let f = |x: &[Tensor]| x[0].gt(0)?.where_cond(x[0].sqrt()?, &x[0]);
    assert_eq!(flat(&jvp(f, &[&x], &[x.ones_like()?])?.1), [0.25, 1.]);
    assert_eq!(
        flat(&autograd::sparse_jacobian(|x| f(std::slice::from_ref(x)), &x)?.values()?),
        [0.25, 1.]
    );

    let x = tensor([4f64, 0.]);
    let slopes = |f: super::Function<'_>| autograd::sparse_jacobian(f, &x)?.values();
    assert_eq!(flat(&slopes(&|x| x.sqrt()?.maximum(1))?), [0.25, 0.]);
    assert_eq!(flat(&slopes(&|x| x.sqrt()?.sub(1)?.relu())?), [0.25, 0.]);
    Ok(())
}

#[test]
fn a_long_chain_needs_no_deep_stack() -> Result<()> {
    let (x, w) = (tensor([[1f64]]), tensor([[1f64]]));
    let f = |x: &Tensor| (0..20_000).try_fold(x.clone(), |y, _| y.matmul(&w));
    assert_eq!(flat(&jvp(|x| f(&x[0]), &[&x], &[&x])?.1), [1.]);
    assert_eq!(flat(&autograd::sparse_jacobian(f, &x)?), [1.]);
    Ok(())
}
