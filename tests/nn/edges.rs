//! Graph layers on lists of edges with repeats, loops and zero weights, and on empty ones.

use std::cell::Cell;

use rushlight::graph::{Graph, HeteroGraph};
use rushlight::nn::{self, *};
use rushlight::sparse::Reduce;
use rushlight::{DType, Layout, Result, Tensor, autograd, check};

use super::fixtures::{Depth, compare, starts_like};
use super::{new_store, random};
use crate::common::{assert_fails, device, flat, tensor};

/// The graph and the features of its targets, from the inputs of the case `name`.
fn recorded<'a>(name: &str, inputs: &'a [Tensor]) -> Result<(Graph, &'a Tensor)> {
    let (graph, targets, attr) = match inputs {
        [_, ids, attr @ .., targets] if name.ends_with("_pair") => {
            (Graph::bipartite(ids, 6, 4)?, targets, attr)
        }
        [x, ids, attr @ ..] => (Graph::new(ids, 6)?, x, attr),
        _ => unreachable!("a case has features and edges"),
    };
    Ok((attr.first().map_or(Ok(graph.clone()), |attr| graph.with_edge_attr(attr))?, targets))
}

/// Compares a layer with PyG's on each of the named shapes of graph. Sparse features and the COO
/// matrix of the graph must give the same.
macro_rules! layer {
    ($name:literal, [$($shape:ident)*], |$store:pat_param, $channels:pat_param| $build:expr) => {
        layer!($name, [$($shape)*], |$store, $channels| $build, |layer, x, edges, _| layer.forward(x, edges))
    };
    ($name:literal, [$($shape:ident)*], |$store:pat_param, $channels:pat_param| $build:expr,
        |$layer:ident, $x:ident, $edges:ident, $graph:pat_param| $run:expr) => {$({
        let (suffix, $channels) = layer!(@case $shape);
        let name = format!("on_{}{suffix}", $name);
        let (depth, first_run) = (if suffix.is_empty() { Depth::Whole } else { Depth::Numbers }, Cell::new(true));
        compare(&name, depth, |$store| $build, |$layer, inputs| {
            let (graph, targets) = recorded(&name, inputs)?;
            let $graph = &graph;
            let output = { let ($x, $edges) = (layer!(@x $shape &inputs[0], targets), &graph); $run? };
            if !first_run.take() {
                return Ok(output);
            }
            autograd::no_grad(|| {
                let sparse = [inputs[0].to_layout(Layout::Csr)?, targets.to_layout(Layout::Coo)?];
                let ($x, $edges) = (layer!(@x $shape &sparse[0], &sparse[1]), &graph.adjacency()?);
                check::assert_close(&$run?, &output)
            })?;
            Ok(output)
        });
    })*};
    (@case square) => { ("", 2) };
    (@case empty) => { ("_empty", 2) };
    (@case pair) => { ("_pair", (2, 3)) };
    (@x pair $sources:expr, $targets:expr) => { ($sources, $targets) };
    (@x $shape:ident $sources:expr, $targets:expr) => { ($sources, $targets).0 };
}

fn inner(store: &ParamStore, inputs: usize) -> Result<Linear> {
    Linear::new(&store.scope("nn"), inputs, 2)
}

#[test]
fn gcn_matches_pyg() {
    let gcn = |store: &ParamStore, outputs, options| GcnConv::new_with(store, 2, outputs, options);
    let options = || GcnConvOptions::new().normalize(true);
    layer!("gcn", [square empty], |store, _| gcn(store, 3, options()));
    layer!("gcn_weighted", [square empty], |store, _| gcn(store, 2, options()));
    layer!("gcn_improved", [square], |store, _| gcn(store, 2, options().improved(true)));
    layer!("gcn_no_loops", [square], |store, _| gcn(
        store,
        2,
        options().add_self_loops(false).bias(false)
    ));
    layer!("gcn_raw", [square], |store, _| gcn(store, 2, options().normalize(false)));
    // A matrix always has weights, so it would give other numbers here.
    let improved = |store: &ParamStore| gcn(store, 2, GcnConvOptions::new().improved(true));
    compare("on_gcn_improved_bare", Depth::Whole, improved, |layer, x| {
        layer.forward(&x[0], &Graph::new(&x[1], 6)?)
    });
}

#[test]
fn sage_gin_and_edge_conv_match_pyg() {
    let sage = |how| SageConvOptions::new().aggr(how);
    layer!("sage", [square empty pair], |store, n| SageConv::new(store, n, 2));
    layer!("sage_max", [square empty pair], |store, n| SageConv::new_with(store, n, 2, sage(Reduce::Max)));
    layer!("sage_project", [pair], |store, n| SageConv::new_with(
        store,
        n,
        2,
        sage(Reduce::Sum).project(true)
    ));
    let (gin, gine) = (GinConvOptions::new, GineConvOptions::new);
    layer!("gin", [square empty pair], |store, _| GinConv::new_with(store, inner(store, 2)?, gin().eps(0.5)));
    layer!("gine", [square empty pair], |store, _| GineConv::new_with(store, inner(store, 2)?, gine().train_eps(true)));
    layer!("gine_mapped", [square], |store, _| GineConv::new_with(
        store,
        inner(store, 2)?,
        gine().edge_dim(2)
    ));
    let mean = EdgeConvOptions::new().aggr(Reduce::Mean);
    layer!("edge", [square empty pair], |store, _| Ok(EdgeConv::new(inner(store, 4)?)));
    layer!("edge_mean", [square], |store, _| Ok(EdgeConv::new_with(inner(store, 4)?, mean)));
}

#[test]
fn gat_matches_pyg() {
    let options = GatConvOptions::new;
    let bare =
        options().heads(2).concat(false).negative_slope(0.1).add_self_loops(false).bias(false);
    layer!("gat", [square empty pair], |store, n| GatConv::new_with(store, n, 2, options().heads(2)));
    layer!("gat_edged", [square empty pair], |store, n| GatConv::new_with(store, n, 2, options().edge_dim(2).residual(true)));
    layer!("gat_filled", [square], |store, n| GatConv::new_with(
        store,
        n,
        2,
        options().edge_dim(2).fill_value(0.5)
    ));
    layer!("gat_bare", [square], |store, n| GatConv::new_with(store, n, 2, bare));
}

#[test]
fn gatv2_matches_pyg() {
    let options = Gatv2ConvOptions::new;
    let edged = || options().edge_dim(2);
    let bare =
        options().heads(2).concat(false).negative_slope(0.1).add_self_loops(false).bias(false);
    layer!("gatv2", [square empty pair], |store, n| Gatv2Conv::new_with(store, n, 2, options().heads(2)));
    layer!("gatv2_edged", [square empty pair], |store, n| Gatv2Conv::new_with(store, n, 2, edged().residual(true)));
    layer!("gatv2_filled", [square], |store, n| Gatv2Conv::new_with(
        store,
        n,
        2,
        edged().fill_value(0.5)
    ));
    layer!("gatv2_bare", [square], |store, n| Gatv2Conv::new_with(store, n, 2, bare));
    layer!("gatv2_shared", [square], |store, n| Gatv2Conv::new_with(
        store,
        n,
        2,
        options().share_weights(true)
    ));
    let full = options().heads(8).edge_dim(20).residual(true);
    starts_like("gatv2", |store| Gatv2Conv::new_with(store, (50, 30), 50, full));
}

#[test]
fn transformer_and_gated_conv_match_pyg() {
    let edged = || TransformerConvOptions::new().heads(2).edge_dim(2).beta(true);
    layer!("transformer", [square empty pair], |store, n| TransformerConv::new(store, n, 2));
    layer!("transformer_edged", [square empty pair], |store, n| TransformerConv::new_with(store, n, 1, edged()));
    let options = ResGatedGraphConvOptions::new;
    let edged = || options().edge_dim(2).root_weight(false).act(Tensor::tanh);
    layer!("gated", [square empty pair], |store, n| ResGatedGraphConv::new(store, n, 2));
    layer!("gated_edged", [square empty pair], |store, n| ResGatedGraphConv::new_with(store, n, 2, edged()));
    starts_like("gated", |store| {
        ResGatedGraphConv::new_with(store, 50, 400, options().edge_dim(20))
    });
}

#[test]
fn cheb_and_appnp_match_pyg() {
    let of = |laplacian| ChebConvOptions::new().normalization(laplacian);
    let (walk, plain) =
        (of(Laplacian::RandomWalk).lambda_max(1.5), of(Laplacian::Unnormalized).bias(false));
    layer!("cheb", [square empty], |store, n| ChebConv::new(store, n, 2, 4));
    layer!("cheb_weighted", [square], |store, n| ChebConv::new(store, n, 2, 3));
    layer!("cheb_walk", [square], |store, n| ChebConv::new_with(store, n, 2, 3, walk));
    layer!("cheb_plain", [square], |store, n| ChebConv::new_with(store, n, 2, 3, plain));
    starts_like("cheb", |store| ChebConv::new(store, 50, 400, 2));
    layer!("appnp", [square empty], |store, _| Appnp::new(store, 3, 0.1));
    layer!("appnp_weighted", [square], |store, _| Appnp::new(store, 2, 0.3));
    layer!("appnp_raw", [square], |store, _| Appnp::new_with(
        store,
        2,
        0.3,
        AppnpOptions::new().normalize(false)
    ));
}

#[test]
fn rgcn_matches_pyg() {
    macro_rules! rgcn {
        ($name:literal, $shapes:tt, $outputs:literal, $options:expr) => {
            layer!(
                $name,
                $shapes,
                |store, n| RgcnConv::new_with(store, n, $outputs, 4, $options),
                |layer, x, edges, graph| layer.forward(x, edges, graph.edge_attr().unwrap())
            )
        };
    }
    let options = RgcnConvOptions::new;
    rgcn!("rgcn", [square empty pair], 2, options());
    rgcn!("rgcn_bases", [square empty pair], 3, options().num_bases(2).aggr(Reduce::Sum));
    rgcn!("rgcn_blocks", [square], 4, options().num_blocks(2).root_weight(false));
    rgcn!("rgcn_max", [square], 2, options().aggr(Reduce::Max).bias(false));
    starts_like("rgcn", |store| RgcnConv::new_with(store, 50, 400, 40, options().num_bases(10)));
}

const LIKES: (&str, &str, &str) = ("user", "likes", "item");
const SERVES: (&str, &str, &str) = ("item", "serves", "user");
const FOLLOWS: (&str, &str, &str) = ("user", "follows", "user");

#[test]
fn hetero_conv_matches_pyg() {
    let options = HeteroConvOptions::new;
    for (name, options) in [
        ("hetero_sum", options()),
        ("hetero_mean", options().aggr(Reduce::Mean)),
        ("hetero_max", options().aggr(Reduce::Max)),
        ("hetero_cat", options().concat(true)),
    ] {
        let build = |store: &ParamStore| {
            let no_loops = GatConvOptions::new().add_self_loops(false);
            HeteroConv::new_with(store, options)
                .with(LIKES, |store| SageConv::new(store, (2, 3), 2))?
                .with(SERVES, |store| GatConv::new_with(store, (3, 2), 2, no_loops))?
                .with(FOLLOWS, |store| GcnConv::new(store, 2, 2))
        };
        compare(name, Depth::Whole, build, |layer, x| {
            let likes = Graph::bipartite(&x[2], 3, 2)?;
            let shop =
                HeteroGraph::new().with_features("user", &x[0])?.with_features("item", &x[1])?;
            let shop = shop.with_graph(LIKES, &likes)?.with_graph(SERVES, &likes.reverse()?)?;
            let shop = shop.with_graph(FOLLOWS, &Graph::new(&x[3], 3)?)?;
            let output = layer.forward([("user", &x[0]), ("item", &x[1])], &shop)?;
            Tensor::cat(&[output["user"].flatten_all()?, output["item"].flatten_all()?], 0)
        });
    }
}

#[test]
fn attention_comes_back_in_the_order_of_the_edges() -> Result<()> {
    rushlight::manual_seed(0);
    let (graph, x) = (Graph::new(&tensor([[2i64, 0, 1, 2], [1, 0, 0, 1]]), 3)?, random([3, 2]));
    let store = new_store();
    let layer = GatConv::new_with(&store, 2, 2, GatConvOptions::new().bias(false))?;
    let (output, attention) = layer.forward_with_attention(&x, &graph)?;
    assert_eq!(attention.edge_index()?, tensor([[2i64, 1, 2, 0, 1, 2], [1, 0, 1, 0, 1, 2]]));
    let messages = attention.at_sources(&nn::linear(&x, &store.get("lin.weight")?, None)?)?;
    let weighted = messages.mul(attention.edge_attr().unwrap())?;
    check::assert_close(&attention.aggregate(&weighted, Reduce::Sum)?, &output)?;
    check::assert_close(
        &layer.forward_with_attention(&x, &graph.adjacency()?)?.1,
        &attention.adjacency()?.coalesce()?,
    )
}

#[test]
fn scores_beyond_the_range_of_f16_still_rank_the_edges() -> Result<()> {
    rushlight::manual_seed(0);
    let graph = Graph::new(&tensor([[1i64, 2], [0, 0]]), 3)?;
    let x = tensor([[300f32], [300.], [400.]]).to_dtype(DType::F16)?;
    let store = ParamStore::new(DType::F32, device());
    let layers: [Box<dyn GraphModule>; 3] = [
        Box::new(GatConv::new_with(&store.scope(0), 1, 1, GatConvOptions::new().bias(false))?),
        Box::new(Gatv2Conv::new_with(&store.scope(1), 1, 1, Gatv2ConvOptions::new().bias(false))?),
        Box::new(TransformerConv::new_with(
            &store.scope(2),
            1,
            1,
            TransformerConvOptions::new().bias(false).root_weight(false),
        )?),
    ];
    for (name, parameter) in store.named_parameters() {
        parameter.set_data(&parameter.full_like(if name.contains("att") { 300 } else { 1 })?)?;
    }
    for layer in layers {
        let output = layer.convolve(&x, &x, &graph)?;
        assert_eq!((flat(&output)[0], output.dtype()), (400., DType::F16));
    }
    Ok(())
}

#[test]
fn f32_parameters_get_gradients_beyond_the_range_of_f16() -> Result<()> {
    rushlight::manual_seed(0);
    let (ids, store) = (tensor([[0i64, 1, 2], [1, 2, 0]]), ParamStore::new(DType::F32, device()));
    let rgcn = RgcnConv::new_with(&store.scope(0), 1, 1, 1, RgcnConvOptions::new().num_bases(1))?;
    let (trained, types) = (GinConvOptions::new().train_eps(true), tensor([0i64; 3]));
    let layers: [Box<dyn GraphModule>; 5] = [
        Box::new(move |x: &Tensor, _: &Tensor, graph: &Graph| rgcn.forward(x, graph, &types)),
        Box::new(GcnConv::new(&store.scope(1), 1, 1)?),
        Box::new(GatConv::new(&store.scope(2), 1, 1)?),
        Box::new(GinConv::new_with(&store.scope(3), Tensor::relu, trained)?),
        Box::new(ChebConv::new(&store.scope(4), 1, 1, 2)?),
    ];
    let (graph, x) = (Graph::new(&ids, 3)?, Tensor::ones([3, 1], DType::F16, device())?);
    for layer in layers {
        let output = layer.convolve(&x, &x, &graph)?;
        assert_eq!(output.dtype(), DType::F16);
        output.to_dtype(DType::F32)?.sum_all()?.mul(30_000)?.backward()?;
    }
    for (name, parameter) in store.named_parameters() {
        assert!(flat(&parameter.grad().unwrap())[0].is_finite(), "{name}");
    }
    Ok(())
}

#[test]
fn a_graph_forgets_what_it_made_of_weights_that_changed() -> Result<()> {
    rushlight::manual_seed(0);
    let (ids, x, store) = (tensor([[0i64, 1, 2], [1, 2, 1]]), random([3, 2]), new_store());
    let layers: [Box<dyn GraphModule>; 3] = [
        Box::new(GcnConv::new(&store.scope(0), 2, 2)?),
        Box::new(SageConv::new(&store.scope(1), 2, 2)?),
        Box::new(ChebConv::new(&store.scope(2), 2, 2, 2)?),
    ];
    let weights = store.parameter("weights", 3, Init::Ones)?;
    let graph = Graph::new(&ids, 3)?.with_edge_attr(&weights)?;
    for layer in &layers {
        autograd::no_grad(|| layer.convolve(&x, &x, &graph))?;
        weights.zero_grad();
        layer.convolve(&x, &x, &graph)?.sum_all()?.backward()?;
        assert!(weights.grad().is_some());
        weights.set_data(&random(3).exp()?)?;
        let fresh = Graph::new(&ids, 3)?.with_edge_attr(&weights.detach())?;
        let run = |graph| autograd::no_grad(|| layer.convolve(&x, &x, graph));
        assert_eq!(run(&graph)?, run(&fresh)?);
    }
    Ok(())
}

#[test]
fn bad_input_is_named() -> Result<()> {
    rushlight::manual_seed(0);
    let (ids, x) = (tensor([[0i64, 0, 2], [1, 1, 0]]), random([3, 2]));
    let (graph, pairs) = (Graph::new(&ids, 3)?, Graph::bipartite(&ids, 3, 3)?);
    let (sage, gcn) = (SageConv::new(&new_store(), 2, 2)?, GcnConv::new(&new_store(), 2, 2)?);
    assert_fails(sage.forward(&x, &pairs), &["bipartite", "(&of_sources, &of_targets)"]);
    assert_fails(GatConv::new(&new_store(), 2, 2)?.forward(&x, &pairs), &["the pair"]);
    assert_fails(sage.forward((&x, &random([2, 2])), &pairs), &["3 targets", "[2, 2]"]);
    assert_fails(gcn.forward(&x, &pairs), &["one kind of node"]);
    assert_fails(gcn.forward(&random([4, 2]), &graph), &["3 sources", "[4, 2]"]);
    assert_fails(gcn.forward(&x, &graph.with_edge_attr(&random([3, 1]))?), &["squeeze"]);
    let gine = GineConv::new(&new_store(), Tensor::relu)?;
    assert_fails(gine.forward(&x, &graph), &["[edges, 2]", "with_edge_attr"]);
    let tracked = graph.with_edge_attr(&random([3, 2]).requires_grad_(true)?)?;
    assert_fails(gine.forward(&x, &tracked.adjacency()?), &["repeated edges", "with_edge_attr"]);

    let rgcn = RgcnConv::new(&new_store(), 2, 2, 2)?;
    assert_fails(rgcn.forward(&x, &graph, &tensor([0i64, 1])), &["edge_type", "3 edges"]);
    assert_fails(rgcn.forward(&x, &graph, &tensor([0i64, 1, 2])), &["index 2", "out of range"]);

    let hetero = || HeteroConv::new(&new_store());
    assert_fails(
        hetero().with(LIKES, |store| GatConv::new(store, 2, 2)),
        &["add_self_loops(false)"],
    );
    let (layer, users) =
        (hetero().with(LIKES, |_| Ok(sage))?, HeteroGraph::new().with_features("user", &x)?);
    assert_fails(layer.forward(users.features(), &users), &["(user, likes, item)", "no features"]);
    let both = users.with_features("item", &x)?;
    assert_fails(layer.forward(both.features(), &both), &["none of the relations"]);
    assert_fails(layer.forward([("user", &x), ("user", &x)], &both), &["user", "twice"]);
    Ok(())
}
