//! Neighbour, subgraph and negative sampling.

mod edges;
mod loaders;

use std::collections::BTreeMap;

use rushlight::sample::{self, ALL};
use rushlight::{DType, Generator, Layout, Result, Tensor, sparse};

use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

/// A directed graph of 40 nodes, in which the edge at `(i, j)` weighs `40 i + j + 1`.
fn graph() -> Result<Tensor> {
    let is_edge =
        Generator::new(1).scope(|| Tensor::rand([40, 40], DType::F32, device()))?.lt(0.15)?;
    Tensor::arange(1, 1601, DType::F64, device())?.reshape([40, 40])?.mul(is_edge)
}

/// Asserts that the draws are the `expected` outcomes, each within five deviations of its share.
#[track_caller]
fn assert_shares(draws: impl Iterator<Item = Vec<i64>>, expected: &[([i64; 2], f64)]) {
    let mut counts = BTreeMap::<_, f64>::new();
    draws.for_each(|draw| *counts.entry(draw).or_default() += 1.);
    assert!(counts.keys().eq(expected.iter().map(|(outcome, _)| outcome)), "{counts:?}");
    let unit = counts.values().sum::<f64>() / expected.iter().map(|(_, share)| share).sum::<f64>();
    for (count, (_, share)) in counts.values().zip(expected) {
        assert!((count - share * unit).abs() < 5. * (share * unit).sqrt(), "{counts:?}");
    }
}

#[track_caller]
fn assert_uniform(draws: impl Iterator<Item = Vec<i64>>, expected: &[[i64; 2]]) {
    assert_shares(draws, &expected.iter().map(|&outcome| (outcome, 1.)).collect::<Vec<_>>());
}

fn pairs(matrix: &Tensor) -> impl Iterator<Item = Vec<i64>> + use<> {
    let numbers = matrix.to_vec::<i64>().unwrap();
    (0..numbers.len() / 2).map(move |pair| numbers[2 * pair..][..2].to_vec())
}

#[test]
fn all_neighbours_give_the_whole_graphs_result_and_gradient() -> Result<()> {
    rushlight::manual_seed(0);
    let (seeds, x) = (tensor([7i32, 3, 39, 3]), Tensor::arange(0, 40, DType::F64, device())?);
    for layout in LAYOUTS {
        let a = graph()?.to_layout(layout)?.requires_grad_(true)?;
        let batch = sample::neighbors(&a, &seeds, &[ALL, ALL])?;
        let inputs = x.index_select(0, batch.nodes())?;
        let sampled = batch.blocks().iter().try_fold(inputs, |x, block| block.matmul(&x))?;
        let whole = a.matmul(&a.matmul(&x)?)?.index_select(0, &seeds)?;
        assert_eq!(flat(&sampled), flat(&whole));
        let gradient = |y: Tensor| rushlight::autograd::grad(&[&y.sum_all()?], &[&a]);
        assert_eq!(flat(&gradient(sampled)?[0]), flat(&gradient(whole)?[0]));
    }
    Ok(())
}

#[test]
fn blocks_hold_real_edges_up_to_the_fanout() -> Result<()> {
    rushlight::manual_seed(0);
    let a = graph()?.to_layout(Layout::Csr)?;
    let batch = sample::neighbors(&a, &tensor([5i64, 20]), &[4, 2])?;
    let (nodes, degrees) = (batch.nodes().to_vec::<i64>()?, flat(&a.pattern()?.row_counts()?));
    assert_eq!((&nodes[..2], batch.nodes().unique()?.size(0)?), (&[5, 20][..], nodes.len()));
    for (block, fanout) in batch.blocks().iter().zip([2f64, 4.]) {
        assert_eq!(block.layout(), Layout::Csr);
        for (row, count) in flat(&block.pattern()?.row_counts()?).into_iter().enumerate() {
            assert_eq!(count, degrees[nodes[row] as usize].min(fanout));
        }
        let places = block.pattern()?.coordinates()?.t()?;
        let weights =
            pairs(&places).map(|at| 40 * nodes[at[0] as usize] + nodes[at[1] as usize] + 1);
        assert_eq!(weights.map(|weight| weight as f64).collect::<Vec<_>>(), flat(&block.values()?));
    }
    Ok(())
}

#[test]
fn draws_depend_on_the_seed_alone() -> Result<()> {
    // So many rows are drawn in several tasks.
    let rows = Tensor::arange(0, 40, DType::I64, device())?.repeat([250])?;
    let draws = |seed, layout, threads| -> Result<_> {
        let a = graph()?.to_layout(layout)?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            rushlight::manual_seed(seed);
            let edges = sample::neighbors(&a, &rows, &[2])?.blocks()[0].values()?;
            let all =
                [edges, sample::negative_columns(&a, &rows)?, sample::negative_entries(&a, 50)?];
            Ok(all.each_ref().map(flat))
        })
    };
    let first = draws(0, Layout::Csr, 1)?;
    assert!(draws(0, Layout::Csc, 3)? == first && draws(0, Layout::Coo, 2)? == first);
    assert!(draws(1, Layout::Csr, 1)?.iter().zip(&first).all(|(other, first)| other != first));
    Ok(())
}

#[test]
fn every_subset_of_neighbours_is_equally_likely() -> Result<()> {
    rushlight::manual_seed(0);
    let a = tensor([1f32, 2., 3., 4.]).expand([4, 4])?.to_layout(Layout::Csr)?;
    let batch = sample::neighbors(&a, &Tensor::zeros([3000], DType::I64, device())?, &[2])?;
    let chosen =
        batch.blocks()[0].values()?.to_dtype(DType::I64)?.reshape((-1, 2))?.sort(1, false)?.0;
    assert_uniform(pairs(&chosen), &[[1, 2], [1, 3], [1, 4], [2, 3], [2, 4], [3, 4]]);
    Ok(())
}

#[test]
fn negatives_are_uniform_over_what_is_not_stored() -> Result<()> {
    rushlight::manual_seed(0);
    let free = [[0, 0], [0, 2], [1, 1], [1, 3]];
    for layout in [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([1, 1]), Layout::Bsc([1, 1])]
    {
        let a =
            tensor([[0f32, 1., 0., 1.], [1., 0., 1., 0.], [1., 1., 1., 1.]]).to_layout(layout)?;
        assert_uniform(pairs(&sample::negative_entries(&a, 2000)?.t()?), &free);
        let rows = tensor([0i64, 1]).repeat([1000])?;
        let columns = sample::negative_columns(&a, &rows)?;
        assert_uniform(pairs(&Tensor::stack(&[rows, columns], 1)?), &free);
        assert_fails(sample::negative_columns(&a, &tensor([0i64, 2])), &["row 2", "all 4 columns"]);
    }
    Ok(())
}

#[test]
fn negatives_reach_beyond_64_bits_of_positions() -> Result<()> {
    rushlight::manual_seed(0);
    let huge =
        Tensor::sparse_coo(&tensor([[5i64], [7]]), &tensor([1f32]), [1usize << 40, 1 << 40])?;
    let drawn = sample::negative_entries(&huge, 100)?;
    assert!(flat(&drawn.amax(1)?).iter().all(|&largest| largest > 2f64.powi(39)));
    assert_eq!(flat(&sparse::contains(&huge, &drawn)?), [0.; 100]);
    Ok(())
}

#[test]
fn a_subgraph_is_relabelled_in_the_given_order() -> Result<()> {
    let nodes = Tensor::arange(10, 30, DType::I64, device())?.flip(0)?;
    let expected = graph()?.narrow(0, 10, 20)?.narrow(1, 10, 20)?.flip([0, 1])?;
    for layout in LAYOUTS {
        assert_eq!(flat(&sample::subgraph(&graph()?.to_layout(layout)?, &nodes)?), flat(&expected));
    }
    Ok(())
}

#[test]
fn empty_requests_give_empty_answers() -> Result<()> {
    rushlight::manual_seed(0);
    let (a, none) = (graph()?.to_layout(Layout::Csr)?, Tensor::zeros([0], DType::I64, device())?);
    assert_eq!(sample::neighbors(&a, &none, &[3])?.blocks()[0].shape(), [0, 0]);
    assert_eq!(sample::neighbors(&a, &tensor([1i64]), &[0])?.blocks()[0].nnz()?, 0);
    assert_eq!(sample::negative_columns(&a, &none)?.shape(), [0]);
    assert_eq!(sample::negative_entries(&a, 0)?.shape(), [2, 0]);
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    let (a, seeds) = (graph()?.to_layout(Layout::Coo)?, tensor([0i64]));
    assert_fails(
        sample::neighbors(&a, &tensor([40i64]), &[1]),
        &["sample::neighbors", "40", "out of range"],
    );
    assert_fails(sample::negative_columns(&a, &tensor([-1i64])), &["-1", "out of range"]);
    assert_fails(sample::neighbors(&a, &tensor([1f32]), &[1]), &["i32 or i64"]);
    assert_fails(sample::neighbors(&graph()?, &seeds, &[1]), &["to_layout"]);
    assert_fails(sample::subgraph(&a.narrow(0, 0, 3)?, &seeds), &["square", "[3, 40]"]);
    assert_fails(sample::negative_columns(&a.unsqueeze(0)?, &seeds), &["one matrix"]);
    assert_fails(sample::negative_entries(&a, usize::MAX), &["limit"]);
    assert_fails(
        sample::negative_entries(&tensor([[1f32]]).to_layout(Layout::Csr)?, 1),
        &["stores all"],
    );
    Ok(())
}
