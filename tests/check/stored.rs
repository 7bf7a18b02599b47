//! The functions in `sparse` have no dense form to compare with. On awkward inputs they must agree
//! with their run on plain COO, and pass both gradient checks.

use proptest::prelude::*;
use rushlight::check::{self, strategies};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Generator, Layout, Result, Tensor};

use super::for_all;
use super::gradcheck::modes;
use crate::common::device;

/// Takes a square sparse `a`, a dense `x` with as many rows, and a choice.
type Function = fn(&Tensor, &Tensor, usize) -> Result<Tensor>;

const REDUCTIONS: [Reduce; 4] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min];

const FUNCTIONS: [(&str, Function); 12] = [
    ("mm", |a, x, c| sparse::mm(a, x, REDUCTIONS[c % 4])),
    ("reduce", |a, _, c| sparse::reduce(a, c / 4, REDUCTIONS[c % 4])),
    ("softmax", |a, _, c| sparse::softmax(a, c % 2)),
    ("log_softmax", |a, _, c| sparse::log_softmax(a, c % 2)),
    ("sampled_dot", |a, x, _| sparse::sampled_dot(a, x, &x.sin()?)),
    ("sampled_addmm", |a, x, _| sparse::sampled_addmm(a, x, &x.t()?, 0.5, -2.)),
    ("add", |a, x, _| sparse::add(a, x.sum_keepdim(1)?)),
    ("set_diag", |a, x, _| sparse::set_diag(a, x.sum(1)?)),
    ("remove_diag", |a, _, _| sparse::remove_diag(a)),
    ("to_undirected", |a, _, c| sparse::to_undirected(&a.coalesce()?, REDUCTIONS[c % 4])),
    ("topk", |a, _, c| sparse::topk(a, c / 2, c % 2)),
    ("prune", |a, _, _| sparse::prune(a, 1.)),
];

#[test]
fn every_function_holds_on_awkward_matrices() {
    let squares = (0..5usize)
        .prop_flat_map(|n| strategies::sparse_matrix(n..n + 1, n..n + 1).device(device()));
    for_all(
        300,
        (squares, 0..FUNCTIONS.len(), 0..3usize, 0..8usize),
        |(a, index, width, choice)| {
            let (name, function) = FUNCTIONS[index];
            let x = Generator::new(0)
                .scope(|| Tensor::randn([a.shape()[0], width], DType::F64, device()))?;
            let f = |t: &[Tensor]| function(&t[0], &t[1], choice)?.sin();
            let holds = || {
                let plain = a.to_layout(Layout::Coo)?.coalesce()?;
                check::assert_close(&function(&a, &x, choice)?, &function(&plain, &x, choice)?)?;
                let options = modes()[0].min_checked(0);
                check::gradcheck_with(f, &[&a, &x], options)?;
                check::gradgradcheck_with(f, &[&a, &x], options)
            };
            holds().map_err(|error| TestCaseError::fail(format!("{name}: {error}")))?;
            Ok(())
        },
    );
}
