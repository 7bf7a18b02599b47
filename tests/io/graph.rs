//! Graphs from files, and in them.

use rushlight::graph::Graph;
use rushlight::{Result, Tensor, io};

use super::binary::MATRIX;
use super::{fixture, with_file};
use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn reads_a_graph() -> Result<()> {
    let graph = io::load_graph(fixture("graph.npz"), device())?;
    assert_eq!(flat(graph.adjacency()), MATRIX.as_flattened());
    assert_eq!(flat(graph.features()), [1., 2., 0., 3., 0., 0., 5., 0.]);
    assert_eq!(graph.labels().to_vec::<i64>()?, [0, 1, -1, 1]);
    assert_eq!(graph.train().unwrap().to_vec::<i64>()?, [0, 3]);
    assert!(graph.val().is_none() && graph.test().is_none());
    assert_fails(io::load_graph(fixture("csr.npz"), device()), &["csr.npz", "adj_shape"]);
    Ok(())
}

#[test]
fn a_file_gives_its_edges_in_order_and_with_repeats() -> Result<()> {
    let list = with_file("edges.txt", "7 3 0.5\n3 3 1\n7 3 2\n", |path| {
        io::load_edge_list(path, device())
    })?;
    let graph = list.graph();
    assert_eq!(flat(&graph.edge_index()?), [1., 0., 1., 0., 0., 0.]);
    assert_eq!((flat(graph.edge_attr().unwrap()), graph.device()), (vec![0.5, 1., 2.], device()));
    let likes =
        with_file("likes.csv", "user,item\n1,1\n", |path| io::load_edge_list(path, device()))?;
    assert!(likes.graph().is_bipartite() && !graph.is_bipartite());

    for (values, attr) in [([1i64, 1, 1], None), ([1, 2, 3], Some(vec![1., 2., 3.]))] {
        let arrays = [
            ("adj_indptr", tensor([0, 3, 3, 3])),
            ("adj_indices", tensor([2, 1, 2])),
            ("adj_data", tensor(values)),
            ("adj_shape", tensor([3, 3])),
            ("attr_matrix", tensor([[1f32], [2.], [3.]])),
            ("labels", tensor([0, 0, 0])),
        ];
        let data = with_file("graph.npz", "", |path| {
            io::save_all(path, arrays).and_then(|()| io::load_graph(path, device()))
        })?;
        assert_eq!(flat(&data.graph().edge_index()?), [0., 0., 0., 2., 1., 2.]);
        assert_eq!(data.graph().edge_attr().map(flat), attr);
        assert_eq!(flat(&data.graph().adjacency()?.t()?), flat(data.adjacency()));
    }
    Ok(())
}

#[test]
fn a_saved_graph_comes_back_whole() -> Result<()> {
    let edge_index = tensor([[2, 0, 2], [1, 1, 1]]);
    let features = tensor([[1f64, 2.], [3., 4.], [5., 6.]]).requires_grad_(true)?;
    for graph in [
        Graph::new(&edge_index, 5)?,
        Graph::new(&edge_index.narrow(1, 0, 0)?, 0)?,
        Graph::bipartite(&edge_index, 3, 3)?.with_edge_attr(&tensor([7i64, 8, 9]))?,
        Graph::bipartite(&edge_index, 4, 2)?.with_edge_attr(&features)?,
    ] {
        let back = with_file("graph.safetensors", "", |path| {
            graph.save(path)?;
            assert_fails(io::load_graph(path, device()), &["`Graph::load`"]);
            Graph::load(path, device())
        })?;
        assert_eq!(format!("{back:?}"), format!("{graph:?}"));
        assert_eq!(back.edge_index()?, graph.edge_index()?);
        assert_eq!(back.edge_attr(), graph.edge_attr().map(Tensor::detach).as_ref());
    }
    Ok(())
}

#[test]
fn a_file_that_is_no_graph_is_refused() {
    let load = |num_nodes: Tensor| {
        with_file("graph.safetensors", "", |path| {
            io::save_all(path, [("edge_index", tensor([[0], [2]])), ("num_nodes", num_nodes)])?;
            Graph::load(path, device())
        })
    };
    assert_fails(load(tensor(2i64)), &["Graph::", "graph.safetensors", "2"]);
    assert_fails(load(tensor([3i64, -3])), &["negative"]);
    assert_fails(load(tensor(3f32)), &["one or two i64"]);
    assert_fails(Graph::load(fixture("graph.npz"), device()), &["edge_index", "`io::load_graph`"]);
}
