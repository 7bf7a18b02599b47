//! Scaled dot-product attention, over all pairs or those of a sparse mask.

mod composite;
mod tiled;

use composite::Dropped;
use rushlight_dense::{Dims, bail, ensure, shape};

use crate::ops::{check_alike, check_float};
use crate::options::{check_share, kept, options};
use crate::tensor::call;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`scaled_dot_product_attention_with`].
    AttentionOptions {
        /// Which pairs count. A bool mask is true where a query may attend, and a floating-point
        /// one is added to the scores. It broadcasts to `[batch..., queries, keys]`. A sparse one
        /// has all queries and keys, and time and memory follow its stored pairs. In blocks, a
        /// floating-point one can't store zeros, which would look like padding.
        attn_mask(&Tensor => kept): Option<Tensor> = None;
        /// A dense mask that all queries share, read like `attn_mask`: it is false at padding. It is
        /// `[batch, keys]` for the first batch dimension, or broadcasts like `[batch, 1, 1, keys]`.
        key_mask(&Tensor => kept): Option<Tensor> = None;
        /// The probability of dropping an attention weight. Default: 0.
        dropout_p: f64 = 0.;
        /// Whether query `i` sees only the keys up to `i`. Default: false.
        is_causal: bool = false;
        /// The factor on the dot products. Default: `1 / sqrt(width)`.
        scale(f64 => Some): Option<f64> = None;
        /// Whether keys and values may have fewer heads, in the third dimension from the end, than
        /// queries. Each then serves a group of consecutive ones. Default: false.
        enable_gqa: bool = false;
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
    call("scaled_dot_product_attention", || attend([query, key, value], &[], &options))
}

/// What decides the scores, besides the inputs that have gradients.
struct Scores {
    /// `[batch..., queries, keys]`
    shape: Dims,
    scale: f64,
    is_causal: bool,
    /// The dense bool masks.
    allowed: Vec<Tensor>,
    sparse: Option<Tensor>,
}

impl Scores {
    fn matrix(&self) -> [usize; 2] {
        *self.shape.last_chunk().expect("a matrix")
    }

    /// An input with all of the batch dimensions.
    fn batched(&self, x: &Tensor) -> Result<Tensor> {
        x.expand_to(&shape::join(&[&self.shape[..self.shape.len() - 2], &x.matrix_shape()?]))
    }

    /// Makes one matrix of the short heads of `query` that share their keys, values and masks, so
    /// that those are read once.
    fn join_heads(
        &mut self,
        query: Tensor,
        shared: [&Tensor; 2],
        offsets: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Some((batch, &[heads @ (2..), queries @ (..64), keys])) = self.shape.split_last_chunk()
        else {
            return Ok(query);
        };
        let is_one = |x: &Tensor, back: usize| x.dim() < back || x.shape()[x.dim() - back] == 1;
        let are_alike =
            self.allowed.iter().chain(offsets).all(|mask| is_one(mask, 2) && is_one(mask, 3));
        if self.is_causal
            || self.sparse.is_some()
            || !are_alike
            || !shared.iter().all(|x| is_one(x, 3))
        {
            return Ok(query);
        }
        let rows = shape::join(&[batch, &[1, shape::count(&[heads, queries])?]]);
        let joined =
            self.batched(&query)?.reshape(shape::join(&[&rows, &query.matrix_shape()?[1..]]))?;
        self.shape = shape::join(&[&rows, &[keys]]);
        Ok(joined)
    }

    /// With masks that stay as they are now.
    fn detach(&self) -> Self {
        let allowed = self.allowed.iter().map(Tensor::detach).collect();
        let sparse = self.sparse.as_ref().map(Tensor::detach);
        Self { shape: self.shape.clone(), allowed, sparse, ..*self }
    }
}

/// A mask as what it adds to the scores.
fn as_offsets(mask: &Tensor, dtype: DType) -> Result<Tensor> {
    match mask.dtype() {
        DType::Bool => mask.where_cond(0., f64::NEG_INFINITY)?.to_dtype(dtype),
        _ => mask.to_dtype(dtype),
    }
}

/// Attention under the `dense_masks` as well as those of the `options`.
pub(super) fn attend(
    inputs: [&Tensor; 3],
    dense_masks: &[Tensor],
    options: &AttentionOptions,
) -> Result<Tensor> {
    let AttentionOptions { attn_mask, key_mask, dropout_p: p, is_causal, .. } = options;
    let groups = if options.enable_gqa { groups_of_heads(inputs)? } else { None };
    let pairs = shape_of_scores(inputs, groups)?;
    let width = inputs[0].shape()[inputs[0].dim() - 1].max(1) as f64;
    let scale = options.scale.unwrap_or(width.sqrt().recip());
    ensure!(scale.is_finite(), Argument, "scale must be finite, got {scale}");
    check_share("dropout", *p)?;
    let key_mask = key_mask.as_ref().map(|mask| for_all_queries(mask, pairs.len())).transpose()?;

    let grouped = |x: &Tensor| match split_heads(x.shape(), groups) {
        sizes if sizes[..] == *x.shape() => Ok(x.clone()),
        sizes => x.reshape(sizes),
    };
    let (shape, mut offsets) = (split_heads(&pairs, groups), None::<Tensor>);
    let mut scores = Scores { shape, scale, is_causal: *is_causal, allowed: vec![], sparse: None };
    for mask in dense_masks.iter().chain(attn_mask).chain(&key_mask) {
        check_mask(mask, &pairs, inputs[0])?;
        match grouped(mask)? {
            mask if mask.is_sparse() => scores.sparse = Some(mask),
            mask if mask.dtype() == DType::Bool => scores.allowed.push(mask),
            mask => {
                let mask = mask.to_dtype(inputs[0].dtype().widened())?;
                offsets = Some(offsets.map_or(Ok(mask.clone()), |sum| sum.add(&mask))?);
            }
        }
    }
    // In 16 bits, scores overflow and their differences are rounded away.
    let [query, key, value] = inputs.map(|x| grouped(&x.widen()?));
    let (key, value, offsets) = (key?, value?, offsets.as_ref());
    let wide = [&scores.join_heads(query?, [&key, &value], offsets)?, &key, &value];
    let mixed = match tiled::attend(wide, offsets, &scores, *p)? {
        Some(mixed) => mixed,
        None => composite::attend(wide, offsets, &scores, Dropped::AtRandom(*p))?,
    };
    let sizes = shape::resized(&pairs, pairs.len() - 1, mixed.shape()[mixed.dim() - 1]);
    mixed.view_as(&sizes)?.to_dtype(inputs[0].dtype())
}

/// The heads of the keys, and the heads of queries that each of them serves, if those are several.
fn groups_of_heads(inputs: [&Tensor; 3]) -> Result<Option<[usize; 2]>> {
    let heads = inputs.map(|x| x.dim().checked_sub(3).map_or(1, |dim| x.shape()[dim]));
    let [queries, keys, values] = heads;
    ensure!(
        keys == values && queries.is_multiple_of(keys),
        Shape,
        "with `enable_gqa`, the heads of keys and values must be as many and divide those of the \
         queries, got {queries} for queries, {keys} for keys and {values} for values"
    );
    Ok((1 < keys && keys < queries).then(|| [keys, queries / keys]))
}

/// `sizes` with the heads as two dimensions, along which keys and values broadcast to their `groups`.
fn split_heads(sizes: &[usize], groups: Option<[usize; 2]>) -> Dims {
    match (sizes.split_last_chunk(), groups) {
        (Some((batch, &[heads, rows, columns])), Some([count, len])) => {
            let heads = if heads == count * len { [count, len] } else { [heads, 1] };
            shape::join(&[batch, &heads, &[rows, columns]])
        }
        _ => sizes.into(),
    }
}

/// The option `key_mask` in a shape that broadcasts to scores of `rank` dimensions.
fn for_all_queries(mask: &Tensor, rank: usize) -> Result<Tensor> {
    ensure!(!mask.is_sparse(), Layout, "key_mask must be dense; give a sparse mask as `attn_mask`");
    match *mask.shape() {
        [] | [_] | [.., 1, _] => Ok(mask.clone()),
        [batch, keys] if rank > 2 => {
            mask.reshape(shape::join(&[&[batch], &vec![1; rank - 2], &[keys]]))
        }
        ref given => bail!(
            Shape,
            "key_mask must be the same for all queries, got shape {given:?}; use `attn_mask`"
        ),
    }
}

fn check_mask(mask: &Tensor, pairs: &[usize], query: &Tensor) -> Result<()> {
    let (given, matrix, dtype) = (mask.shape(), &pairs[pairs.len() - 2..], mask.dtype());
    ensure!(
        !mask.is_sparse() || given.ends_with(matrix),
        Shape,
        "the shape of a sparse mask must end in {matrix:?}, got {given:?}"
    );
    let fits = shape::check_expands(given, pairs).is_ok();
    ensure!(fits, Shape, "the mask must broadcast to {pairs:?}, got {given:?}");
    ensure!(
        dtype == DType::Bool || dtype.is_float(),
        DType,
        "a mask must be bool or floating-point, got {dtype}; for ones and zeros use \
         `to_dtype(DType::Bool)`, since floating-point numbers are added to the scores"
    );
    query.device().expect_same(mask.device())?;
    check_no_padding(mask)
}

/// Fails for a floating-point mask in blocks that stores a zero. That may be an offset of 0, or
/// the padding of a block, which must not attend.
fn check_no_padding(mask: &Tensor) -> Result<()> {
    if !mask.dtype().is_float() || mask.layout().block().is_none_or(|block| block == [1, 1]) {
        return Ok(());
    }
    mask.expect_sparse()?.remembered("has no padding", || {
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
fn shape_of_scores(inputs: [&Tensor; 3], groups: Option<[usize; 2]>) -> Result<Dims> {
    for input in inputs {
        input.dense()?;
        check_alike(inputs[0], input)?;
    }
    check_float(inputs[0])?;
    let [query, key, value] = inputs.map(Tensor::shape);
    let scores = || {
        let [query, key, value] = [query, key, value].map(<[usize]>::split_last_chunk::<2>);
        let (query, key, value) = (query?, key?, value?);
        // Grouped heads are known to fit.
        let [of_keys, of_values] = [key.0, value.0].map(|batch| match groups {
            Some(_) => shape::resized(batch, batch.len() - 1, 1),
            None => batch.into(),
        });
        let batch =
            shape::broadcast(&shape::broadcast(query.0, &of_keys).ok()?, &of_values).ok()?;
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
