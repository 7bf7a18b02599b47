//! Graph layers.

use rushlight::nn::{
    self, GatConv, GatConvOptions, GcnConv, GcnConvOptions, GcnNormOptions, GinConv,
    GinConvOptions, Linear, ParamStore, SageConv, SageConvOptions, TransformerConv,
    TransformerConvOptions,
};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Layout, Result, Tensor};

use super::fixtures::{Depth, compare, function, starts_like};
use super::{new_store, random};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

type Forward<L> = fn(&L, &Tensor, &Tensor) -> Result<Tensor>;

/// Compares a layer on each layout, with dense and with sparse features.
fn conv<L>(name: &str, forward: Forward<L>, build: impl Fn(&ParamStore) -> Result<L>) {
    let targets = if name.ends_with("block") { 4 } else { 6 };
    // The other layouts add up repeats, which a mean then counts once.
    for layout in LAYOUTS.into_iter().take(if name == "sage_repeated" { 1 } else { 5 }) {
        for of_features in [Layout::Strided, Layout::Csr] {
            let is_first = (layout, of_features) == (Layout::Coo, Layout::Strided);
            let depth = if is_first && name != "sage_max" { Depth::Whole } else { Depth::Numbers };
            compare(name, depth, &build, |layer, x| {
                let adjacency = sparse::from_edge_index(&x[1], x.get(2), [targets, 6])?;
                forward(layer, &x[0].to_layout(of_features)?, &adjacency.to_layout(layout)?)
            });
        }
    }
}

#[test]
fn gcn_matches_pyg() {
    rushlight::manual_seed(0);
    let options = GcnNormOptions::new;
    for (name, options) in [
        ("gcn_norm", options()),
        ("gcn_norm_improved", options().improved(true)),
        ("gcn_norm_bare", options().add_self_loops(false)),
    ] {
        for layout in LAYOUTS {
            function(name, Depth::Whole, |x| {
                let adjacency = sparse::from_edge_index(&x[0], Some(&x[1]), [6, 6])?;
                nn::gcn_norm_with(&adjacency.to_layout(layout)?, options.clone())?.to_dense()
            });
        }
    }
    let forward: Forward<GcnConv> =
        |layer, x, a| layer.forward(x, &nn::gcn_norm(&a.to_dtype(DType::F64)?)?);
    conv("gcn_narrowing", forward, |store| GcnConv::new(store, 3, 2));
    conv("gcn_widening", forward, |store| GcnConv::new(store, 2, 4));
    conv("gcn_repeated", forward, |store| {
        GcnConv::new_with(store, 3, 2, GcnConvOptions::new().bias(false))
    });
    starts_like("gcn", |store| GcnConv::new(store, 50, 400));
}

#[test]
fn gcn_norm_is_finite_at_degree_zero() -> Result<()> {
    // Node 0 only sends, and the one edge into node 2 weighs nothing.
    let weights = tensor([4., 0., 5.]).requires_grad_(true)?;
    let edges =
        sparse::from_edge_index(&tensor([[0i64, 1, 1], [1, 2, 1]]), Some(&weights), [3, 3])?;
    let normalized = nn::gcn_norm_with(&edges, GcnNormOptions::new().add_self_loops(false))?;
    approx::assert_relative_eq!(flat(&normalized.values()?)[..], [0., 5. / 9., 0.][..]);
    normalized.sum_all()?.backward()?;
    approx::assert_relative_eq!(flat(&weights.grad().unwrap())[..], [-5. / 81., 0., 4. / 81.][..]);
    Ok(())
}

#[test]
fn sage_matches_pyg() {
    rushlight::manual_seed(0);
    let options = SageConvOptions::new;
    for (name, outputs, options) in [
        ("sage", 2, options()),
        ("sage_repeated", 4, options()),
        ("sage_block", 2, options()),
        ("sage_sum", 2, options().aggr(Reduce::Sum).root_weight(false).bias(false)),
        ("sage_max", 2, options().aggr(Reduce::Max).normalize(true)),
        ("sage_project", 2, options().project(true)),
    ] {
        conv(
            name,
            |layer: &SageConv, x, a| layer.forward(x, a),
            |store| SageConv::new_with(store, 3, outputs, options.clone()),
        );
    }
    starts_like("sage", |store| SageConv::new(store, 50, 400));
}

#[test]
fn gat_matches_pyg() {
    rushlight::manual_seed(0);
    let heads = |count| GatConvOptions::new().heads(count);
    for (name, options) in [
        ("gat", GatConvOptions::new()),
        ("gat_heads", heads(3)),
        ("gat_block", heads(2).residual(true)),
        ("gat_mean", heads(2).concat(false).negative_slope(0.1).add_self_loops(false)),
        ("gat_edges", heads(2).edge_dim(2)),
        ("gat_weights", heads(1).edge_dim(1).bias(false)),
    ] {
        conv(
            name,
            |layer: &GatConv, x, a| layer.forward(x, a),
            |store| GatConv::new_with(store, 3, 2, options.clone()),
        );
    }
    starts_like("gat", |store| {
        GatConv::new_with(store, 50, 50, heads(8).edge_dim(20).residual(true))
    });
}

#[test]
fn transformer_matches_pyg() {
    rushlight::manual_seed(0);
    let heads = |count| TransformerConvOptions::new().heads(count);
    for (name, options) in [
        ("transformer", heads(2)),
        ("transformer_block", heads(2).concat(false).beta(true)),
        ("transformer_edges", heads(2).edge_dim(3).root_weight(false)),
    ] {
        conv(
            name,
            |layer: &TransformerConv, x, a| layer.forward(x, a),
            |store| TransformerConv::new_with(store, 3, 2, options.clone()),
        );
    }
    starts_like("transformer", |store| {
        TransformerConv::new_with(store, 50, 50, heads(8).edge_dim(20).beta(true))
    });
}

#[test]
fn gin_matches_pyg() {
    rushlight::manual_seed(0);
    let options = GinConvOptions::new;
    for (name, options) in [("gin", options().eps(0.25)), ("gin_block", options().train_eps(true))]
    {
        conv(
            name,
            |layer: &GinConv, x, a| layer.forward(x, a),
            |store| {
                GinConv::new_with(store, Linear::new(&store.scope("nn"), 3, 2)?, options.clone())
            },
        );
    }
}

#[test]
fn pooling_matches_pyg() {
    for (name, how) in
        [("pool_add", Reduce::Sum), ("pool_mean", Reduce::Mean), ("pool_max", Reduce::Max)]
    {
        function(name, Depth::Whole, |x| nn::global_pool(&x[0], &x[1], 5, how));
    }
}

#[test]
fn a_batch_gives_what_its_graphs_give_alone() -> Result<()> {
    rushlight::manual_seed(0);
    let graphs = [3, 0, 2]
        .map(|nodes| (random([nodes, 2]), random([nodes, nodes]).to_layout(Layout::Csr).unwrap()));
    let (batch, layer) = (nn::collate(&graphs)?, GatConv::new(&new_store(), 2, 3)?);
    assert_eq!((flat(batch.batch()), batch.num_graphs()), (vec![0., 0., 0., 2., 2.], 3));
    let together = batch.pool(&layer.forward(batch.features(), batch.adjacency())?, Reduce::Sum)?;
    let alone = graphs.iter().map(|(x, adjacency)| layer.forward(x, adjacency)?.sum(0));
    rushlight::check::assert_close(
        &together,
        &Tensor::stack(&alone.collect::<Result<Vec<_>>>()?, 0)?,
    )
}

#[test]
fn attention_is_dropped_in_training_only() -> Result<()> {
    rushlight::manual_seed(0);
    let (store, x) = (new_store(), random([8, 2]));
    let layer = GatConv::new_with(&store, 2, 2, GatConvOptions::new().heads(2).dropout(0.5))?;
    let all = random([8, 8]).to_layout(Layout::Csr)?;
    assert!(flat(&layer.forward_with_attention(&x, &all)?.1).contains(&0.));
    store.set_training(false);
    let totals = flat(&layer.forward_with_attention(&x, &all)?.1.sum(1)?);
    approx::assert_relative_eq!(totals[..], [1.; 16][..], epsilon = 1e-12);
    Ok(())
}

/// One layer of each kind, from 3 channels to 2.
fn each_layer(store: &ParamStore, x: &Tensor, a: &Tensor) -> Result<[Result<Tensor>; 5]> {
    let edged = TransformerConvOptions::new().edge_dim(1).beta(true);
    Ok([
        GcnConv::new(&store.scope("gcn"), 3, 2)?.forward(x, a),
        SageConv::new(&store.scope("sage"), 3, 2)?.forward(x, a),
        GatConv::new_with(&store.scope("gat"), 3, 2, GatConvOptions::new().edge_dim(1))?
            .forward(x, a),
        TransformerConv::new_with(&store.scope("transformer"), 3, 2, edged)?.forward(x, a),
        GinConv::new(&store.scope("gin"), Linear::new(&store.scope("nn"), 3, 2)?)?.forward(x, a),
    ])
}

#[test]
fn layers_run_without_edges_or_nodes_and_in_half_precision() -> Result<()> {
    rushlight::manual_seed(0);
    let none = |nodes: usize| sparse::zeros([nodes, nodes], Layout::Csr, DType::F32, device());
    let loops = sparse::eye(4, Layout::Csr, DType::F32, device())?;
    for (adjacency, dtype) in [(none(0)?, DType::F32), (none(4)?, DType::F32), (loops, DType::BF16)]
    {
        let (store, nodes) = (ParamStore::new(DType::F32, device()), adjacency.shape()[0]);
        for output in each_layer(&store, &random([nodes, 3]).to_dtype(dtype)?, &adjacency)? {
            let output = output?;
            assert_eq!((output.shape(), output.dtype()), (&[nodes, 2][..], dtype));
            output.sum_all()?.backward()?;
        }
        for (name, parameter) in store.named_parameters() {
            assert!(flat(&parameter.grad().unwrap()).iter().all(|x| x.is_finite()), "{name}");
        }
    }
    Ok(())
}

#[test]
fn bad_graphs_are_named() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, edge_index) = (random([4, 3]), tensor([[0i64, 1, 2], [1, 2, 3]]));
    let adjacency = sparse::from_edge_index(&edge_index, None, [4, 4])?;
    for output in each_layer(&new_store(), &x, &edge_index)? {
        assert_fails(output, &["edge_index", "Graph::new"]);
    }
    for output in each_layer(&new_store(), &random([4, 5]), &adjacency)? {
        assert_fails(output, &["takes 3 features"]);
    }
    for output in each_layer(&new_store(), &x.to_dtype(DType::I64)?, &adjacency)? {
        assert_fails(output, &["floating-point", "to_dtype"]);
    }
    let tall = sparse::from_edge_index(&edge_index, None, [5, 4])?;
    assert_fails(
        SageConv::new(&new_store(), 3, 2)?.forward(&x, &tall),
        &["5 targets", "4 sources"],
    );
    assert_fails(nn::gcn_norm(&tall), &["gcn_norm", "square"]);
    assert_fails(nn::gcn_norm(&random([2, 2])), &["to_layout"]);
    let edged = GatConv::new_with(&new_store(), 3, 2, GatConvOptions::new().edge_dim(2))?;
    assert_fails(edged.forward(&x, &adjacency), &["[targets, sources, 2]"]);
    assert_fails(
        GatConv::new_with(&new_store(), 3, 2, GatConvOptions::new().heads(0)),
        &["one head"],
    );
    assert_fails(nn::collate(&[(&x, &adjacency), (&x, &tall)]), &["graph 1"]);
    assert_fails(nn::global_pool(&x, &tensor([0i64, 0, 1, 2]), 2, Reduce::Sum), &["index 2"]);
    assert_fails(nn::global_pool(&x, &tensor([0i64; 4]), usize::MAX, Reduce::Max), &["limit"]);
    Ok(())
}

#[test]
fn attention_has_first_and_second_gradients_for_any_number_of_heads() -> Result<()> {
    rushlight::manual_seed(0);
    let random = |shape: &[usize]| Tensor::randn(shape, DType::F64, device());
    for (heads, layout) in [(1, Layout::Csr), (3, Layout::Csc), (8, Layout::Coo)] {
        let adjacency = random(&[5, 5])?.relu()?.to_layout(layout)?;
        let (lin, vectors) = (random(&[2 * heads, 3])?, random(&[1, heads, 2])?);
        let attend = |inputs: &[Tensor]| {
            nn::gat_conv(&inputs[0], &adjacency, &nn::GatWeights::new(&lin, &inputs[1], &vectors))
        };
        let inputs = [random(&[5, 3])?, random(&[1, heads, 2])?];
        let inputs = inputs.map(|input| input.requires_grad_(true).unwrap());
        rushlight::check::gradcheck(attend, &inputs)?;
        rushlight::check::gradgradcheck(attend, &inputs)?;
    }
    Ok(())
}
