//! Linear layers, normalisation, convolution and pooling.

use rushlight::nn::{
    self, BatchNorm, BatchNormOptions, Conv1d, Conv2d, ConvOptions, LayerNorm, LayerNormOptions,
    Linear, LinearOptions, Module, ParamStore, PoolOptions, Sequential,
};
use rushlight::{DType, Layout, Result, Tensor, check};

use super::fixtures::{Depth, compare, function, module, starts_like};
use super::{new_store, random};
use crate::common::{LAYOUTS, assert_fails, device, flat};

#[test]
fn linear_matches_pytorch() {
    rushlight::manual_seed(0);
    for name in ["linear", "linear_vector", "linear_batch"] {
        module(name, |store| Linear::new(store, 4, 2));
    }
    module("linear_unbiased", |store| {
        Linear::new_with(store, 4, 2, LinearOptions::new().bias(false))
    });
    module("sequential", |store| {
        let first = Sequential::new().append(Linear::new(&store.scope(0), 3, 4)?);
        Ok(first.append(Tensor::relu).append(Linear::new(&store.scope(2), 4, 2)?))
    });
    starts_like("linear", |store| Linear::new(store, 50, 400));
}

#[test]
fn linear_takes_any_layouts_and_gives_a_dense_result() {
    rushlight::manual_seed(0);
    let cases = LAYOUTS.map(|layout| ("linear", layout)).into_iter();
    let others = [
        ("linear", Layout::Strided),
        ("linear_batch", Layout::Coo),
        ("linear_batch", Layout::Strided),
        ("linear_vector", Layout::Coo),
    ];
    for (name, of_input) in cases.chain(others) {
        for of_weight in LAYOUTS.into_iter().chain([Layout::Strided]) {
            compare(
                name,
                Depth::Numbers,
                |store| Linear::new(store, 4, 2),
                |layer, inputs| {
                    layer.weight().set_data(&layer.weight().to_layout(of_weight)?)?;
                    let output = layer.forward(&inputs[0].to_layout(of_input)?)?;
                    assert!(!output.is_sparse());
                    Ok(output)
                },
            );
        }
    }
}

#[test]
fn normalisation_matches_pytorch() {
    let options = LayerNormOptions::new;
    module("layer_norm", |store| LayerNorm::new(store, 4));
    module("layer_norm_matrix", |store| {
        LayerNorm::new_with(store, [2, 3], options().eps(0.1).bias(false))
    });
    module("layer_norm_bare", |store| {
        LayerNorm::new_with(store, 3, options().elementwise_affine(false))
    });

    let options = BatchNormOptions::new;
    module("batch_norm", |store| BatchNorm::new(store, 3));
    module("batch_norm_images", |store| {
        BatchNorm::new_with(store, 2, options().eps(0.1).momentum(0.3))
    });
    let bare = options().affine(false).track_running_stats(false);
    for (name, channels, options) in
        [("batch_norm_bare", 2, bare), ("batch_norm_eval", 3, options())]
    {
        module(name, |store| {
            store.set_training(false);
            BatchNorm::new_with(store, channels, options)
        });
    }
}

#[test]
fn gradients_pass_through_layer_norm_to_every_parameter() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, target) = (random([3, 4]), random([3, 2]));
    let parameters = [random([5, 4]), random(5), random(5), random(5), random([2, 5]), random(2)];
    let loss = |p: &[Tensor]| {
        let hidden = nn::linear(&x, &p[0], Some(&p[1]))?;
        let hidden = nn::layer_norm(&hidden, 5, Some(&p[2]), Some(&p[3]))?;
        nn::mse_loss(&nn::linear(&hidden, &p[4], Some(&p[5]))?, &target)
    };
    check::gradcheck(loss, &parameters)?;
    check::gradgradcheck(loss, &parameters).map(drop)
}

#[test]
fn a_refused_or_empty_batch_leaves_the_running_statistics() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    let layer = BatchNorm::new(&store, 2)?;
    assert_fails(layer.forward(&random([1, 2])), &["batch_norm", "more than one value"]);
    assert_fails(layer.forward(&random([4, 3])), &["[batch, 2, ...]", "[4, 3]"]);
    assert_eq!(flat(&store.get("num_batches_tracked")?), [0.]);
    assert_eq!(layer.forward(&random([0, 2]))?.shape(), [0, 2]);
    assert_eq!(flat(&store.get("running_var")?), [1., 1.]);
    Ok(())
}

#[test]
fn convolutions_match_pytorch() {
    rushlight::manual_seed(0);
    let options = ConvOptions::new;
    module("conv1d", |store| Conv1d::new(store, 2, 3, 2));
    module("conv1d_single", |store| {
        Conv1d::new_with(store, 2, 2, 3, options().stride(2).padding(2).bias(false))
    });
    module("conv2d", |store| Conv2d::new(store, 2, 2, 2));
    let full = options().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2);
    let build = |store: &ParamStore| Conv2d::new_with(store, 4, 2, [2, 3], full.clone());
    module("conv2d_options", build);
    compare("conv2d_options", Depth::FirstOrder, build, |layer, inputs| {
        layer.weight().set_data(&layer.weight().to_layout(Layout::Coo)?)?;
        layer.forward(&inputs[0])
    });
    starts_like("conv2d", |store| Conv2d::new_with(store, 8, 400, 3, options().groups(2)));
}

#[test]
fn pooling_matches_pytorch() {
    let padded = || PoolOptions::new().padding(1);
    function("max_pool1d", Depth::FirstOrder, |x| nn::max_pool1d(&x[0], 2));
    function("max_pool2d", Depth::FirstOrder, |x| nn::max_pool2d(&x[0], 2));
    function("max_pool2d_ties", Depth::FirstOrder, |x| {
        let pool = |x| nn::max_pool2d_with(x, 3, padded().stride([1, 2]));
        let detached = x[0].detach();
        assert_eq!(flat(&pool(&detached)?), flat(&pool(&x[0])?));
        pool(&x[0])
    });
    function("avg_pool1d", Depth::Whole, |x| nn::avg_pool1d_with(&x[0], 3, padded().stride(2)));
    function("avg_pool2d", Depth::Whole, |x| nn::avg_pool2d(&x[0], [2, 3]));
}

#[test]
fn overhanging_and_adaptive_windows_match_pytorch() {
    let ceil = || PoolOptions::new().ceil_mode(true);
    let padded = || ceil().stride(2).padding(1);
    function("max_pool1d_ceil", Depth::FirstOrder, |x| nn::max_pool1d_with(&x[0], 3, ceil()));
    function("max_pool2d_ceil", Depth::FirstOrder, |x| {
        nn::max_pool2d_with(&x[0], [3, 2], padded())
    });
    function("avg_pool2d_ceil", Depth::Whole, |x| nn::avg_pool2d_with(&x[0], [3, 2], padded()));
    function("avg_pool2d_inner", Depth::Whole, |x| {
        nn::avg_pool2d_with(&x[0], 3, padded().count_include_pad(false))
    });
    function("adaptive_max_pool1d", Depth::FirstOrder, |x| nn::adaptive_max_pool1d(&x[0], 5));
    function("adaptive_max_pool2d", Depth::FirstOrder, |x| nn::adaptive_max_pool2d(&x[0], [3, 4]));
    function("adaptive_avg_pool1d", Depth::Whole, |x| nn::adaptive_avg_pool1d(&x[0], 3));
    function("adaptive_avg_pool2d", Depth::Whole, |x| nn::adaptive_avg_pool2d(&x[0], [2, 3]));
}

#[test]
fn half_precision_inputs_train_f32_parameters() -> Result<()> {
    rushlight::manual_seed(0);
    let store = ParamStore::new(DType::F32, device());
    let model = Sequential::new()
        .append(Conv1d::new(&store.scope("conv"), 2, 3, 2)?)
        .append(BatchNorm::new(&store.scope("batch"), 3)?)
        .append(LayerNorm::new(&store.scope("layer"), 5)?)
        .append(Linear::new(&store.scope("head"), 5, 2)?);
    let x = random([4, 2, 6]).to_dtype(DType::BF16)?;
    let output = model.forward(&x)?;
    assert_eq!(output.dtype(), DType::BF16);
    let gap = output.sub(model.forward(&x.to_dtype(DType::F32)?)?)?;
    assert!(gap.norm_all(f64::INFINITY)?.item::<f64>()? < 0.1);
    nn::mse_loss(&output, &random([4, 3, 2]))?.backward()?;
    assert!(store.parameters().iter().all(|p| p.grad().unwrap().dtype() == DType::F32));
    Ok(())
}

#[test]
fn empty_batches_pass() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    let model = Sequential::new()
        .append(Conv2d::new(&store.scope("conv"), 2, 3, 2)?)
        .append(|x: &Tensor| nn::max_pool2d(x, 2))
        .append(LayerNorm::new(&store.scope("norm"), 2)?)
        .append(Linear::new(&store.scope("head"), 2, 7)?);
    let output = model.forward(&random([0, 2, 5, 5]))?;
    assert_eq!(output.shape(), [0, 3, 2, 7]);
    output.sum_all()?.backward()?;
    assert_eq!(flat(&store.get("conv.bias")?.grad().unwrap()), [0.; 3]);
    Ok(())
}

#[test]
fn bad_arguments_are_named() {
    rushlight::manual_seed(0);
    let (image, filter, options) = (random([1, 2, 3, 3]), random([4, 2, 2, 2]), ConvOptions::new);
    assert_fails(
        nn::linear(&random([2, 3]), &random([5, 4]), None),
        &["linear", "takes 4 features", "[2, 3]"],
    );
    assert_fails(nn::linear(&random(4), &random([5, 4]), Some(&random(1))), &["bias", "[5]"]);
    assert_fails(nn::layer_norm(&image, 2, None, None), &["layer_norm", "end in [2]"]);
    assert_fails(nn::layer_norm(&image, 3, Some(&random(1)), None), &["weight", "[3]"]);
    assert_fails(nn::conv2d(&image, &random([4, 3, 2, 2]), None), &["conv2d", "2 channels"]);
    assert_fails(nn::conv2d(&image, &random([4, 2, 5, 5]), None), &["does not fit"]);
    assert_fails(nn::conv2d(&random([3, 3]), &filter, None), &["[3, 3]"]);
    assert_fails(
        nn::conv2d_with(&image, &filter, None, options().stride(0)),
        &["stride", "at least 1"],
    );
    assert_fails(
        nn::conv2d_with(&image, &filter, None, options().padding([1, 1, 1])),
        &["padding"],
    );
    assert_fails(nn::conv2d_with(&image, &filter, None, options().padding(1i64 << 40)), &["limit"]);
    assert_fails(nn::conv2d_with(&image, &filter, None, options().groups(0)), &["0 groups"]);
    assert_fails(Conv2d::new_with(&new_store(), 3, 4, 1, options().groups(2)), &["3 channels"]);
    assert_fails(nn::max_pool2d_with(&image, 2, PoolOptions::new().padding(2)), &["half"]);
    assert_fails(nn::avg_pool1d(&random([2, 3]), -1), &["avg_pool1d", "kernel"]);
}

#[test]
fn a_bias_reaches_every_tile_of_a_product() -> Result<()> {
    rushlight::manual_seed(0);
    for [rows, inputs, outputs] in [[70, 19, 67], [130, 128, 68], [3, 129, 5]] {
        let all = [random([rows, inputs]), random([outputs, inputs]), random(outputs)];
        for dtype in [DType::F32, DType::F64] {
            let [x, weight, bias] =
                all.each_ref().map(|x| x.round().and_then(|x| x.to_dtype(dtype)).unwrap());
            assert!(nn::linear(&x, &weight, Some(&bias))? == x.matmul(&weight.t()?)?.add(&bias)?);
        }
    }
    Ok(())
}
