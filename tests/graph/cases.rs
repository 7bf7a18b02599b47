//! Graphs on which a matrix, or a careless port from PyG, gives wrong numbers.

use rushlight::check::assert_close;
use rushlight::graph::Graph;
use rushlight::nn::{self, GatConvOptions, GatWeights, SageConvOptions, SageWeights};
use rushlight::sparse::{self, Reduce};
use rushlight::{Layout, Result, Tensor};

use crate::common::{LAYOUTS, assert_fails, flat, tensor};

/// 1 -> 0 twice, and 2 -> 0.
fn repeated() -> Graph {
    Graph::new(&tensor([[1i64, 1, 2], [0, 0, 0]]), 3).unwrap()
}

fn column<const N: usize>(x: [f64; N]) -> Tensor {
    tensor(x.map(|x| [x]))
}

/// What `$run` gives for `$edges` as a graph and as its COO matrix.
macro_rules! in_both_forms {
    ($graph:expr, |$edges:ident| $run:expr) => {{
        let (graph, matrix) = ($graph, $graph.adjacency()?);
        [
            {
                let $edges = &graph;
                $run
            },
            {
                let $edges = &matrix;
                $run
            },
        ]
    }};
}

/// [`nn::gcn_norm`] of a graph and of its COO matrix.
fn normalized(graph: &Graph) -> [Result<Tensor>; 2] {
    let matrix = graph.adjacency().and_then(|matrix| nn::gcn_norm(&matrix));
    [nn::gcn_norm(graph).and_then(|graph| graph.adjacency()), matrix].map(|a| a?.to_dense())
}

#[test]
fn a_maximum_is_some_neighbours_value() -> Result<()> {
    let (x, weights) = (column([0., 5., 9.]), SageWeights::new(&column([1.])));
    let max = || SageConvOptions::new().aggr(Reduce::Max);
    for y in in_both_forms!(repeated(), |edges| nn::sage_conv_with(&x, edges, &weights, max())?) {
        assert_eq!(flat(&y), [9., 0., 0.]);
    }
    Ok(())
}

#[test]
fn each_repeat_of_an_edge_attends() -> Result<()> {
    let (x, even) = (column([0., 3., 9.]), tensor([[[0.]]]));
    let weights = GatWeights::new(&column([1.]), &even, &even);
    let no_loops = || GatConvOptions::new().add_self_loops(false);
    for y in in_both_forms!(repeated(), |edges| nn::gat_conv_with(&x, edges, &weights, no_loops())?)
    {
        assert_close(&y, &column([5., 0., 0.]))?;
    }
    Ok(())
}

#[test]
fn repeated_edges_keep_their_types() -> Result<()> {
    let typed = repeated().with_edge_attr(&tensor([1i64, 2, 1]))?;
    assert_eq!((typed.num_edges(), flat(typed.edge_attr().unwrap())), (3, vec![1., 2., 1.]));
    Ok(())
}

#[test]
fn the_maximum_of_both_directions_does_not_add_up_repeats() -> Result<()> {
    let graph = Graph::new(&tensor([[0i64, 0, 1], [1, 1, 0]]), 2)?;
    let both = graph.with_edge_attr(&tensor([1.; 3]))?.to_undirected(Reduce::Max)?;
    assert_eq!(flat(&both.adjacency()?), [0., 1., 1., 0.]);
    assert_eq!(graph.to_undirected(Reduce::Max)?.adjacency()?, both.adjacency()?);

    let matrix = graph.with_edge_attr(&tensor([1., 2., 6.]))?.adjacency()?;
    for (how, all) in [(Reduce::Sum, 9.), (Reduce::Mean, 3.), (Reduce::Max, 6.), (Reduce::Min, 1.)]
    {
        assert_eq!(flat(&sparse::to_undirected(&matrix, how)?), [0., all, all, 0.]);
    }
    assert_eq!(sparse::to_undirected(&graph.adjacency()?, Reduce::Max)?, both.adjacency()?);
    assert_fails(sparse::to_undirected(&matrix.requires_grad_(true)?, Reduce::Max), &["coalesce"]);
    Ok(())
}

#[test]
fn a_weighted_mean_divides_by_the_number_of_edges() -> Result<()> {
    let graph =
        Graph::new(&tensor([[1i64, 2], [0, 0]]), 3)?.with_edge_attr(&tensor([1., -0.999]))?;
    let (x, weights) = (column([0., 3., 9.]), SageWeights::new(&column([1.])));
    for y in in_both_forms!(graph.clone(), |edges| nn::sage_conv(&x, edges, &weights)?) {
        assert_close(&y, &column([-2.9955, 0., 0.]))?;
    }
    Ok(())
}

#[test]
fn a_loop_of_weight_zero_is_a_loop() -> Result<()> {
    let graph = Graph::new(&tensor([[0i64, 0, 1], [0, 1, 0]]), 2)?;
    let across = 2. / 6f64.sqrt();
    for matrix in normalized(&graph.with_edge_attr(&tensor([0., 2., 2.]))?) {
        assert_close(&matrix?, &tensor([[0., across], [across, 1. / 3.]]))?;
    }
    Ok(())
}

#[test]
fn repeated_loops_are_normalised_as_one() -> Result<()> {
    let graph = Graph::new(&tensor([[0i64, 0, 1], [0, 0, 0]]), 2)?;
    for matrix in normalized(&graph) {
        assert_close(&matrix?, &tensor([[0.5, 0.5f32.sqrt()], [0., 1.]]))?;
    }
    let tracked = graph.with_edge_attr(&tensor([1.; 3]).requires_grad_(true)?)?;
    assert_fails(nn::gcn_norm(&tracked.adjacency()?), &["repeated edges", "with_edge_attr"]);
    Ok(())
}

#[test]
fn a_negative_degree_names_its_node() -> Result<()> {
    let graph = Graph::new(&tensor([[0i64, 0], [1, 2]]), 3)?.with_edge_attr(&tensor([1., -3.]))?;
    for matrix in normalized(&graph) {
        assert_fails(matrix, &["gcn_norm", "node 2", "negative degree -2"]);
    }
    Ok(())
}

#[test]
fn the_padding_of_a_block_is_no_edge() -> Result<()> {
    let (x, vector) = (column([-1., -2., -4., -8.]), tensor([[[0.5]]]));
    let matrix = Graph::new(&tensor([[1i64, 2, 3], [0, 0, 2]]), 4)?.adjacency()?;
    let (gat, sage) =
        (GatWeights::new(&column([1.]), &vector, &vector), SageWeights::new(&column([1.])));
    let run = |layout: Layout| -> Result<Tensor> {
        let (matrix, max) = (matrix.to_layout(layout)?, SageConvOptions::new().aggr(Reduce::Max));
        let maxima = nn::sage_conv_with(&x, &matrix, &sage, max)?;
        Tensor::cat(
            &[nn::gat_conv(&x, &matrix, &gat)?, nn::sage_conv(&x, &matrix, &sage)?, maxima],
            1,
        )
    };
    LAYOUTS.into_iter().try_for_each(|layout| assert_close(&run(layout)?, &run(Layout::Csr)?))
}

#[test]
fn values_in_the_order_of_unsorted_edges_are_refused() -> Result<()> {
    let matrix = sparse::from_edge_index(&tensor([[0i64, 1, 1, 2], [1, 0, 2, 1]]), None, [3, 3])?;
    let (values, words) = (tensor([10., 20., 30., 40.]), &["coalesce", "Graph"]);
    assert_fails(matrix.with_values(&values), words);
    assert_fails(sparse::add_nnz(&matrix, &values), words);
    assert_fails(sparse::mul_nnz(&matrix, &values), words);
    assert_fails(sparse::select_entries(&matrix, &values.gt(15)?), words);
    assert_eq!(matrix.coalesce()?.with_values(&values)?.values()?, values);
    Ok(())
}

#[test]
fn items_keep_their_own_features() -> Result<()> {
    let likes = Graph::bipartite(&tensor([[0i64, 1, 2], [0, 0, 1]]), 3, 2)?;
    let (users, items) = (column([1., 2., 3.]), column([70., 80.]));
    let weights = SageWeights::new(&column([0.])).lin_r(&column([1.]));
    for y in
        in_both_forms!(likes.clone(), |edges| nn::sage_conv((&users, &items), edges, &weights)?)
    {
        assert_eq!(y, items);
    }
    assert_fails(nn::sage_conv(&users, &likes, &weights), &["bipartite", "pair"]);
    Ok(())
}

#[test]
fn an_edge_index_is_not_taken_for_a_matrix() {
    let (x, edge_index) = (column([1., 2., 3.]), tensor([[0i64, 1, 2], [1, 2, 0]]));
    assert_fails(nn::gcn_conv(&x, &edge_index, &column([1.]), None), &["Graph::new"]);
    assert_fails(nn::gcn_norm(&edge_index), &["Graph::new"]);
}

#[test]
fn tied_maxima_of_a_graph_share_the_gradient() -> Result<()> {
    let scores = tensor([2., 2.]).requires_grad_(true)?;
    nn::global_pool(&scores, &tensor([0i64, 0]), 1, Reduce::Max)?.sum_all()?.backward()?;
    assert_eq!(flat(&scores.grad().unwrap()), [0.5, 0.5]);
    Ok(())
}
