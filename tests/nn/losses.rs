//! Losses.

use rushlight::nn::{
    self, BceOptions, CrossEntropyOptions, HuberOptions, LossOptions, NllOptions, Reduction,
};
use rushlight::{Result, Tensor};

use super::fixtures::{Depth, function};
use super::{new_store, random};
use crate::common::{LAYOUTS, assert_fails, flat, tensor};

fn loss(name: &str, depth: Depth, run: impl Fn(&[Tensor], Reduction) -> Result<Tensor>) {
    for (suffix, how) in
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)]
    {
        function(&format!("{name}_{suffix}"), depth, |inputs| run(inputs, how));
    }
}

#[test]
fn class_losses_match_pytorch() {
    let (weight, plain) = (tensor([0.5, 2., 1.5]), CrossEntropyOptions::new);
    let smooth = || plain().weight(&weight).label_smoothing(0.2);
    for (name, options) in [
        ("entropy", plain()),
        ("entropy_single", plain()),
        ("entropy_grid", plain().weight(&weight)),
        ("entropy_smooth", smooth().ignore_index(1)),
        ("entropy_soft", smooth()),
    ] {
        loss(name, Depth::Whole, |x, how| {
            nn::cross_entropy_with(&x[0], &x[1], options.clone().reduction(how))
        });
    }
    loss("nll", Depth::Whole, |x, how| {
        nn::nll_loss_with(
            &x[0],
            &x[1],
            NllOptions::new().weight(&weight).ignore_index(0).reduction(how),
        )
    });
}

#[test]
fn elementwise_losses_match_pytorch() {
    let options = |how| LossOptions::new().reduction(how);
    loss("mse", Depth::Whole, |x, how| nn::mse_loss_with(&x[0], &x[1], options(how)));
    loss("l1", Depth::Whole, |x, how| nn::l1_loss_with(&x[0], &x[1], options(how)));
    loss("huber", Depth::FirstOrder, |x, how| {
        nn::huber_loss_with(&x[0], &x[1], HuberOptions::new().delta(0.5).reduction(how))
    });
    let weighted =
        BceOptions::new().weight(&tensor([[2.], [0.5]])).pos_weight(&tensor([0.5, 2., 1.5]));
    for (name, options) in [("binary", BceOptions::new()), ("binary_weighted", weighted)] {
        loss(name, Depth::Whole, |x, how| {
            nn::binary_cross_entropy_with_logits_with(&x[0], &x[1], options.clone().reduction(how))
        });
    }
}

#[test]
fn a_mean_over_sparse_operands_counts_their_zeros() -> Result<()> {
    for layout in LAYOUTS {
        let input = tensor([[3., 0., 0., 0.], [0., 0., 0., 0.]]).to_layout(layout)?;
        let target = tensor([[1., 0., 0., 0.], [0., 0., 0., 4.]]).to_layout(layout)?;
        assert_eq!(flat(&nn::mse_loss(&input, &target)?), [2.5]);
        assert_eq!(flat(&nn::l1_loss(&input, &target)?), [0.75]);
        assert_eq!(flat(&nn::huber_loss(&input, &target)?), [0.625]);
    }
    Ok(())
}

#[test]
fn ignored_labels_count_for_nothing() -> Result<()> {
    let logits = tensor([[f64::NEG_INFINITY, 0.], [f64::NEG_INFINITY, 0.]]).requires_grad_(true)?;
    assert_eq!(flat(&nn::cross_entropy(&logits, &tensor([1i32, -100]))?), [0.]);
    let of_none = nn::cross_entropy(&logits, &tensor([-100i64, -100]))?;
    of_none.backward()?;
    assert!(flat(&of_none)[0].is_nan());
    assert_eq!(flat(&logits.grad().unwrap()), [0.; 4]);
    Ok(())
}

#[test]
fn labels_are_read_anew_when_they_or_the_options_change() -> Result<()> {
    let (log_probs, labels) = (tensor([[-1., -2.], [-4., -8.]]), tensor([0i64, 1]));
    assert_eq!(flat(&nn::nll_loss(&log_probs, &labels)?), [4.5]);
    assert_eq!(
        flat(&nn::nll_loss_with(&log_probs, &labels, NllOptions::new().ignore_index(1))?),
        [1.]
    );
    let buffer = new_store().buffer("labels", &labels)?;
    for (given, expected) in [([1i64, 1], 5.), ([0, 0], 2.5), ([1, 0], 3.)] {
        buffer.set_data(&tensor(given))?;
        assert_eq!(flat(&nn::nll_loss(&log_probs, &buffer)?), [expected]);
        assert_eq!(flat(&nn::nll_loss(&log_probs, &tensor(given))?), [expected]);
    }
    Ok(())
}

#[test]
fn bad_targets_are_named() {
    rushlight::manual_seed(0);
    let (logits, labels, options) = (random([2, 3]), tensor([0i64, 1]), CrossEntropyOptions::new);
    // A GPU reports a stray label as it does any index.
    let [high, classes, low] = match logits.device() {
        rushlight::Device::Cpu => ["label 3 (at [1])", "3 classes", "label -1"],
        _ => ["index 3 (at position 1)", "size 3", "index -1"],
    };
    assert_fails(nn::cross_entropy(&logits, &tensor([0i64, 3])), &["cross_entropy", high, classes]);
    assert_fails(nn::cross_entropy(&logits, &tensor([-1i64, 0])), &[low]);
    assert_fails(nn::cross_entropy(&logits, &tensor([[0i64], [1]])), &["shape [2]", "[2, 1]"]);
    assert_fails(nn::cross_entropy(&logits, &tensor([0., 1.])), &["i32 or i64"]);
    assert_fails(nn::cross_entropy_with(&logits, &labels, options().weight(&random(2))), &["[3]"]);
    assert_fails(
        nn::cross_entropy_with(&logits, &labels, options().label_smoothing(2.)),
        &["label_smoothing"],
    );
    assert_fails(nn::mse_loss(&random([2, 1]), &random(2)), &["mse_loss", "[2, 1]", "[2]"]);
    assert_fails(nn::huber_loss_with(&logits, &logits, HuberOptions::new().delta(0.)), &["delta"]);
    let wide = BceOptions::new().pos_weight(&random([2, 2, 3]));
    assert_fails(nn::binary_cross_entropy_with_logits_with(&logits, &logits, wide), &["[2, 2, 3]"]);
}
