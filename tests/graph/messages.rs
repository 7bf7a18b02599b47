//! Making a graph, and moving rows along its edges.

use rushlight::graph::{Graph, HeteroGraph};
use rushlight::sparse::Reduce;
use rushlight::{DType, Device, Generator, Layout, Result, Tensor, check};

use super::{awkward, listed, weighted};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

const REDUCTIONS: [Reduce; 4] = [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min];

#[test]
fn messages_are_combined_by_target() -> Result<()> {
    let (graph, x) = (awkward(), tensor([-1., -2., -4., -7., 9.]));
    let messages = graph.at_sources(&x)?;
    assert_eq!(flat(&messages), [-2., -4., -1., -2., -7., -4., -1.]);
    assert_eq!(flat(&graph.at_targets(&x)?), [-1., -4., -2., -1., -4., -4., -4.]);
    let expected = [[-4., -1., -16.], [-2., -1., -4.], [-2., -1., -1.], [-2., -1., -7.]];
    for (how, [a, b, c]) in REDUCTIONS.into_iter().zip(expected) {
        assert_eq!(flat(&graph.aggregate(&messages, how)?), [a, b, c, 0., 0.]);
    }
    let shares = graph.softmax(&tensor([3., 1., 8., 3., 1., 1., 1.]))?;
    assert_eq!(flat(&shares), [0.5, 0.25, 1., 0.5, 0.25, 0.25, 0.25]);
    assert_eq!(flat(&graph.in_degrees()?), [2., 1., 4., 0., 0.]);
    assert_eq!(flat(&graph.out_degrees()?), [2., 2., 2., 1., 0.]);
    Ok(())
}

#[test]
fn messages_have_first_and_second_gradients() -> Result<()> {
    let (graph, mut generator) = (awkward(), Generator::new(0));
    let mut random = |shape| generator.scope(|| Tensor::randn(shape, DType::F64, device()));
    let inputs =
        [random([5, 2, 2])?.requires_grad_(true)?, random([7, 2, 1])?.requires_grad_(true)?];
    for how in REDUCTIONS {
        let layer = |t: &[Tensor]| {
            let messages = graph.at_sources(&t[0])?.mul(graph.at_targets(&t[0])?.sin()?)?;
            graph.aggregate(&messages.mul(graph.softmax(&t[1])?)?, how)
        };
        check::gradcheck(layer, &inputs)?;
        check::gradgradcheck(layer, &inputs)?;
    }
    Ok(())
}

#[test]
fn a_graph_may_have_no_edge_and_no_node() -> Result<()> {
    for nodes in [0, 3] {
        let graph = Graph::new(&Tensor::zeros([2, 0], DType::I32, device())?, nodes)?;
        let x = Tensor::ones([nodes, 2], DType::F32, device())?.requires_grad_(true)?;
        for how in REDUCTIONS {
            let y = graph.aggregate(&graph.softmax(&graph.at_sources(&x)?)?, how)?;
            y.sum_all()?.backward()?;
            assert_eq!((flat(&y), flat(&x.grad().unwrap())), (vec![0.; 2 * nodes], flat(&y)));
        }
        let graph = graph.with_edge_attr(&graph.at_sources(&x)?)?.to_undirected(Reduce::Max)?;
        assert_eq!(graph.add_remaining_self_loops()?.adjacency()?.nnz()?, nodes);
    }
    Ok(())
}

#[test]
fn a_matrix_gives_its_stored_entries_without_padding() -> Result<()> {
    assert_eq!(listed(&Graph::from_adjacency(&weighted().adjacency()?)?), listed(&weighted()));
    let matrix = tensor([[0., 0., 3., 0.], [1., 0., 0., 2.]]);
    for layout in LAYOUTS {
        let graph = Graph::from_adjacency(&matrix.to_layout(layout)?)?;
        assert_eq!((graph.num_edges(), graph.is_bipartite()), (3, true));
        assert_eq!(listed(&graph.coalesce(Reduce::Sum)?), [(0, 1, 1.), (2, 0, 3.), (3, 1, 2.)]);
        assert_eq!(graph.adjacency()?, matrix);
    }
    let tracked = weighted().adjacency()?.requires_grad_(true)?;
    assert_fails(Graph::from_adjacency(&tracked), &["with_edge_attr", "coalesce"]);
    Ok(())
}

#[test]
fn a_graph_moves_between_devices() -> Result<()> {
    let on_host = weighted().to_device(Device::Cpu)?;
    assert_eq!(on_host.in_degrees()?, Tensor::new([2i64, 1, 4, 0, 0], Device::Cpu)?);
    assert_eq!(listed(&on_host.to_device(device())?), listed(&weighted()));
    assert_eq!(format!("{on_host:?}"), "Graph(nodes=5, edges=7, edge_attr=[7], device=cpu)");
    Ok(())
}

#[test]
fn kinds_of_node_agree_on_their_number() -> Result<()> {
    let likes = Graph::bipartite(&tensor([[0i64, 2], [4, 1]]), 3, 5)?;
    let shop = HeteroGraph::new()
        .with_features("user", &tensor([1., 2., 3.]))?
        .with_graph(("user", "likes", "item"), &likes)?
        .with_graph(("item", "beside", "shelf"), &awkward())?;
    assert_eq!(shop.node_counts().values().collect::<Vec<_>>(), [&5, &5, &3]);
    assert!(shop.graph(("item", "beside", "shelf"))?.is_bipartite());
    assert_fails(shop.graph(("user", "hates", "item")), &["(user, likes, item)"]);
    assert_fails(shop.num_nodes("users"), &["\"user\""]);
    assert_fails(shop.with_graph(("item", "liked", "user"), &likes), &["5 nodes", "has 3"]);
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    let ids = tensor([[0i64, 1, 2], [1, 3, 0]]);
    assert_fails(Graph::new(&ids, 3), &["Graph::new", "index 3", "out of range"]);
    assert_fails(Graph::new(&ids.neg()?, 9), &["out of range"]);
    assert_fails(Graph::new(&ids, usize::MAX), &["limit"]);
    assert_fails(Graph::new(&ids.t()?, 4), &["[2, edges]", "`t()`"]);
    assert_fails(Graph::new(&ids.to_dtype(DType::F32)?, 4), &["i32 or i64", "to_dtype"]);
    assert_fails(Graph::new(&ids.to_layout(Layout::Csr)?, 4), &["from_adjacency"]);
    assert_fails(Graph::from_adjacency(&ids), &["Graph::new"]);
    let (graph, short) = (awkward(), tensor([1., 2.]));
    assert_fails(graph.with_edge_attr(&short), &["7 edges", "[2]"]);
    assert_fails(graph.at_sources(&short), &["at_sources", "5 sources"]);
    assert_fails(graph.at_targets(&tensor(1.)), &["5 targets"]);
    assert_fails(graph.aggregate(&short, Reduce::Sum), &["7 edges"]);
    assert_fails(graph.softmax(&tensor([1i64; 7])), &["floating-point"]);
    assert_fails(graph.select_edges(&tensor([true])), &["7 edges"]);
    assert_fails(graph.select_edges(&tensor([7i64])), &["index 7"]);
    assert_fails(graph.drop_edges(1.5, false), &["between 0 and 1"]);
    assert_fails(Graph::bipartite(&ids, 4, 4)?.add_self_loops(), &["bipartite"]);
    Ok(())
}
