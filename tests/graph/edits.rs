//! New graphs from old ones.

use rushlight::graph::Graph;
use rushlight::sparse::Reduce;
use rushlight::{DType, Generator, Result, Tensor, check, nn};

use super::{awkward, listed, weighted};
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn loops_come_and_go() -> Result<()> {
    let others = [(1, 0, 1.), (0, 1, 3.), (1, 0, 4.), (3, 2, 5.), (0, 2, 7.)];
    let loops = |weights: [f64; 5]| (0..).zip(weights).map(|(n, w)| (n, n, w)).collect::<Vec<_>>();
    assert_eq!(listed(&weighted().remove_self_loops()?), others);

    let remaining = weighted().add_remaining_self_loops_with(0.5)?;
    assert_eq!(listed(&remaining), [&others[..], &loops([0.5, 0.5, 6., 0.5, 0.5])].concat());
    assert_eq!(listed(&remaining.add_remaining_self_loops()?), listed(&remaining));
    assert_eq!(listed(&weighted().add_self_loops()?)[7..], loops([1.; 5]));
    let means = weighted().add_self_loops_with(Reduce::Mean)?;
    assert_eq!(listed(&means), [listed(&weighted()), loops([2.5, 3., 5., 0., 0.])].concat());
    Ok(())
}

#[test]
fn repeats_merge_by_any_reduction() -> Result<()> {
    for (how, [a, b]) in [
        (Reduce::Sum, [5., 8.]),
        (Reduce::Mean, [2.5, 4.]),
        (Reduce::Max, [4., 6.]),
        (Reduce::Min, [1., 2.]),
    ] {
        let expected = [(0, 1, 3.), (0, 2, 7.), (1, 0, a), (2, 2, b), (3, 2, 5.)];
        assert_eq!(listed(&weighted().coalesce(how)?), expected);
    }
    assert_eq!(
        listed(&weighted().to_undirected(Reduce::Sum)?),
        [(0, 1, 8.), (0, 2, 7.), (1, 0, 8.), (2, 0, 7.), (2, 2, 16.), (2, 3, 5.), (3, 2, 5.)]
    );
    Ok(())
}

#[test]
fn attributes_follow_their_edges() -> Result<()> {
    let chosen = weighted().select_edges(&tensor([4i32, 0, 4]))?;
    assert_eq!(listed(&chosen), [(3, 2, 5.), (1, 0, 1.), (3, 2, 5.)]);
    assert_eq!(listed(&chosen.reverse()?), [(2, 3, 5.), (0, 1, 1.), (2, 3, 5.)]);

    let edited = |t: &[Tensor]| {
        let graph = awkward().with_edge_attr(&t[0])?.add_self_loops_with(Reduce::Mean)?;
        let graph = graph.select_edges(&tensor([0i64, 1, 2, 3, 4, 5, 7]))?;
        graph.add_remaining_self_loops()?.to_undirected(Reduce::Max)?.adjacency()?.to_dense()
    };
    check::gradcheck(edited, &[weighted().edge_attr().unwrap().clone().requires_grad_(true)?])?;
    Ok(())
}

#[test]
fn edges_are_dropped_in_training_only() -> Result<()> {
    rushlight::manual_seed(0);
    let ids = Tensor::arange(0, 2000, DType::I64, device())?;
    let graph = Graph::new(&Tensor::stack(&[&ids, &ids], 0)?, 2000)?.with_edge_attr(&ids)?;
    let kept = listed(&Generator::new(0).scope(|| graph.drop_edges(0.25, true))?);
    assert!((1420..1580).contains(&kept.len()));
    assert!(kept.iter().all(|&(source, _, id)| source as f64 == id));
    assert_eq!(graph.drop_edges(0.25, false)?.num_edges(), 2000);
    assert_eq!(graph.drop_edges(1., true)?.num_edges(), 0);
    Ok(())
}

#[test]
fn graphs_join_into_a_batch() -> Result<()> {
    let pair = Graph::new(&tensor([[1i64], [0]]), 2)?.with_edge_attr(&tensor([9.]))?;
    let (five, two) = (tensor([1.; 5]), tensor([3., 4.]));
    let batch = nn::collate(&[(&two, &pair), (&five, &weighted()), (&two, &pair)])?;
    let edges = listed(batch.graph());
    assert_eq!([edges[0], edges[1], edges[8]], [(1, 0, 9.), (3, 2, 1.), (8, 7, 9.)]);
    assert_eq!(flat(&batch.pool(batch.features(), Reduce::Sum)?), [7., 5., 7.]);
    assert_fails(nn::collate(&[(&two, &pair), (&five, &awkward())]), &["attributes", "graph 1"]);
    assert_fails(nn::collate(&[(&five, &pair)]), &["graph 0", "[5]", "nodes=2"]);
    Ok(())
}
