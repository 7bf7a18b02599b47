//! Random programs over mixed layouts must agree with the same programs over dense tensors.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use rushlight::autograd::{self, BackwardOptions, detect_anomaly};
use rushlight::check::{Tolerance, assert_close_with, strategies};
use rushlight::{DType, Generator, Layout, Result, Tensor};

use super::for_all;
use crate::common::device;

/// Computes a value from two earlier ones. `choice` picks dimensions, offsets and layouts.
#[derive(Clone, Copy)]
pub(super) struct Op(pub &'static str, pub fn(&Tensor, &Tensor, usize) -> Result<Tensor>);

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

/// `b` cut or repeated to `shape`, in whatever layout that leaves it.
pub(super) fn fitted(b: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let mut b = b.clone();
    for (dim, &size) in shape.iter().enumerate() {
        b = match b.shape()[dim] {
            own if own >= size => b.narrow(dim, own - size, size)?,
            0 => b.sum_keepdim(dim)?.index_select(dim, &indices((0..size).map(|_| 0))?)?,
            own => b.index_select(dim, &indices((0..size).map(|index| index % own))?)?,
        };
    }
    Ok(b)
}

pub(super) fn indices(list: impl Iterator<Item = usize>) -> Result<Tensor> {
    let list: Vec<i64> = list.map(|index| index as i64).collect();
    Tensor::from_slice(&list, [list.len()], device())
}

pub(super) fn resized(a: &Tensor, dim: usize, size: usize) -> Vec<usize> {
    let mut shape = a.shape().to_vec();
    shape[dim] = size;
    shape
}

/// Products take no dense dimensions.
fn plain(a: &Tensor) -> Result<Tensor> {
    relayout(a, if a.dense_dim() > 0 { Layout::Coo } else { a.layout() }, 0)
}

/// Converts a sparse tensor only: converting a dense one would mask its gradient.
fn relayout(a: &Tensor, layout: Layout, dense_dim: usize) -> Result<Tensor> {
    let options = rushlight::LayoutOptions::new().dense_dim(dense_dim);
    match (a.is_sparse(), layout.is_compressed()) {
        (false, _) => Ok(a.clone()),
        (true, false) => a.to_layout_with(layout, options),
        (true, true) if a.layout() == layout && a.dense_dim() == 0 => Ok(a.clone()),
        (true, true) => rushlight::sparse::pad_batches(&relayout(a, Layout::Coo, 0)?, layout),
    }
}

/// All values have three dimensions, so that any two can be combined.
pub(super) const OPS: &[Op] = &[
    Op("add", |a, b, _| a.add(fitted(b, a.shape())?)),
    Op("sub", |a, b, _| a.sub(fitted(b, a.shape())?)),
    Op("mul", |a, b, _| a.mul(fitted(b, a.shape())?)),
    Op("mul broadcast", |a, b, c| fitted(b, &resized(a, c % 3, 1))?.mul(a)),
    Op("div", |a, b, c| a.div(fitted(b, &resized(a, c % 3, 1))?.to_dense()?.square()?.add(1)?)),
    Op("matmul", |a, b, c| {
        let shape = [[a.shape()[0], 1][c % 2], a.shape()[2], b.shape()[2]];
        plain(a)?.matmul(&plain(&fitted(b, &shape)?)?)
    }),
    Op("matmul of matrices", |a, b, _| {
        let b = fitted(b, &[1, a.shape()[2], b.shape()[2]])?.squeeze(0)?;
        let rows = a.reshape([a.shape()[0] * a.shape()[1], a.shape()[2]])?;
        plain(&rows)?.matmul(&plain(&b)?)?.unsqueeze(0)
    }),
    Op("cat", |a, b, c| Tensor::cat(&[a, &fitted(b, &resized(a, c % 3, 2))?], c % 3)),
    Op("stack and sum", |a, b, c| {
        Tensor::stack(&[a, &fitted(b, a.shape())?], c % 4)?.sum(c / 4 % 4)
    }),
    Op("scale", |a, _, _| a.mul(-0.5)),
    Op("neg", |a, _, _| a.neg()),
    Op("tanh", |a, _, _| a.tanh()),
    Op("square", |a, _, _| a.square()),
    Op("transpose", |a, _, c| a.transpose(c % 3, c / 3 % 3)),
    Op("permute", |a, _, _| a.permute([2, 0, 1])),
    Op("reshape", |a, _, c| {
        let [x, y, z] = [0, 1, 2].map(|dim| a.shape()[dim]);
        a.reshape([[z, x, y], [1, x * y, z], [x, y * z, 1]][c % 3])
    }),
    Op("narrow", |a, _, c| a.narrow(c % 3, a.shape()[c % 3] / 3, a.shape()[c % 3] / 2)),
    Op("select", |a, _, c| {
        fitted(a, &resized(a, c % 3, 2))?.select(c % 3, 1)?.unsqueeze(c / 3 % 3)
    }),
    Op("split", |a, _, c| {
        let size = a.shape()[c % 3];
        Ok(a.split_with_sizes(&[size / 2, size - size / 2], c % 3)?.remove(1))
    }),
    Op("flip", |a, _, c| a.flip(c % 3)),
    Op("expand", |a, _, c| fitted(a, &resized(a, c % 3, 1))?.expand(resized(a, c % 3, 2))),
    Op("tril", |a, _, c| a.tril(c as i64 % 3 - 1)),
    Op("triu", |a, _, c| a.triu(c as i64 % 3 - 1)),
    Op("diagonal", |a, _, c| a.diagonal_with(c as i64 % 3 - 1, c / 3 % 2, 2)?.unsqueeze(1)),
    Op("sum", |a, _, c| a.sum_keepdim(c % 3)),
    Op("mean", |a, _, c| fitted(a, &resized(a, c % 3, 3))?.mean_keepdim(c % 3)),
    Op("var", |a, _, c| fitted(a, &resized(a, c % 3, 3))?.var_keepdim(c % 3)),
    Op("sum of two", |a, _, c| a.sum_keepdim([c % 3, (c + 1) % 3])),
    Op("amax", |a, _, c| fitted(a, &resized(a, c % 3, 3))?.amax_keepdim(c % 3)),
    Op("amin", |a, _, c| fitted(a, &resized(a, c % 3, 2))?.amin(c % 3)?.unsqueeze(0)),
    Op("norm", |a, _, c| a.norm_keepdim([1., 2., 3.][c / 3 % 3], c % 3)),
    Op("relu", |a, _, _| a.relu()),
    Op("clamp", |a, _, _| a.clamp(-0.3, 0.7)),
    Op("maximum", |a, b, _| match fitted(b, a.shape())? {
        b if a.is_sparse() == b.is_sparse() => a.maximum(b),
        b => a.to_dense()?.maximum(b.to_dense()?),
    }),
    Op("repeat", |a, _, c| a.repeat([1, 1 + c % 2, 1 + c / 2 % 2])),
    Op("coalesce", |a, _, _| a.coalesce()),
    Op("to_dense", |a, _, _| a.to_dense()),
    Op("to_layout", |a, _, c| {
        let block = [1, 2].map(|dim| 2 - a.shape()[dim] % 2);
        let layouts =
            [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr(block), Layout::Bsc(block)];
        relayout(a, layouts[c % 5], c / 5 % 3)
    }),
];

/// An op, its operands among the earlier values, and its choice.
pub(super) type Step = (Op, Index, Index, usize);

/// The values of all steps, and the first and second gradients of a loss that uses them all.
fn run(program: &[Step], inputs: &[Tensor], masks: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = inputs.to_vec();
    for (Op(_, op), a, b, choice) in program {
        // Later values are the likelier first operands, which makes long chains.
        let recent = &values[values.len() - 3..];
        values.push(op(a.get(recent), b.get(&values), *choice)?);
    }
    let mut generator = Generator::new(0);
    let mut weighted_sum = |terms: &[Tensor]| {
        terms.iter().try_fold(Tensor::zeros((), DType::F64, device())?, |total, term| {
            let weights = generator.scope(|| Tensor::randn(term.shape(), DType::F64, device()))?;
            total.add(term.sin()?.mul(weights)?.sum_all()?)
        })
    };
    let mut gradients = |loss: &[Tensor]| -> Result<Vec<Tensor>> {
        let options = BackwardOptions::new().create_graph(true).allow_unused(true);
        let loss = weighted_sum(loss)?;
        let roots = if loss.requires_grad() { vec![loss] } else { vec![] };
        let gradients = detect_anomaly(|| autograd::grad_with(&roots, inputs, options))?;
        // Only the stored entries of a sparse input are variables.
        let mut masked = Vec::new();
        for ((gradient, input), mask) in gradients.iter().zip(inputs).zip(masks) {
            assert_eq!(gradient.layout(), input.layout());
            masked.push(if input.is_sparse() { gradient.clone() } else { gradient.mul(mask)? });
        }
        Ok(masked)
    };
    let first = gradients(&values[inputs.len()..])?;
    let second = gradients(&first)?;
    Ok([values, first, second].concat())
}

#[test]
fn values_and_gradients_agree_with_the_dense_run() {
    let input = || strategies::tensor([0..4, 0..5, 0..5]).values(-1.0..1.0).device(device());
    let step = (select(OPS), any::<Index>(), any::<Index>(), 0..60usize);
    let programs = (proptest::collection::vec(step, 1..8), [input(), input(), input()]);
    for_all(300, programs, |(program, inputs)| {
        let (mut mixed, mut dense, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        for input in inputs {
            let ones = Tensor::ones(input.shape(), DType::F64, device())?;
            masks.push(if input.is_sparse() {
                ones.sparse_mask(&input)?.to_dense()?
            } else {
                ones
            });
            dense.push(input.to_dense()?.requires_grad_(true)?);
            mixed.push(input.requires_grad_(true)?);
        }
        let expected = run(&program, &dense, &masks)?;
        for (index, (got, expected)) in
            run(&program, &mixed, &masks)?.iter().zip(&expected).enumerate()
        {
            let agreement = assert_close_with(got, expected, Tolerance::new(1e-7, 1e-7));
            agreement.map_err(|error| TestCaseError::fail(format!("result {index}: {error}")))?;
        }
        Ok(())
    });
}
