//! Attention written with other ops. It has every order of derivative, and stores the scores.

use rushlight_dense::attention::Attention;
use rushlight_dense::{Array, Dims, Indices, shape};

use super::{Scores, as_offsets};
use crate::ops::{Parts, Reduce};
use crate::sparse;
use crate::{DType, Result, Tensor};

/// Which weights are dropped.
#[derive(Clone, Copy)]
pub(super) enum Dropped<'a> {
    /// Each with this probability.
    AtRandom(f64),
    /// Those that the tiled kernel drops.
    AsBy(&'a Attention),
}

impl Dropped<'_> {
    /// The dense `weights` after dropout. `pair` gives the `[matrix, query, key]` of each.
    fn apply(
        self,
        weights: Tensor,
        scores: &Scores,
        pair: impl Fn(usize) -> [usize; 3] + Sync,
    ) -> Result<Tensor> {
        match self {
            Self::AtRandom(p) => weights.dropout(p, true),
            Self::AsBy(kernel) if kernel.dropout.is_none() => Ok(weights),
            Self::AsBy(kernel) => {
                let factor = |position| kernel.dropout_factor(scores.matrix(), pair(position));
                let factors = Array::from_fn(weights.shape(), factor)?.to_dtype(weights.dtype())?;
                weights.mul(Tensor::constant(factors.to_device(weights.device())?))
            }
        }
    }
}

/// Attention with the dense `offsets` added to the scores.
pub(super) fn attend(
    [query, key, value]: [&Tensor; 3],
    offsets: Option<&Tensor>,
    scores: &Scores,
    dropped: Dropped<'_>,
) -> Result<Tensor> {
    let query = &query.mul(scores.scale)?;
    let masks: Vec<_> = scores.allowed.iter().chain(offsets).collect();
    match &scores.sparse {
        Some(mask) => over_stored_pairs([query, key, value], mask, &masks, scores, dropped),
        None => over_all_pairs([query, key, value], &masks, scores, dropped),
    }
}

fn over_all_pairs(
    [query, key, value]: [&Tensor; 3],
    masks: &[&Tensor],
    scores: &Scores,
    dropped: Dropped<'_>,
) -> Result<Tensor> {
    let (dots, [queries, keys]) = (query.matmul(&key.transpose(-1, -2)?)?, scores.matrix());
    let mix = |dots: Tensor| {
        let pair = |at: usize| [at / keys / queries, at / keys % queries, at % keys];
        dropped.apply(dots.softmax(-1)?, scores, pair)?.matmul(value)
    };
    let causal = || {
        let count = |len| Tensor::ones(len, DType::I64, query.device())?.cumsum(0);
        count(queries)?.unsqueeze(1)?.ge(count(keys)?)
    };
    let causal = scores.is_causal.then(causal).transpose()?;
    let offsets = masks.iter().copied().chain(&causal).map(|mask| as_offsets(mask, query.dtype()));
    let Some(offsets) = offsets.reduce(|sum, next| sum?.add(next?)).filter(|_| keys > 0) else {
        return mix(dots);
    };
    // A row that is masked whole would be NaN, so it is computed unmasked and then cleared.
    let rows = offsets.and_then(|all| if all.dim() == 0 { all.unsqueeze(0) } else { Ok(all) })?;
    let is_empty = rows.detach().amax_keepdim(-1)?.eq(f64::NEG_INFINITY)?;
    is_empty.where_cond(0, mix(dots.add(is_empty.where_cond(0, rows)?)?)?)
}

/// The batch dimensions that share the mask become the heads of one sampled product and one sparse
/// product.
fn over_stored_pairs(
    inputs: [&Tensor; 3],
    mask: &Tensor,
    masks: &[&Tensor],
    scores: &Scores,
    dropped: Dropped<'_>,
) -> Result<Tensor> {
    let (pairs, rank) = (&scores.shape, scores.shape.len() - 2);
    let with_rank = |x: &Tensor| shape::join(&[&vec![1; pairs.len() - x.dim()], x.shape()]);
    let sizes = with_rank(mask);
    let (own, shared): (Dims, Dims) = (0..rank).partition(|&dim| sizes[dim] != 1);
    let (heads, rows) = (shape::pick(pairs, &shared), own.len());
    let mask = mask.parts()?.with_dense_dim(0)?.build()?;
    let mask_shape = shape::pick(pairs, &shape::join(&[&own, &[rank, rank + 1]]));
    let mask = if mask.shape() == &mask_shape[..] { mask } else { mask.reshape(mask_shape)? };
    let mask = if scores.is_causal { mask.tril(0)? } else { mask };

    let rows_first = shape::join(&[&own, &[rank], &shared, &[rank + 1]]);
    let [query, key, value] = inputs.map(|x| scores.batched(x)?.permuted(&rows_first));
    let Parts { pattern, values: dots } = sparse::sampled_dot(&mask, &query?, &key?)?.parts()?;

    let column = shape::join(&[&[pattern.entries()], &vec![1; shared.len()]]);
    let mut added = as_offsets(&mask.parts()?.values, dots.dtype())?.view_as(&column)?;
    let pairs_first = shape::join(&[&own, &[rank, rank + 1], &shared]);
    for mask in masks {
        let at_pairs = mask.view_as(&with_rank(mask))?.permuted(&pairs_first)?;
        added = added.add(as_offsets(&at_pairs.values_at(&pattern, &heads)?, dots.dtype())?)?;
    }
    let on_pattern = |values| Parts { pattern: pattern.clone(), values }.build();
    let peaks = sparse::reduce(&on_pattern(added.detach())?, rows + 1, Reduce::Max)?.to_dense()?;
    let is_empty = peaks.eq(f64::NEG_INFINITY)?;
    let row_of_each = pattern.positions_in(&Dims::from_iter(0..=rows))?;
    let by_row = shape::join(&[&[row_of_each.bound()], &is_empty.shape()[rows + 1..]]);
    let added = is_empty.view_as(&by_row)?.gather_by(&row_of_each, 0)?.where_cond(0, added)?;

    let weights = sparse::softmax(&on_pattern(dots.add(added)?)?, rows + 1)?.parts()?.values;
    let lists = match dropped {
        Dropped::AtRandom(_) => Vec::new(),
        Dropped::AsBy(_) => pattern.to_device(crate::Device::Cpu)?.all_coordinates()?,
    };
    let lists: Vec<_> = lists.iter().map(Indices::ints).collect();
    let (steps, count) = (shape::row_major_strides(&pairs[..rank]), shape::count(&heads)?);
    let weights = dropped.apply(weights, scores, |position| {
        let (entry, head) = (position / count, shape::unravel(position % count, &heads));
        let place = lists[..rows].iter().map(|list| list.at(entry)).chain(head);
        let matrix = place.zip(own.iter().chain(&shared)).map(|(at, &dim)| at * steps[dim]).sum();
        [matrix, lists[rows].at(entry), lists[rows + 1].at(entry)]
    })?;
    let mixed = sparse::mm(&on_pattern(weights)?, &value?, Reduce::Sum)?;
    is_empty.unsqueeze(-1)?.where_cond(0, mixed)?.permuted(&shape::inverse(&rows_first))
}
