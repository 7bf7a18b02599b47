//! Negative edges and random walks.

use rushlight::graph::Graph;
use rushlight::sample::{self, WalkOptions};
use rushlight::{DType, Result, Tensor};

use super::{assert_shares, assert_uniform, pairs};
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn negative_edges_of_a_path_are_no_loops_and_no_repeats() -> Result<()> {
    rushlight::manual_seed(0);
    let path = Graph::new(&tensor([[0i64, 1, 1, 2], [1, 2, 2, 2]]), 3)?;
    let free = [[0, 2], [1, 0], [2, 0], [2, 1]];
    let mut all: Vec<_> = pairs(&sample::negative_edges(&path, 4)?.t()?).collect();
    all.sort();
    assert_eq!(all, free);
    let first = |_| sample::negative_edges(&path, 2)?.i((.., 0))?.to_vec::<i64>();
    assert_uniform((0..400).map(first).map(Result::unwrap), &free);
    assert_eq!(sample::negative_edges(&path, 0)?.shape(), [2, 0]);
    assert_fails(sample::negative_edges(&path, 5), &["negative_edges", "only 4", "fewer"]);

    let likes = Graph::bipartite(&tensor([[0i64, 0, 1], [0, 1, 0]]), 2, 2)?;
    assert_eq!(flat(&sample::negative_edges(&likes, 1)?), [1., 1.]);
    Ok(())
}

#[test]
fn negative_edges_are_found_in_full_and_in_vast_graphs() -> Result<()> {
    rushlight::manual_seed(0);
    let all = Tensor::ones([300, 300], DType::Bool, device())?.nonzero()?.t()?;
    let but_one = Graph::new(&all, 300)?
        .select_edges(&Tensor::arange(0, 90_000, DType::I64, device())?.ne(907)?)?;
    assert_eq!(flat(&sample::negative_edges(&but_one, 1)?), [3., 7.]);

    let sparse = Graph::new(&tensor([[0i64], [1]]), 100)?;
    let drawn = sample::negative_edges(&sparse, 1000)?;
    assert_eq!(drawn.i(0)?.mul(100)?.add(drawn.i(1)?)?.unique()?.shape(), [1000]);
    let vast = Graph::new(&tensor([[0i64], [1]]), 2_000_000_000)?;
    assert!(flat(&sample::negative_edges(&vast, 100)?.amax(1)?).iter().all(|&last| last > 1e9));
    Ok(())
}

#[test]
fn walks_follow_edges_by_weight_and_by_the_node_before() -> Result<()> {
    rushlight::manual_seed(0);
    // From 0, by 1, a walk goes back, or to 2, which 0 leads to, or to 3, where it stays.
    let graph = Graph::new(&tensor([[0i64, 1, 1, 1, 0], [1, 0, 2, 3, 2]]), 4)?;
    let graph = graph.with_edge_attr(&tensor([1f32, 1., 2., 5., 0.]))?;
    let (starts, weighted) =
        (Tensor::zeros(3000, DType::I64, device())?, WalkOptions::new().weighted(true));
    for (p, q, shares) in [(1., 1., [1., 2., 5.]), (0.25, 5., [4., 2., 1.])] {
        let walks = sample::random_walks_with(&graph, &starts, 2, weighted.clone().p(p).q(q))?;
        let expected: Vec<_> = [[1, 0], [1, 2], [1, 3]].into_iter().zip(shares).collect();
        assert_shares(pairs(&walks.i((.., 1..))?), &expected);
    }
    let plain = sample::random_walks(&graph, &starts, 2)?;
    assert_shares(
        pairs(&plain.i((.., 1..))?),
        &[([1, 0], 1.), ([1, 2], 1.), ([1, 3], 1.), ([2, 2], 3.)],
    );

    // Going back is by far the likeliest step, but there is no such edge.
    let fork = Graph::new(&tensor([[0i64, 1, 1], [1, 2, 3]]), 4)?;
    let walks = sample::random_walks_with(&fork, &starts, 2, WalkOptions::new().p(1e-30))?;
    assert_uniform(pairs(&walks.i((.., 1..))?), &[[1, 2], [1, 3]]);

    assert_fails(sample::random_walks_with(&fork, &starts, 2, weighted), &["with_edge_attr"]);
    assert_fails(
        sample::random_walks_with(&fork, &starts, 2, WalkOptions::new().q(0.)),
        &["above 0"],
    );
    assert_fails(sample::random_walks(&fork, &starts, usize::MAX), &["random_walks", "too many"]);
    Ok(())
}
