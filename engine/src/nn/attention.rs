//! Scaled dot-product attention, over all pairs or those of a sparse mask.

use rushlight_dense::{bail, ensure, shape};

use super::options::{kept, options};
use crate::autograd::call;
use crate::ops::{Parts, check_alike};
use crate::sparse::{self, Reduce};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`scaled_dot_product_attention_with`].
    AttentionOptions {
        /// Which pairs count. A bool mask is true where a query may attend, and a floating-point
        /// one is added to the scores. A dense mask broadcasts to `[batch..., queries, keys]`. A
        /// sparse one is `[queries, keys]`, and only its stored pairs are computed. In blocks, a
        /// floating-point one can't store zeros, which would look like padding.
        attn_mask(&Tensor => kept): Option<Tensor> = None;
        /// The probability of dropping an attention weight. Default: 0.
        dropout_p: f64 = 0.;
        /// Whether query `i` sees only the keys up to `i`. Default: false.
        is_causal: bool = false;
        /// The factor on the dot products. Default: `1 / sqrt(width)`.
        scale(f64 => Some): Option<f64> = None;
    }
}

/// `softmax(query @ key.t() / sqrt(width)) @ value`, from the dense `[batch..., queries, width]`,
/// `[batch..., keys, width]` and `[batch..., keys, out]`. The batch dimensions broadcast.
#[track_caller]
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
) -> Result<Tensor> {
    scaled_dot_product_attention_with(query, key, value, AttentionOptions::new())
}

/// [`scaled_dot_product_attention`] with options. A query with nothing to attend to gives zeros.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, nn::{self, AttentionOptions}, sparse};
/// # rushlight::manual_seed(0);
/// let x = Tensor::randn([4, 1000, 8], DType::F32, Device::Cpu)?;
/// let itself = sparse::eye(1000, Layout::Csr, DType::Bool, Device::Cpu)?;
/// let options = AttentionOptions::new().attn_mask(&itself);
/// let y = nn::scaled_dot_product_attention_with(&x, &x, &x, options)?;
/// assert_eq!(y.to_vec::<f32>()?, x.to_vec::<f32>()?);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn scaled_dot_product_attention_with(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions,
) -> Result<Tensor> {
    call("scaled_dot_product_attention", || attend([query, key, value], None, &options))
}

/// A mask as what it adds to the scores. A bool one lets a pair count where it equals `counts`.
pub(super) fn as_offsets(mask: &Tensor, counts: bool, dtype: DType) -> Result<Tensor> {
    match mask.dtype() {
        DType::Bool => mask.eq(counts)?.where_cond(0., f64::NEG_INFINITY)?.to_dtype(dtype),
        given if given.is_float() => mask.to_dtype(dtype),
        given => bail!(
            DType,
            "a mask must be bool or floating-point, got {given}; for ones and zeros use \
             `to_dtype(DType::Bool)`, since floating-point numbers are added to the scores"
        ),
    }
}

/// The sum of those of `offsets` that are given.
pub(super) fn sum_of(offsets: [Option<Tensor>; 2]) -> Result<Option<Tensor>> {
    match offsets {
        [Some(first), Some(second)] => first.add(second).map(Some),
        [first, second] => Ok(first.or(second)),
    }
}

/// Attention with the dense `offsets` added to the scores, besides the mask of the `options`.
pub(super) fn attend(
    inputs: [&Tensor; 3],
    offsets: Option<Tensor>,
    options: &AttentionOptions,
) -> Result<Tensor> {
    let pairs = shape_of_scores(inputs)?;
    // In 16 bits, scores overflow and their differences are rounded away.
    let [query, key, value] = inputs.map(Tensor::widen);
    let (query, key, value) = (&query?, &key?, &value?);
    let (sparse_mask, dense_mask) = match &options.attn_mask {
        Some(mask) if mask.is_sparse() => (Some(mask), None),
        mask => (None, mask.as_ref()),
    };
    let of_mask = |mask: &Tensor| {
        let (given, fits) = (mask.shape(), shape::check_expands(mask.shape(), &pairs).is_ok());
        ensure!(fits, Shape, "the mask must broadcast to {pairs:?}, got {given:?}");
        as_offsets(mask, true, query.dtype())
    };
    let offsets = sum_of([offsets, dense_mask.map(of_mask).transpose()?])?;
    let width = query.shape()[query.dim() - 1].max(1) as f64;
    let scale = options.scale.unwrap_or(width.sqrt().recip());
    ensure!(scale.is_finite(), Argument, "scale must be finite, got {scale}");
    let query = &query.mul(scale)?;
    match sparse_mask {
        Some(mask) => over_stored_pairs([query, key, value], &pairs, mask, offsets, options),
        None => over_all_pairs([query, key, value], offsets, options),
    }?
    .to_dtype(inputs[0].dtype())
}

/// Fails for a floating-point mask in blocks that stores a zero. That may be an offset of 0, or
/// the padding of a block, which must not attend.
fn check_no_padding(mask: &Tensor) -> Result<()> {
    if !mask.dtype().is_float() || mask.layout().block().is_none_or(|block| block == [1, 1]) {
        return Ok(());
    }
    Tensor::remembered(Some(mask), &[], || {
        ensure!(
            mask.detach().values()?.ne(0)?.all_all()?.item::<bool>()?,
            Layout,
            "a floating-point {} mask stores zeros, which may be offsets or only pad its blocks; \
             give a bool mask, with `to_dtype(DType::Bool)`, or offsets in the CSR layout",
            mask.layout()
        );
        Ok(())
    })
}

/// `[batch..., queries, keys]`, if the inputs fit each other.
fn shape_of_scores(inputs: [&Tensor; 3]) -> Result<shape::Dims> {
    for input in inputs {
        input.dense()?;
        check_alike(inputs[0], input)?;
    }
    let dtype = inputs[0].dtype();
    ensure!(dtype.is_float(), DType, "needs floating-point numbers, got {dtype}; use `to_dtype`");
    let [query, key, value] = inputs.map(Tensor::shape);
    let scores = || {
        let [query, key, value] = [query, key, value].map(<[usize]>::split_last_chunk::<2>);
        let (query, key, value) = (query?, key?, value?);
        let batch = shape::broadcast(&shape::broadcast(query.0, key.0).ok()?, value.0).ok()?;
        let fits = query.1[1] == key.1[1] && key.1[0] == value.1[0];
        fits.then(|| shape::join(&[&batch, &[query.1[0], key.1[0]]]))
    };
    match scores() {
        Some(scores) => Ok(scores),
        None => bail!(
            Shape,
            "needs [batch..., queries, width], [batch..., keys, width] and [batch..., keys, out], \
             got {query:?}, {key:?} and {value:?}"
        ),
    }
}

fn over_all_pairs(
    [query, key, value]: [&Tensor; 3],
    offsets: Option<Tensor>,
    options: &AttentionOptions,
) -> Result<Tensor> {
    let scores = query.matmul(&key.transpose(-1, -2)?)?;
    let [queries, keys] = scores.matrix_shape()?;
    let causal = || {
        let count = |len| Tensor::ones(len, DType::I64, query.device())?.cumsum(0);
        as_offsets(&count(queries)?.unsqueeze(1)?.ge(count(keys)?)?, true, query.dtype())
    };
    let offsets = sum_of([offsets, options.is_causal.then(causal).transpose()?])?;
    let mix = |scores: Tensor| scores.softmax(-1)?.dropout(options.dropout_p, true)?.matmul(value);
    let Some(offsets) = offsets.filter(|_| keys > 0) else { return mix(scores) };
    // A row that is masked whole would be NaN, so it is computed unmasked and then cleared.
    let rows = if offsets.dim() == 0 { offsets.unsqueeze(0)? } else { offsets };
    let is_empty = rows.detach().amax_keepdim(-1)?.eq(f64::NEG_INFINITY)?;
    is_empty.where_cond(0, mix(scores.add(is_empty.where_cond(0, rows)?)?)?)
}

/// The batch dimensions become the heads of one sampled product and one sparse product.
fn over_stored_pairs(
    inputs: [&Tensor; 3],
    pairs: &[usize],
    mask: &Tensor,
    offsets: Option<Tensor>,
    options: &AttentionOptions,
) -> Result<Tensor> {
    let (batch, matrix) = pairs.split_at(pairs.len() - 2);
    let (given, rank) = (mask.shape(), batch.len());
    ensure!(given == matrix, Shape, "a sparse mask must have shape {matrix:?}, got {given:?}");
    check_no_padding(mask)?;
    let mask = mask.parts()?.with_dense_dim(0)?.build()?;
    let mask = if options.is_causal { mask.tril(0)? } else { mask };
    let batch_dims: shape::Dims = (0..rank).collect();
    let rows_first = shape::join(&[&[rank], &batch_dims, &[rank + 1]]);
    let [query, key, value] = inputs
        .map(|x| x.expand_to(&shape::join(&[batch, &x.matrix_shape()?]))?.permuted(&rows_first));
    let Parts { pattern, values: scores } = sparse::sampled_dot(&mask, &query?, &key?)?.parts()?;

    let column = shape::join(&[&[pattern.entries()], &vec![1; rank]]);
    let mut added = as_offsets(&mask.parts()?.values, true, scores.dtype())?.view_as(&column)?;
    if let Some(offsets) = offsets {
        let padded = shape::join(&[&vec![1; pairs.len() - offsets.dim()], offsets.shape()]);
        let pairs_first = shape::join(&[&[rank, rank + 1], &batch_dims]);
        added = added
            .add(offsets.view_as(&padded)?.permuted(&pairs_first)?.values_at(&pattern, batch)?)?;
    }
    let on_pattern = |values| Parts { pattern: pattern.clone(), values }.build();
    let peaks = sparse::reduce(&on_pattern(added.detach())?, 1, Reduce::Max)?;
    let is_empty = peaks.eq(f64::NEG_INFINITY)?;
    let added = is_empty.gather_by(&pattern.positions_in(&[0])?, 0)?.where_cond(0, added)?;

    let weights = sparse::softmax(&on_pattern(scores.add(added)?)?, 1)?;
    let mixed = sparse::mm(&weights.dropout(options.dropout_p, true)?, &value?, Reduce::Sum)?;
    is_empty.unsqueeze(-1)?.where_cond(0, mixed)?.permuted(&shape::inverse(&rows_first))
}
