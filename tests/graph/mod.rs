//! Tests of `graph`.

mod cases;
mod edits;
mod messages;
mod points;
mod tools;

use rushlight::graph::Graph;

use crate::common::{flat, tensor};

/// Edges out of order, with a repeat and two loops at node 2. Node 3 only sends, and 4 has no edge.
fn awkward() -> Graph {
    Graph::new(&tensor([[1i64, 2, 0, 1, 3, 2, 0], [0, 2, 1, 0, 2, 2, 2]]), 5).unwrap()
}

/// [`awkward`] with the weights 1 to 7.
fn weighted() -> Graph {
    awkward().with_edge_attr(&tensor([1., 2., 3., 4., 5., 6., 7.])).unwrap()
}

/// Each edge's source, target and weight.
fn listed(graph: &Graph) -> Vec<(i64, i64, f64)> {
    let ids = graph.edge_index().unwrap().to_vec::<i64>().unwrap();
    let weights = flat(graph.edge_attr().unwrap()).into_iter().enumerate();
    weights.map(|(edge, weight)| (ids[edge], ids[graph.num_edges() + edge], weight)).collect()
}
