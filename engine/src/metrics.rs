//! How well scores rank positive examples above negative ones.
//!
//! A larger score means more likely positive. Scores may have any dtype and device; NaN is an error.
//!
//! ```
//! # use rushlight::{Device, Tensor, metrics};
//! let positive = Tensor::new([0.9f32, 0.4], Device::Cpu)?;
//! let negative = Tensor::new([0.5f32, 0.1, 0.2], Device::Cpu)?;
//! assert_eq!(metrics::hits_at_k(&positive, &negative, 1)?, 0.5);
//! assert_eq!(metrics::mrr(&positive, &negative)?, 0.75);
//! # Ok::<(), rushlight::Error>(())
//! ```

use rushlight_dense::memory::try_with_capacity;
use rushlight_dense::{bail, ensure, shape, threads};

use crate::tensor::call;
use crate::{DType, Result, Tensor};

/// The area under the ROC curve: the chance that a random example with the label 1 scores above one
/// with the label 0. A tie counts half. `scores` and `labels` are vectors.
///
/// ```
/// # use rushlight::{Device, Tensor, metrics};
/// let scores = Tensor::new([0.1f32, 0.4, 0.35, 0.8], Device::Cpu)?;
/// assert_eq!(metrics::roc_auc(&scores, &Tensor::new([0i64, 0, 1, 1], Device::Cpu)?)?, 0.75);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn roc_auc(scores: &Tensor, labels: &Tensor) -> Result<f64> {
    call("metrics::roc_auc", || {
        let (given, labelled) = (scores.shape(), labels.shape());
        ensure!(
            is_vector(given) && is_vector(labelled) && given[0] == labelled[0],
            Shape,
            "needs a vector of scores and one of as many labels, got shapes {given:?} and \
             {labelled:?}; for several tasks, score each column"
        );
        let (scores, labels) = (numbers("scores", scores)?, numbers("labels", labels)?);
        if let Some(at) = labels.iter().position(|&label| label != 0. && label != 1.) {
            bail!(Argument, "label {at} is {}, not 0 or 1; the scores come first", labels[at]);
        }
        let with_label = |wanted: f64| -> Result<Vec<f64>> {
            let count = labels.iter().filter(|&&label| label == wanted).count();
            ensure!(count > 0, Argument, "needs both labels, but none is {wanted}");
            let mut chosen = try_with_capacity(count)?;
            let pairs = scores.iter().zip(&labels).filter(|pair| *pair.1 == wanted);
            chosen.extend(pairs.map(|(&score, _)| score));
            Ok(sorted(chosen))
        };
        let (positive, negative) = (with_label(1.)?, with_label(0.)?);
        let lost = mean(positive.len(), |at| Rivals::in_sorted(&negative, positive[at]).ahead());
        Ok(1. - lost / negative.len() as f64)
    })
}

/// The share of the `positive` scores that are among the best `k` when each is ranked alone with
/// the `negative` ones. A tie is lost.
///
/// `positive` is a vector. `negative` is one too, or has a row for each positive score.
#[track_caller]
pub fn hits_at_k(positive: &Tensor, negative: &Tensor, k: usize) -> Result<f64> {
    call("metrics::hits_at_k", || {
        ensure!(k > 0, Argument, "k must be at least 1");
        mean_over_ranks(positive, negative, |rivals| f64::from(rivals.above + rivals.tied < k))
    })
}

/// The mean reciprocal rank of the `positive` scores, each ranked as for [`hits_at_k`]. With ties,
/// the rank is the mean of the best and the worst.
#[track_caller]
pub fn mrr(positive: &Tensor, negative: &Tensor) -> Result<f64> {
    call("metrics::mrr", || {
        mean_over_ranks(positive, negative, |rivals| 1. / (1. + rivals.ahead()))
    })
}

/// The share of a user's `links` that are among their recommendations, as a mean over the users
/// who have links.
///
/// `top_k` is `[users, k]` ids of items, as from [`Tensor::topk`]. `links` is `[2, links]`: users,
/// then items. A repeated link counts once.
///
/// ```
/// # use rushlight::{Device, Tensor, metrics};
/// let (_, top_k) = Tensor::new([[0.9f32, 0.1, 0.5], [0.2, 0.8, 0.4]], Device::Cpu)?.topk(2, 1)?;
/// let links = Tensor::new([[0i64, 0, 1], [1, 2, 1]], Device::Cpu)?;
/// assert_eq!(metrics::recall_at_k(&top_k, &links)?, 0.75);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn recall_at_k(top_k: &Tensor, links: &Tensor) -> Result<f64> {
    call("metrics::recall_at_k", || {
        mean_over_users(top_k, links, |hits, wanted| {
            hits.iter().filter(|&&hit| hit).count() as f64 / wanted as f64
        })
    })
}

/// The normalised discounted cumulative gain: like [`recall_at_k`], but a hit of rank `r` counts
/// `1 / log2(r + 1)`, and the best possible list gives 1. Each row of `top_k` starts with its best.
#[track_caller]
pub fn ndcg_at_k(top_k: &Tensor, links: &Tensor) -> Result<f64> {
    call("metrics::ndcg_at_k", || {
        mean_over_users(top_k, links, |hits, wanted| {
            let gain = |place: usize| (place as f64 + 2.).log2().recip();
            let gained = (0..hits.len()).filter(|&at| hits[at]).fold(0., |sum, at| sum + gain(at));
            gained / (0..wanted.min(hits.len())).map(gain).sum::<f64>()
        })
    })
}

/// `worth` sees whether each of a user's recommendations is a hit, and the number of their links.
fn mean_over_users(
    top_k: &Tensor,
    links: &Tensor,
    worth: fn(&[bool], usize) -> f64,
) -> Result<f64> {
    let (&[users, k @ (1..)], &[2, count @ (1..)]) = (top_k.shape(), links.shape()) else {
        bail!(
            Shape,
            "needs ids of items [users, k] and links [2, links], at least one of each, got {:?} and {:?}",
            top_k.shape(),
            links.shape()
        );
    };
    let (top_k, links) = (ids("top_k", top_k)?, ids("links", links)?);
    let mut pairs = try_with_capacity(count)?;
    pairs.extend((0..count).map(|link| (links[link] as usize, links[count + link])));
    pairs.sort_unstable();
    pairs.dedup();

    let (mut total, mut counted) = (0., 0);
    let (mut hits, mut in_order) = (try_with_capacity(k)?, try_with_capacity(k)?);
    for wanted in pairs.chunk_by(|a, b| a.0 == b.0) {
        let user = wanted[0].0;
        ensure!(
            user < users,
            Index,
            "a link starts at user {user}, but top_k has {users} rows; the users come first"
        );
        let shown = &top_k[user * k..][..k];
        shown.clone_into(&mut in_order);
        in_order.sort_unstable();
        if let Some(twice) = in_order.windows(2).find(|pair| pair[0] == pair[1]) {
            bail!(Argument, "row {user} of top_k has item {} twice", twice[0]);
        }
        hits.clear();
        hits.extend(shown.iter().map(|&item| wanted.binary_search(&(user, item)).is_ok()));
        total += worth(&hits, wanted.len());
        counted += 1;
    }
    Ok(total / f64::from(counted))
}

fn ids(name: &str, tensor: &Tensor) -> Result<Vec<i64>> {
    let dtype = tensor.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "{name} must be i32 or i64 ids, got {dtype}; those are the second result of `topk`"
    );
    let ids = tensor.to_dense()?.to_vec::<i64>()?;
    if let Some(id) = ids.iter().find(|&&id| id < 0) {
        bail!(Index, "{name} has the negative id {id}");
    }
    Ok(ids)
}

/// The negative scores that a positive one does not beat.
struct Rivals {
    above: usize,
    tied: usize,
}

impl Rivals {
    fn in_sorted(negative: &[f64], score: f64) -> Self {
        let below = negative.partition_point(|&other| other < score);
        let tied = negative[below..].partition_point(|&other| other == score);
        Self { above: negative.len() - below - tied, tied }
    }

    fn among(negative: &[f64], score: f64) -> Self {
        let above = negative.iter().filter(|&&other| other > score).count();
        Self { above, tied: negative.iter().filter(|&&other| other == score).count() }
    }

    /// How many come first on average, if chance breaks ties.
    fn ahead(&self) -> f64 {
        self.above as f64 + self.tied as f64 / 2.
    }
}

fn mean_over_ranks(
    positive: &Tensor,
    negative: &Tensor,
    worth: impl Fn(Rivals) -> f64 + Sync,
) -> Result<f64> {
    let (given, others) = (positive.shape(), negative.shape());
    ensure!(
        matches!((given, others), ([_], [_])) || matches!(others, &[rows, _] if given == [rows]),
        Shape,
        "needs positive scores [n] and negative ones [m] or [n, m], got {given:?} and {others:?}; \
         use `squeeze` to drop a dimension of size 1"
    );
    ensure!(given[0] > 0, Argument, "needs at least one positive score");
    let positive = numbers("positive scores", positive)?;
    let negative = numbers("negative scores", negative)?;
    if let &[_, width] = others {
        let row = |at: usize| &negative[at * width..][..width];
        return Ok(mean(positive.len(), |at| worth(Rivals::among(row(at), positive[at]))));
    }
    let negative = sorted(negative);
    Ok(mean(positive.len(), |at| worth(Rivals::in_sorted(&negative, positive[at]))))
}

/// A column counts, since that is what a model's last layer gives.
fn is_vector(shape: &[usize]) -> bool {
    matches!(shape, [_] | [_, 1])
}

fn numbers(name: &str, tensor: &Tensor) -> Result<Vec<f64>> {
    let numbers = tensor.detach().to_dense()?.to_vec::<f64>()?;
    if let Some(at) = numbers.iter().position(|number| number.is_nan()) {
        let place = shape::unravel(at, tensor.shape());
        bail!(Argument, "the {name} hold NaN (at {place:?}), which has no rank");
    }
    Ok(numbers)
}

fn sorted(mut numbers: Vec<f64>) -> Vec<f64> {
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}

fn mean(len: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    let sums = threads::map_ranges(len, 1024, |part| part.map(&term).sum::<f64>());
    sums.into_iter().sum::<f64>() / len as f64
}
