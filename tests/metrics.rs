//! Ranking metrics.

use rushlight::metrics::{hits_at_k, mrr, ndcg_at_k, recall_at_k, roc_auc};
use rushlight::{DType, Result, Tensor};

use crate::common::{assert_fails, device, flat, tensor};

#[test]
fn the_auc_is_the_share_of_pairs_in_order() -> Result<()> {
    rushlight::manual_seed(0);
    let labels = Tensor::randint(0, 2, [3000], device())?;
    let scores = Tensor::randint(-5, 5, [3000], device())?.add(&labels)?.to_dtype(DType::F16)?;
    let (positive, negative) = (scores.i(&labels.eq(1)?)?.unsqueeze(1)?, scores.i(&labels.eq(0)?)?);
    let won = positive.sub(negative)?.sign()?.to_dtype(DType::F64)?.add(1)?.div(2)?;
    let expected = flat(&won.mean_all()?)[0];
    assert!((roc_auc(&scores, &labels)? - expected).abs() < 1e-12);
    assert_eq!(roc_auc(&scores.unsqueeze(1)?, &labels.eq(1)?)?, roc_auc(&scores, &labels)?);
    Ok(())
}

#[test]
fn a_model_gains_nothing_by_ties() -> Result<()> {
    let (zeros, infinite) = (tensor([0f32, -0., 0., -0.]), tensor([f32::INFINITY; 4]));
    for same in [zeros, infinite] {
        assert_eq!(roc_auc(&same, &tensor([1i64, 0, 1, 0]))?, 0.5);
        assert_eq!([hits_at_k(&same, &same, 4)?, hits_at_k(&same, &same, 5)?], [0., 1.]);
        assert_eq!(mrr(&same, &same)?, 1. / 3.);
    }
    Ok(())
}

#[test]
fn negatives_are_shared_or_come_in_rows() -> Result<()> {
    let (positive, shared) = (tensor([3f32, 1., 0.]), tensor([2f32, 1., -1.]));
    for negative in [shared.clone(), shared.expand([3, 3])?] {
        assert_eq!(mrr(&positive, &negative)?, (1. + 1. / 2.5 + 1. / 3.) / 3.);
        assert_eq!(hits_at_k(&positive, &negative, 2)?, 1. / 3.);
    }
    assert_eq!(hits_at_k(&positive, &tensor([[4f32], [0.], [-1.]]), 1)?, 2. / 3.);
    assert_eq!(mrr(&positive, &shared.i(..0)?)?, 1.);
    Ok(())
}

#[test]
fn recommendations_are_scored_for_each_user_who_has_links() -> Result<()> {
    let top_k = tensor([[4i64, 1], [0, 1], [3, 2], [5, 6]]);
    // User 0 has three links, of which one is repeated, and user 1 has none.
    let links = tensor([[2i32, 0, 0, 3, 0, 0], [3, 1, 7, 0, 1, 9]]);
    assert_eq!(recall_at_k(&top_k, &links)?, (1. / 3. + 1.) / 3.);
    let second = 3f64.log2().recip();
    assert!((ndcg_at_k(&top_k, &links)? - (second / (1. + second) + 1.) / 3.).abs() < 1e-15);

    assert_fails(recall_at_k(&top_k, &links.flip(0)?), &["user 7", "4 rows"]);
    assert_fails(recall_at_k(&top_k.to_dtype(DType::F32)?, &links), &["top_k", "f32"]);
    assert_fails(recall_at_k(&top_k.clamp_max(1)?, &links), &["row 0", "item 1 twice"]);
    assert_fails(ndcg_at_k(&top_k, &links.neg()?), &["ndcg_at_k", "negative id"]);
    assert_fails(ndcg_at_k(&top_k, &links.t()?), &["[6, 2]"]);
    assert_fails(ndcg_at_k(&top_k, &links.i((.., ..0))?), &["at least one"]);
    Ok(())
}

#[test]
fn bad_input_is_refused() -> Result<()> {
    let (scores, broken) = (tensor([0.2f32, 0.7]), tensor([0., f32::NAN]));
    assert_fails(roc_auc(&broken, &tensor([0i64, 1])), &["roc_auc", "NaN", "[1]"]);
    assert_fails(roc_auc(&tensor([0i64, 1]), &scores), &["not 0 or 1", "scores come first"]);
    assert_fails(roc_auc(&scores, &tensor([1i64, 1])), &["both labels"]);
    assert_fails(roc_auc(&scores, &tensor([1i64])), &["[2]", "[1]"]);
    assert_fails(mrr(&broken, &scores), &["positive", "NaN"]);
    assert_fails(hits_at_k(&scores, &broken, 1), &["negative", "NaN"]);
    assert_fails(hits_at_k(&scores, &scores, 0), &["at least 1"]);
    assert_fails(mrr(&scores, &tensor([[1f32, 2.]])), &["[n, m]"]);
    assert_fails(mrr(&scores.i(..0)?, &scores), &["one positive"]);
    Ok(())
}
