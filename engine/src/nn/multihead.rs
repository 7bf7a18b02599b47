//! Multi-head attention (Vaswani et al., 2017).

use rushlight_dense::{bail, ensure};

use super::attention::{as_offsets, attend, sum_of};
use super::options::{kept, options};
use super::{AttentionOptions, Dropout, Init, Linear, LinearOptions, Module, ParamStore, linear};
use crate::autograd::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`MultiheadAttention::new_with`].
    MultiheadAttentionOptions {
        /// The probability of dropping an attention weight in training. Default: 0.
        dropout: f64 = 0.;
        /// Whether the projections have a bias. Default: true.
        bias: bool = true;
        /// Whether a batch is `[batch, length, embed_dim]`, not `[length, batch, embed_dim]`.
        /// Default: false.
        batch_first: bool = false;
    }
}

options! {
    /// The masks of [`MultiheadAttention::forward_with`]. A pair counts if all of them let it.
    ///
    /// As in PyTorch, a dense bool mask here is true where attention is *not* allowed. A
    /// floating-point one is added to the scores.
    MaskOptions {
        /// A dense `[queries, keys]` or `[batch * heads, queries, keys]`.
        attn_mask(&Tensor => kept): Option<Tensor> = None;
        /// A dense `[batch, keys]`, or `[keys]` without a batch.
        key_padding_mask(&Tensor => kept): Option<Tensor> = None;
        /// A sparse `[queries, keys]` that stores the pairs that *may* attend, as `true` or as a
        /// number to add to the score. Time and memory then follow those pairs alone.
        sparse_mask(&Tensor => kept): Option<Tensor> = None;
        /// Whether query `i` sees only the keys up to `i`. Default: false.
        is_causal: bool = false;
    }
}

impl MaskOptions {
    /// What the dense masks add to the `[batch, heads, queries, keys]` scores of `query` and `key`.
    fn offsets(&self, query: &Tensor, key: &Tensor, batched: bool) -> Result<Option<Tensor>> {
        let ([batch, heads, queries], keys) =
            ([0, 1, 2].map(|dim| query.shape()[dim]), key.shape()[2]);
        let read = |name: &str, mask: &Option<Tensor>, forms: &[(&[usize], [usize; 4])]| {
            let Some(mask) = mask else { return Ok(None) };
            ensure!(
                !mask.is_sparse(),
                Layout,
                "{name} must be dense; give the pairs that may attend to `sparse_mask`"
            );
            let Some((_, view)) = forms.iter().find(|(sizes, _)| *sizes == mask.shape()) else {
                let sizes: Vec<_> = forms.iter().map(|(sizes, _)| format!("{sizes:?}")).collect();
                bail!(
                    Shape,
                    "{name} must have shape {}, got {:?}",
                    sizes.join(" or "),
                    mask.shape()
                );
            };
            as_offsets(mask, false, query.dtype())?.view_as(view).map(Some)
        };
        let of_pairs = [
            (&[queries, keys][..], [1, 1, queries, keys]),
            (&[batch * heads, queries, keys], [batch, heads, queries, keys]),
        ];
        let of_keys = [(&[batch, keys][usize::from(!batched)..], [batch, 1, 1, keys])];
        sum_of([
            read("attn_mask", &self.attn_mask, &of_pairs)?,
            read("key_padding_mask", &self.key_padding_mask, &of_keys)?,
        ])
    }
}

/// PyTorch's `MultiheadAttention`, with the parameters `in_proj_weight`, `in_proj_bias`,
/// `out_proj.weight` and `out_proj.bias`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{MaskOptions, MultiheadAttention, ParamStore}};
/// let attention = MultiheadAttention::new(&ParamStore::new(DType::F32, Device::Cpu), 16, 4)?;
/// let x = Tensor::randn([10, 16], DType::F32, Device::Cpu)?;
/// let y = attention.forward_with(&x, &x, &x, MaskOptions::new().is_causal(true))?;
/// assert_eq!(y.shape(), [10, 16]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MultiheadAttention {
    heads: usize,
    weight: Tensor,
    bias: Option<Tensor>,
    output: Linear,
    dropout: Dropout,
    batch_first: bool,
}

impl MultiheadAttention {
    /// A layer whose `embed_dim` channels are split among `num_heads` heads.
    #[track_caller]
    pub fn new(store: &ParamStore, embed_dim: usize, num_heads: usize) -> Result<Self> {
        Self::new_with(store, embed_dim, num_heads, MultiheadAttentionOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        embed_dim: usize,
        num_heads: usize,
        options: MultiheadAttentionOptions,
    ) -> Result<Self> {
        call("MultiheadAttention::new", || {
            ensure!(
                embed_dim > 0 && embed_dim.is_multiple_of(num_heads),
                Argument,
                "{embed_dim} channels can't be split among {num_heads} heads"
            );
            let (dropout, rows) =
                (Dropout::new(store, options.dropout)?, embed_dim.saturating_mul(3));
            let output = LinearOptions::new().bias(options.bias).bias_init(Init::Zeros);
            Ok(Self {
                heads: num_heads,
                weight: store.parameter(
                    "in_proj_weight",
                    [rows, embed_dim],
                    Init::XavierUniform,
                )?,
                bias: store.parameter_if(options.bias, "in_proj_bias", rows, Init::Zeros)?,
                output: Linear::new_with(&store.scope("out_proj"), embed_dim, embed_dim, output)?,
                dropout,
                batch_first: options.batch_first,
            })
        })
    }

    /// The output for each query, in the shape of `query`. The inputs are `[length, embed_dim]`, or
    /// batches of those.
    #[track_caller]
    pub fn forward(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        self.forward_with(query, key, value, MaskOptions::new())
    }

    /// [`forward`](Self::forward) with masks. A query with nothing to attend to gets only the
    /// output's bias.
    #[track_caller]
    pub fn forward_with(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: MaskOptions,
    ) -> Result<Tensor> {
        call("multi_head_attention", || {
            self.check([query, key, value])?;
            let heads = [self.project(query, 0)?, self.project(key, 1)?, self.project(value, 2)?];
            let offsets = masks.offsets(&heads[0], &heads[1], query.dim() == 3)?;
            let mut options =
                AttentionOptions::new().dropout_p(self.dropout.rate()).is_causal(masks.is_causal);
            if let Some(mask) = &masks.sparse_mask {
                mask.expect_sparse()?;
                options = options.attn_mask(mask);
            }
            // As in PyTorch, the projection sees the length first, and `batch_first` is a view.
            let mixed = attend(heads.each_ref(), offsets, &options)?.permute([2, 0, 1, 3])?;
            let mixed = mixed.flatten(2, 3)?;
            let output = self.output.forward(&mixed.flatten(0, 1)?)?.reshape(mixed.shape())?;
            match (query.dim(), self.batch_first) {
                (2, _) => output.squeeze(1),
                (_, true) => output.transpose(0, 1),
                (_, false) => Ok(output),
            }
        })
    }

    fn check(&self, inputs: [&Tensor; 3]) -> Result<()> {
        let ([query, key, value], width) = (inputs.map(Tensor::shape), self.weight.shape()[1]);
        let batch_dim = usize::from(!self.batch_first);
        let fits = match (query, key) {
            ([_, _], [_, _]) => true,
            ([_, _, _], [_, _, _]) => query[batch_dim] == key[batch_dim],
            _ => false,
        };
        let batched = if self.batch_first { "batch, length" } else { "length, batch" };
        ensure!(
            fits && key == value && query.ends_with(&[width]) && key.ends_with(&[width]),
            Shape,
            "needs [{batched}, {width}] or [length, {width}], with as many keys as values; got \
             {query:?}, {key:?} and {value:?}"
        );
        Ok(())
    }

    /// `x` through the `part`-th third of the input projection, as `[batch, heads, length, width]`.
    fn project(&self, x: &Tensor, part: usize) -> Result<Tensor> {
        let channels = self.weight.shape()[1];
        let third = |whole: &Tensor| whole.narrow(0, part * channels, channels);
        let bias = self.bias.as_ref().map(third).transpose()?;
        let projected = linear(x, &third(&self.weight)?, bias.as_ref())?;
        let batch = match (x.dim(), self.batch_first) {
            (2, _) => projected.unsqueeze(0)?,
            (_, true) => projected,
            (_, false) => projected.transpose(0, 1)?,
        };
        let sizes = batch.shape();
        batch.reshape([sizes[0], sizes[1], self.heads, channels / self.heads])?.transpose(1, 2)
    }
}
