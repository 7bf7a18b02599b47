//! The masks of multi-head attention.

use rushlight_dense::{bail, ensure};

use super::AttentionOptions;
use crate::options::{kept, options};
use crate::{DType, Result, Tensor};

options! {
    /// The masks of [`multi_head_attention_with`](super::multi_head_attention_with) and its layer.
    /// A pair counts if all of them let it.
    ///
    /// As in PyTorch, a dense bool mask here is true where attention is *not* allowed. A
    /// floating-point one is added to the scores.
    MaskOptions {
        /// A dense `[queries, keys]` or `[batch * heads, queries, keys]`.
        attn_mask(&Tensor => kept): Option<Tensor> = None;
        /// A dense `[batch, keys]`, or `[keys]` without a batch.
        key_padding_mask(&Tensor => kept): Option<Tensor> = None;
        /// A sparse `[queries, keys]` that stores the pairs that *may* attend, as `true` or as a
        /// number to add to the score. Time and memory then follow those pairs alone. Dimensions
        /// before those broadcast to `[batch, heads]`.
        sparse_mask(&Tensor => kept): Option<Tensor> = None;
        /// Whether query `i` sees only the keys up to `i`. Default: false.
        is_causal: bool = false;
    }
}

impl MaskOptions {
    /// The options for the masks that [`dense`](Self::dense) leaves out.
    pub(super) fn on_pairs(&self) -> Result<AttentionOptions> {
        let options = AttentionOptions::new().is_causal(self.is_causal);
        let Some(mask) = &self.sparse_mask else { return Ok(options) };
        mask.expect_sparse()?;
        Ok(options.attn_mask(mask))
    }

    /// The dense masks for the `[batch, heads, queries, keys]` scores of `query` and `key`. Bool
    /// ones are true where a query may attend.
    pub(super) fn dense(&self, query: &Tensor, key: &Tensor, batched: bool) -> Result<Vec<Tensor>> {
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
            let mask = if mask.dtype() == DType::Bool { &mask.logical_not()? } else { mask };
            mask.view_as(view).map(Some)
        };
        let of_pairs = [
            (&[queries, keys][..], [1, 1, queries, keys]),
            (&[batch * heads, queries, keys], [batch, heads, queries, keys]),
        ];
        let of_keys = [(&[batch, keys][usize::from(!batched)..], [batch, 1, 1, keys])];
        let masks = [
            read("attn_mask", &self.attn_mask, &of_pairs)?,
            read("key_padding_mask", &self.key_padding_mask, &of_keys)?,
        ];
        Ok(masks.into_iter().flatten().collect())
    }
}
