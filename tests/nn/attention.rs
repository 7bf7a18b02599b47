//! Attention with dense and sparse masks.

use rushlight::nn::{
    self, AttentionOptions, MaskOptions, MultiheadAttention, MultiheadAttentionOptions, ParamStore,
};
use rushlight::{DType, Layout, Result, Tensor, sparse};

use super::fixtures::{Depth, compare, function, starts_like};
use super::{new_store, random};
use crate::common::{LAYOUTS, assert_fails, device, flat, tensor};

fn attend(x: &[Tensor], options: AttentionOptions) -> Result<Tensor> {
    nn::scaled_dot_product_attention_with(&x[0], &x[1], &x[2], options)
}

#[test]
fn the_function_matches_pytorch_for_masks_of_every_layout() {
    let options = AttentionOptions::new;
    function("attention", Depth::Whole, |x| attend(x, options()));
    function("attention_causal", Depth::Whole, |x| attend(x, options().is_causal(true).scale(0.3)));
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        for name in ["attention_masked", "attention_offsets"] {
            function(name, Depth::Whole, |x| {
                attend(x, options().attn_mask(&x[3].to_layout(layout)?))
            });
        }
        function("attention_causal", Depth::FirstOrder, |x| {
            let all = Tensor::ones([4, 4], DType::Bool, device())?.to_layout(layout)?;
            attend(x, options().attn_mask(&all).is_causal(true).scale(0.3))
        });
    }
}

#[test]
fn the_layer_matches_pytorch() {
    rushlight::manual_seed(0);
    let layer =
        |options| move |store: &ParamStore| MultiheadAttention::new_with(store, 4, 2, options);
    let (options, masks) = (MultiheadAttentionOptions::new, MaskOptions::new);
    compare("multihead", Depth::Whole, layer(options()), |layer, x| {
        layer.forward(&x[0], &x[1], &x[2])
    });
    compare("multihead_single", Depth::Whole, layer(options().bias(false)), |layer, x| {
        layer.forward_with(&x[0], &x[1], &x[2], masks().attn_mask(&x[3]))
    });
    for layout in LAYOUTS.into_iter().chain([Layout::Strided]) {
        compare(
            "multihead_masked",
            Depth::FirstOrder,
            layer(options().batch_first(true)),
            |layer, x| {
                let masks = match layout {
                    Layout::Strided => masks().attn_mask(&x[3]),
                    _ => masks().sparse_mask(&x[3].eq(false)?.to_layout(layout)?),
                };
                layer.forward_with(&x[0], &x[1], &x[2], masks.key_padding_mask(&x[4]))
            },
        );
    }
    compare("multihead_widths", Depth::Whole, layer(options().kdim(3).vdim(2)), |layer, x| {
        layer.forward(&x[0], &x[1], &x[2])
    });
    starts_like("multihead_widths", |store| {
        MultiheadAttention::new_with(store, 400, 4, options().kdim(30).vdim(900))
    });
    starts_like("multihead", |store| MultiheadAttention::new(store, 400, 4));
}

#[test]
fn a_sequence_of_padding_gives_zeros_and_finite_gradients() -> Result<()> {
    rushlight::manual_seed(0);
    let store = new_store();
    let (layer, x) = (MultiheadAttention::new(&store, 4, 2)?, random([2, 4]));
    let padding = MaskOptions::new().key_padding_mask(&tensor([true, true]));
    let itself = sparse::eye(2, Layout::Csr, DType::Bool, device())?;
    for masks in [padding.clone(), padding.sparse_mask(&itself)] {
        let output = layer.forward_with(&x, &x, &x, masks)?;
        assert_eq!(flat(&output), [0.; 8]);
        output.sum_all()?.backward()?;
        assert_eq!(flat(&store.get("in_proj_weight")?.grad().unwrap()), [0.; 48]);
    }
    Ok(())
}

#[test]
fn a_sparse_mask_never_lays_out_all_pairs() -> Result<()> {
    rushlight::manual_seed(0);
    let x = random([300_000, 1]).requires_grad_(true)?;
    let itself = sparse::eye(300_000, Layout::Csr, DType::Bool, device())?;
    let options = AttentionOptions::new().attn_mask(&itself).is_causal(true);
    nn::scaled_dot_product_attention_with(&x, &x, &x, options)?.sum_all()?.backward()?;
    assert_eq!(flat(&x.grad().unwrap().sum_all()?), [300_000.]);
    Ok(())
}

#[test]
fn bad_shapes_and_masks_are_named() -> Result<()> {
    rushlight::manual_seed(0);
    let (x, options) = ([random([3, 4]), random([2, 4]), random([2, 4])], AttentionOptions::new);
    assert_fails(
        nn::scaled_dot_product_attention(&x[0], &x[1], &x[0]),
        &["[3, 4], [2, 4] and [3, 4]"],
    );
    assert_fails(attend(&x, options().attn_mask(&random([2, 3]))), &["broadcast to [3, 2]"]);
    assert_fails(attend(&x, options().attn_mask(&tensor([1i64, 0]))), &["bool or floating-point"]);
    let mask = random([2, 2]).to_layout(Layout::Csr)?;
    assert_fails(attend(&x, options().attn_mask(&mask)), &["sparse mask", "[3, 2]"]);

    assert_fails(MultiheadAttention::new(&new_store(), 4, 3), &["among 3 heads"]);
    assert_fails(MultiheadAttention::new(&new_store(), 4, 0), &["among 0 heads"]);
    let layer = MultiheadAttention::new(&new_store(), 4, 2)?;
    let masked = |masks| layer.forward_with(&x[1], &x[1], &x[2], masks);
    assert_fails(masked(MaskOptions::new().attn_mask(&mask)), &["sparse_mask"]);
    assert_fails(masked(MaskOptions::new().key_padding_mask(&tensor([true]))), &["shape [2]"]);
    assert_fails(
        layer.forward(&random([3, 1, 4]), &x[1], &x[2]),
        &["length, batch, channels", "[4, 4, 4]"],
    );
    Ok(())
}
