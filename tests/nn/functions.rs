//! Each layer's function, given the layer's tensors, does what the layer does.

use rushlight::nn::{self, *};
use rushlight::sparse::{self, Reduce};
use rushlight::{Layout, Result, Tensor, autograd, check};

use super::{new_store, random};
use crate::common::{assert_fails, tensor};

/// Compares the outputs, and the gradients of all parameters, after giving those random values.
fn same<L>(
    build: impl FnOnce(&ParamStore) -> Result<L>,
    layer: impl FnOnce(&L) -> Result<Tensor>,
    function: impl FnOnce(&dyn Fn(&str) -> Tensor) -> Result<Tensor>,
) -> Result<()> {
    let store = new_store();
    let (built, parameters) = (build(&store)?, store.parameters());
    for parameter in &parameters {
        parameter.set_data(&random(parameter.shape()))?;
    }
    rushlight::manual_seed(1);
    let expected = layer(&built)?;
    rushlight::manual_seed(1);
    let actual = function(&|name| store.get(name).unwrap())?;
    check::assert_close(&actual, &expected)?;
    let gradients = |y: Tensor| autograd::grad(&[y.sin()?.sum_all()?], &parameters);
    let pairs = gradients(actual)?.into_iter().zip(gradients(expected)?);
    pairs.into_iter().try_for_each(|(actual, expected)| check::assert_close(&actual, &expected))
}

/// Features `[4, 3]` and an adjacency with a number on each edge.
fn graph() -> Result<(Tensor, Tensor)> {
    let edge_index = tensor([[0i64, 1, 2, 3, 3, 0], [1, 2, 1, 1, 0, 2]]);
    Ok((random([4, 3]), sparse::from_edge_index(&edge_index, Some(&random(6).exp()?), [4, 4])?))
}

#[test]
fn linear_maps_and_convolutions() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, options) = (&random([2, 4, 5]), || ConvOptions::new().stride(2).padding(1).groups(2));
    same(
        |store| Linear::new(store, 5, 2),
        |layer| layer.forward(x),
        |get| nn::linear(x, &get("weight"), Some(&get("bias"))),
    )?;
    same(
        |store| Conv1d::new_with(store, 4, 2, 3, options()),
        |layer| layer.forward(x),
        |get| nn::conv1d_with(x, &get("weight"), Some(&get("bias")), options()),
    )?;
    same(
        |store| Conv2d::new(store, 2, 3, 2),
        |layer| layer.forward(x),
        |get| nn::conv2d(x, &get("weight"), Some(&get("bias"))),
    )
}

#[test]
fn normalisation_and_dropout() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, options) = (&random([4, 3]), || LayerNormOptions::new().eps(0.1));
    same(
        |store| LayerNorm::new_with(store, 3, options()),
        |layer| layer.forward(x),
        |get| nn::layer_norm_with(x, 3, Some(&get("weight")), Some(&get("bias")), options()),
    )?;
    for training in [true, false] {
        same(
            |store| {
                store.set_training(training);
                Ok(Sequential::new()
                    .append(BatchNorm::new(store, 3)?)
                    .append(Dropout::new(store, 0.5)?))
            },
            |layers| layers.forward(x),
            |get| {
                let [mean, variance, weight, bias] =
                    ["running_mean", "running_var", "weight", "bias"].map(get);
                nn::batch_norm(x, Some([&mean, &variance]), Some(&weight), Some(&bias), training)?
                    .dropout(0.5, training)
            },
        )?;
    }
    Ok(())
}

#[test]
fn tables() -> Result<()> {
    rushlight::manual_seed(0);
    let (ids, options) = (&tensor([[1i64, 0], [3, 1]]), || EmbeddingOptions::new().padding_idx(1));
    same(
        |store| Embedding::new_with(store, 4, 2, options()),
        |layer| layer.forward(ids),
        |get| nn::embedding_with(ids, &get("weight"), options()),
    )?;
    same(
        |store| EmbeddingBag::new(store, 4, 2),
        |layer| layer.forward(ids),
        |get| nn::embedding_bag(ids, &get("weight"), None),
    )
}

#[test]
fn attention_in_heads() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, y) = (&random([2, 3, 4]), &random([2, 5, 4]));
    let options = || MultiheadAttentionOptions::new().batch_first(true).dropout(0.3);
    let masks = || MaskOptions::new().is_causal(true);
    same(
        |store| MultiheadAttention::new_with(store, 4, 2, options()),
        |layer| layer.forward_with(x, y, y, masks()),
        |get| {
            let (maps, biases) =
                (get("in_proj_weight").chunk(3, 0)?, get("in_proj_bias").chunk(3, 0)?);
            let weights =
                MultiheadWeights::new(&maps[0], &maps[1], &maps[2], &get("out_proj.weight"))
                    .query_bias(&biases[0])
                    .key_bias(&biases[1])
                    .value_bias(&biases[2])
                    .out_bias(&get("out_proj.bias"));
            nn::multi_head_attention_with(x, y, y, 2, &weights, masks(), options())
        },
    )
}

#[test]
fn graph_convolutions() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, a) = &graph()?;
    same(
        |store| GcnConv::new(store, 3, 2),
        |layer| layer.forward(x, a),
        |get| nn::gcn_conv(x, a, &get("lin.weight"), Some(&get("bias"))),
    )?;
    let options = || SageConvOptions::new().aggr(Reduce::Sum).normalize(true);
    same(
        |store| SageConv::new_with(store, 3, 2, options().project(true)),
        |layer| layer.forward(x, a),
        |get| {
            let weights = SageWeights::new(&get("lin_l.weight"))
                .bias(&get("lin_l.bias"))
                .lin_r(&get("lin_r.weight"))
                .lin(&get("lin.weight"))
                .lin_bias(&get("lin.bias"));
            nn::sage_conv_with(x, a, &weights, options())
        },
    )?;
    same(
        |store| GinConv::new_with(store, Tensor::tanh, GinConvOptions::new().train_eps(true)),
        |layer| layer.forward(x, a),
        |get| nn::gin_conv(x, a, get("eps"), Tensor::tanh),
    )?;
    let fixed = GinConv::new_with(&new_store(), Tensor::tanh, GinConvOptions::new().eps(0.3))?;
    check::assert_close(&nn::gin_conv(x, a, 0.3, Tensor::tanh)?, &fixed.forward(x, a)?)
}

#[test]
fn graph_attention() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, a) = &graph()?;
    let options = || GatConvOptions::new().concat(false).dropout(0.3).negative_slope(0.1);
    same(
        |store| GatConv::new_with(store, 3, 2, options().heads(2).edge_dim(1).residual(true)),
        |layer| layer.forward(x, a),
        |get| {
            let weights = GatWeights::new(&get("lin.weight"), &get("att_src"), &get("att_dst"))
                .lin_edge(&get("lin_edge.weight"))
                .att_edge(&get("att_edge"))
                .res(&get("res.weight"))
                .bias(&get("bias"));
            nn::gat_conv_with(x, a, &weights, options())
        },
    )?;
    let options = || TransformerConvOptions::new().heads(2).dropout(0.3);
    same(
        |store| TransformerConv::new_with(store, 3, 2, options().edge_dim(1).beta(true)),
        |layer| layer.forward(x, a),
        |get| {
            let weight = |name| get(&format!("lin_{name}.weight"));
            let weights =
                TransformerWeights::new(&weight("query"), &weight("key"), &weight("value"))
                    .query_bias(&get("lin_query.bias"))
                    .key_bias(&get("lin_key.bias"))
                    .value_bias(&get("lin_value.bias"))
                    .lin_edge(&weight("edge"))
                    .lin_skip(&weight("skip"))
                    .skip_bias(&get("lin_skip.bias"))
                    .lin_beta(&weight("beta"));
            nn::transformer_conv_with(x, a, &weights, options())
        },
    )
}

#[test]
fn every_matrix_of_an_attention_or_graph_layer_may_be_sparse() -> Result<()> {
    rushlight::manual_seed(0);
    let (store, (x, a)) = (new_store(), &graph()?);
    let sage = SageConv::new_with(&store.scope(0), 3, 4, SageConvOptions::new().project(true))?;
    let gat =
        GatConv::new_with(&store.scope(1), 4, 4, GatConvOptions::new().edge_dim(1).residual(true))?;
    let gated = TransformerConvOptions::new().heads(2).edge_dim(1).beta(true);
    let transformer = TransformerConv::new_with(&store.scope(2), 4, 2, gated)?;
    let heads = MultiheadAttention::new(&store.scope(3), 4, 2)?;
    let run = || -> Result<Vec<Tensor>> {
        let hidden = transformer.forward(&gat.forward(&sage.forward(x, a)?, a)?, a)?;
        let loss = heads.forward(&hidden, &hidden, &hidden)?.sin()?.sum_all()?;
        autograd::grad(&[loss], &store.parameters())
    };
    let expected = run()?;
    for matrix in store.parameters().iter().filter(|parameter| parameter.dim() == 2) {
        matrix.set_data(&matrix.to_layout(Layout::Csr)?)?;
    }
    let mut pairs = run()?.into_iter().zip(expected);
    pairs.try_for_each(|(actual, expected)| check::assert_close(&actual.to_dense()?, &expected))
}

#[test]
fn gradients_reach_tensors_that_are_usually_constant() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, target) = (&random([3, 2]).requires_grad_(true)?, &random([3, 2]).sigmoid()?);
    let loss = |given: &[Tensor]| {
        let logits = nn::batch_norm(x, Some([&given[0], &given[1].exp()?]), None, None, false)?;
        let options = BceOptions::new().weight(&given[2]).pos_weight(&given[3]);
        nn::binary_cross_entropy_with_logits_with(&logits, target, options)
    };
    check::gradcheck(loss, &[2; 4].map(random)).map(drop)
}

#[test]
fn weights_that_would_broadcast_or_go_unused_are_refused() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, a) = &graph()?;
    let (matrix, row, one) = (&random([4, 3]), &random([1, 3]), &random(1));
    assert_fails(nn::gcn_conv(x, a, &random([2, 3]), Some(one)), &["gcn_conv", "bias", "[2]"]);
    assert_fails(nn::gin_conv(x, a, random(3), Tensor::relu), &["gin_conv", "one number"]);

    let sage = || SageWeights::new(matrix);
    assert_fails(nn::sage_conv(x, a, &sage().lin_r(row)), &["sage_conv", "lin_r", "[4, 3]"]);
    assert_fails(nn::sage_conv(x, a, &sage().lin_bias(&random(3))), &["needs lin"]);

    let vectors = &random([1, 2, 2]);
    let gat = || GatWeights::new(matrix, vectors, vectors);
    assert_fails(nn::gat_conv(x, a, &gat().bias(one)), &["gat_conv", "bias", "[4]"]);
    assert_fails(nn::gat_conv(x, a, &gat().res(row)), &["res", "[4, 3]"]);
    assert_fails(nn::gat_conv(x, a, &gat().att_edge(vectors)), &["both"]);
    assert_fails(nn::gat_conv(x, a, &GatWeights::new(matrix, row, row)), &["[1, heads, width]"]);

    let dot = || TransformerWeights::new(matrix, matrix, matrix);
    assert_fails(nn::transformer_conv(x, a, &dot().lin_skip(row)), &["lin_skip", "[4, 3]"]);
    assert_fails(nn::transformer_conv(x, a, &dot().skip_bias(&random(4))), &["need lin_skip"]);
    let three = TransformerConvOptions::new().heads(3);
    assert_fails(nn::transformer_conv_with(x, a, &dot(), three), &["4 channels", "3 heads"]);
    Ok(())
}
