//! Subgraphs, dense batches and link splits.

use std::collections::BTreeSet;

use rushlight::graph::{self, DenseBatchOptions, Graph, LinkSet, LinkSplitOptions};
use rushlight::{DType, Result, Tensor, check};

use crate::common::{assert_fails, device, flat, tensor};

/// The expected lists are what PyG's `k_hop_subgraph` and `subgraph` give.
#[test]
fn subgraphs_keep_the_order_of_edges() -> Result<()> {
    let edge_index = tensor([[5i64, 1, 2, 3, 4, 0, 6, 4, 2], [6, 2, 4, 4, 6, 1, 2, 6, 7]]);
    let weights = Tensor::arange(10, 19, DType::F64, device())?.requires_grad_(true)?;
    let graph = Graph::new(&edge_index, 9)?.with_edge_attr(&weights)?;
    let part = graph.k_hop_subgraph(&tensor([8i32, 6, 6]), 2)?;
    assert_eq!(flat(part.nodes()), [2., 3., 4., 5., 6., 8.]);
    assert_eq!(
        (flat(part.edges()), flat(part.mapping())),
        (vec![0., 2., 3., 4., 6., 7.], vec![5., 4., 4.])
    );
    assert_eq!(part.nodes().i(&part.graph().edge_index()?)?, edge_index.i((.., part.edges()))?);
    part.graph().edge_attr().unwrap().sum_all()?.backward()?;
    assert_eq!(flat(&weights.grad().unwrap()), [1., 0., 1., 1., 1., 0., 1., 1., 0.]);

    let all = graph.k_hop_subgraph(&tensor([6i64]), usize::MAX)?;
    assert_eq!((all.graph().num_nodes(), all.graph().num_edges()), (7, 8));
    assert_eq!(graph.k_hop_subgraph(&tensor([6i64]), 0)?.graph().num_edges(), 0);
    assert_eq!(
        graph.subgraph(&tensor([6i64, 4]))?.graph().edge_index()?,
        tensor([[1i64, 1], [0, 0]])
    );

    assert_fails(graph.subgraph(&tensor([4i64, 6, 4])), &["node 4", "twice"]);
    assert_fails(graph.k_hop_subgraph(&tensor([9i64]), 1), &["k_hop_subgraph", "out of range"]);
    assert_fails(graph.k_hop_subgraph(&tensor([true; 9]), 1), &["mask", "nonzero"]);
    Ok(())
}

#[test]
fn a_batch_is_padded_in_any_order() -> Result<()> {
    let (x, batch) = (tensor([[1f64], [2.], [3.], [4.]]), tensor([2i64, 0, 2, 2]));
    let (dense, mask) = graph::to_dense_batch(&x, &batch)?;
    assert_eq!(
        (dense.shape(), flat(&dense)),
        (&[3, 3, 1][..], vec![2., 0., 0., 0., 0., 0., 1., 3., 4.])
    );
    assert_eq!(mask, dense.squeeze(2)?.gt(0)?);

    let options = DenseBatchOptions::new().fill_value(-1.).max_num_nodes(2).batch_size(4);
    let pad = |x: &[Tensor]| Ok(graph::to_dense_batch_with(&x[0], &batch, options.clone())?.0);
    let inputs = [x.clone().requires_grad_(true)?];
    assert_eq!(flat(&pad(&inputs)?), [2., -1., -1., -1., 1., 3., -1., -1.]);
    check::gradcheck(pad, &inputs)?;

    assert_eq!(graph::to_dense_batch(&x.i(..0)?, &batch.i(..0)?)?.0.shape(), [0, 0, 1]);
    assert_fails(graph::to_dense_batch(&x, &batch.neg()?), &["to_dense_batch", "out of range"]);
    assert_fails(graph::to_dense_batch(&x, &batch.i(1..)?), &["`batch`", "[4, 1]"]);
    Ok(())
}

/// The different pairs in an `edge_index`, without loops; unless `directed`, the lower node first.
fn links(edge_index: &Tensor, directed: bool) -> BTreeSet<[i64; 2]> {
    let ends = edge_index.t().unwrap().to_vec::<i64>().unwrap();
    let pairs = ends.as_chunks().0.iter().filter(|[u, v]| u != v);
    pairs.map(|&[u, v]| if directed { [u, v] } else { [u.min(v), u.max(v)] }).collect()
}

#[test]
fn a_split_gives_no_held_back_link_away() -> Result<()> {
    rushlight::manual_seed(0);
    // With repeats, loops, and some edges both ways.
    let edge_index = Tensor::randint(0, 30, [2, 200], device())?;
    let graph = Graph::new(&edge_index, 30)?;
    let loops = |edges: &Tensor| edges.i(0)?.eq(edges.i(1)?)?.sum_all();
    for directed in [false, true] {
        let sets = graph.split_links_with(0.1, 0.2, LinkSplitOptions::new().directed(directed))?;
        let of =
            |list: fn(&LinkSet) -> Tensor| sets.each_ref().map(|set| links(&list(set), directed));
        let ([train, val, test], all) =
            (of(|set| set.positive().clone()), links(&edge_index, directed));
        let share = |share: f64| (all.len() as f64 * share).round() as usize;
        assert_eq!([val.len(), test.len()], [share(0.1), share(0.2)]);
        assert_eq!(train.len() + val.len() + test.len(), all.len());
        assert_eq!(
            of(|set| set.graph().edge_index().unwrap()),
            [train.clone(), train.clone(), &train | &val]
        );
        assert_eq!(&(&train | &val) | &test, all);

        let negatives: BTreeSet<_> =
            of(|set| set.negative().clone()).into_iter().flatten().collect();
        assert!(negatives.len() == all.len() && negatives.is_disjoint(&all));
        for set in &sets {
            assert_eq!(&edge_index.i((.., set.edges()))?, set.positive());
            assert_eq!(&set.edge_label_index().i((.., &set.edge_label().eq(0)?))?, set.negative());
            assert_eq!(loops(&set.graph().edge_index()?)?, loops(&edge_index)?);
        }
    }
    let [train, val, _] =
        graph.split_links_with(0.1, 0., LinkSplitOptions::new().disjoint_train_ratio(0.3))?;
    let (predicted, seen) =
        (links(train.positive(), false), links(&train.graph().edge_index()?, false));
    assert!(!predicted.is_empty() && predicted.is_disjoint(&seen));
    assert_eq!(&predicted | &seen, links(&val.graph().edge_index()?, false));
    Ok(())
}

#[test]
fn two_kinds_of_node_have_no_loops_or_reverses() -> Result<()> {
    rushlight::manual_seed(0);
    let likes = Graph::bipartite(&tensor([[0i64, 0, 1], [0, 1, 0]]), 2, 2)?;
    let without_negatives = LinkSplitOptions::new().neg_sampling_ratio(0.);
    for set in likes.split_links_with(0.3, 0.3, without_negatives)? {
        assert!(set.positive().shape() == [2, 1] && set.graph().is_bipartite());
    }
    assert_fails(likes.split_links(0.3, 0.3), &["split_links", "only 1", "neg_sampling_ratio"]);
    assert_fails(likes.split_links(0.5, 0.5), &["none to train on"]);
    assert_fails(likes.split_links(5., 10.), &["between 0 and 1"]);
    Ok(())
}
