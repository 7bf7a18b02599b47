//! The sparse derivatives of random programs must agree with their dense ones, on a pattern that
//! was found elsewhere.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use rushlight::check::strategies;
use rushlight::sparse::Reduce;
use rushlight::{DType, Result, Tensor};

use super::for_all;
use super::programs::{OPS, Op, Step, fitted, indices, resized};
use crate::common::device;
use crate::derivatives::{checked_hessian, checked_jacobian};

/// A dense `a` with three positions along `dim`.
fn three(a: &Tensor, dim: usize) -> Result<Tensor> {
    fitted(a, &resized(a, dim, 3))?.to_dense()
}

/// `a` and `b` as dense tensors of one shape, and an index for a scatter of `b` along `dim`.
fn scattered(a: &Tensor, b: &Tensor, dim: usize) -> Result<[Tensor; 3]> {
    let a = three(a, dim)?;
    let index = indices((0..a.numel()?).map(|at| at * at % 3))?.reshape(a.shape())?;
    Ok([fitted(b, a.shape())?.to_dense()?, index, a])
}

/// Ops that take dense tensors only.
const DENSE_OPS: &[Op] = &[
    Op("softmax", |a, _, c| three(a, c % 3)?.softmax(c % 3)),
    Op("logsumexp", |a, _, c| three(a, c % 3)?.logsumexp_keepdim(c % 3)),
    Op("cumsum", |a, _, c| a.to_dense()?.cumsum(c % 3)),
    Op("sort", |a, _, c| Ok(a.to_dense()?.sort(c % 3, c < 30)?.0)),
    Op("topk", |a, _, c| Ok(three(a, c % 3)?.topk(2, c % 3)?.0)),
    Op("neg", |a, _, _| a.neg()),
    Op("roll", |a, _, c| a.roll(c as i64 / 3, c % 3)),
    Op("pad", |a, _, _| a.to_dense()?.pad([1, 0, 0, 1], 0.5)),
    Op("where", |a, b, _| {
        let a = a.to_dense()?;
        a.gt(0)?.where_cond(fitted(b, a.shape())?.to_dense()?, a.exp()?)
    }),
    Op("gather", |a, b, c| scattered(a, b, c % 3).and_then(|[_, at, a]| a.gather(c % 3, &at))),
    Op("scatter", |a, b, c| scattered(a, b, c % 3).and_then(|[b, at, a]| a.scatter(c % 3, &at, b))),
    Op("scatter_reduce", |a, b, c| {
        let [b, at, a] = scattered(a, b, c % 3)?;
        a.scatter_reduce(c % 3, &at, &b, [Reduce::Sum, Reduce::Mean, Reduce::Max][c / 3 % 3])
    }),
];

/// The last value of the program, beside one from its middle.
fn run(program: &[Step], x: &Tensor, constant: &Tensor) -> Result<Tensor> {
    let mut values = vec![constant.clone(), x.clone(), x.sin()?];
    for (Op(_, op), a, b, choice) in program {
        values.push(op(a.get(&values[values.len() - 2..]), b.get(&values), *choice)?);
    }
    let shown =
        [values.len() / 2, values.len() - 1].map(|nth| values[nth].to_dense()?.flatten_all());
    Tensor::cat(&shown.into_iter().collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn no_pattern_lacks_an_entry() {
    let input = || strategies::tensor([1..3, 1..4, 1..5]).values(-1.0..1.0).device(device());
    let step = (select([OPS, DENSE_OPS].concat()), any::<Index>(), any::<Index>(), 0..60usize);
    let programs = (proptest::collection::vec(step, 1..6), input(), input());
    for_all(
        if device() == rushlight::Device::Cpu { 200 } else { 20 },
        programs,
        |(program, x, constant)| {
            let f = |x: &Tensor| run(&program, x, &constant);
            checked_jacobian(&f, &x)?;
            let loss = |x: &Tensor| {
                let y = f(x)?;
                y.add(Tensor::arange(0, y.numel()?, DType::F64, device())?)?.sin()?.sum_all()
            };
            checked_hessian(&loss, &x)?;
            Ok(())
        },
    );
}
