//! Multi-head attention (Vaswani et al., 2017).

use rushlight_dense::ensure;

use super::attention::attend;
use super::weights::{check_shape, sizes_of, weights};
use super::{Dropout, Init, Linear, LinearOptions, MaskOptions, ParamStore, linear};
use crate::options::options;
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`multi_head_attention_with`] and [`MultiheadAttention::new_with`].
    MultiheadAttentionOptions {
        /// The probability of dropping an attention weight. A layer drops in training only, the
        /// function always. Default: 0.
        dropout: f64 = 0.;
        /// Whether a batch is `[batch, length, channels]`, not `[length, batch, channels]`.
        /// Default: false.
        batch_first: bool = false;
        /// Whether a new layer's projections have a bias. Default: true.
        bias: bool = true;
        /// The channels of a new layer's keys. Default: `embed_dim`.
        kdim(usize => Some): Option<usize> = None;
        /// The channels of a new layer's values. Default: `embed_dim`.
        vdim(usize => Some): Option<usize> = None;
    }
}

weights! {
    /// The tensors of [`multi_head_attention`]. `chunk(3, 0)` gives the parts of PyTorch's
    /// `in_proj_weight` and `in_proj_bias`.
    MultiheadWeights {
        /// The projections of the queries, keys, values and output. Each has `embed_dim` rows, and
        /// a column for each channel of its input.
        new(q_proj, k_proj, v_proj, out_proj);
        /// Is added to the projected queries: `[embed_dim]`.
        query_bias;
        /// Is added to the projected keys: `[embed_dim]`.
        key_bias;
        /// Is added to the projected values: `[embed_dim]`.
        value_bias;
        /// Is added to the output: `[embed_dim]`.
        out_bias;
    }
}

impl MultiheadWeights {
    /// The channels of the queries, keys and values, if the projections fit each other.
    fn channels(&self, heads: usize) -> Result<[usize; 3]> {
        let [embed_dim, _] = sizes_of("out_proj", &self.out_proj)?;
        check_heads(embed_dim, heads)?;
        check_shape("out_proj", &self.out_proj, &[embed_dim, embed_dim])?;
        let inputs = |name, weight| -> Result<_> {
            let [_, inputs] = sizes_of(name, weight)?;
            check_shape(name, weight, &[embed_dim, inputs]).map(|()| inputs)
        };
        Ok([
            inputs("q_proj", &self.q_proj)?,
            inputs("k_proj", &self.k_proj)?,
            inputs("v_proj", &self.v_proj)?,
        ])
    }
}

fn check_heads(embed_dim: usize, heads: usize) -> Result<()> {
    let splits = embed_dim > 0 && embed_dim.is_multiple_of(heads);
    ensure!(splits, Argument, "{embed_dim} channels can't be split among {heads} heads");
    Ok(())
}

/// Projects the inputs, attends in each of `num_heads` heads, and projects the result. The inputs
/// are `[length, channels]` or `[length, batch, channels]`, and each query gives `embed_dim` numbers.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{self, MultiheadWeights}};
/// let random = |shape: [usize; 2]| Tensor::randn(shape, DType::F32, Device::Cpu);
/// let (words, pixels) = (random([5, 8])?, random([100, 3])?);
///
/// let (of_pixels, of_words) = (|| random([8, 3]), || random([8, 8]));
/// let weights = MultiheadWeights::new(&of_words()?, &of_pixels()?, &of_pixels()?, &of_words()?);
/// assert_eq!(nn::multi_head_attention(&words, &pixels, &pixels, 2, &weights)?.shape(), [5, 8]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn multi_head_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    num_heads: usize,
    weights: &MultiheadWeights,
) -> Result<Tensor> {
    let (masks, options) = (MaskOptions::new(), MultiheadAttentionOptions::new());
    multi_head_attention_with(query, key, value, num_heads, weights, masks, options)
}

/// [`multi_head_attention`] with masks and options. A query with nothing to attend to gets only the
/// output's bias.
#[track_caller]
pub fn multi_head_attention_with(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    num_heads: usize,
    weights: &MultiheadWeights,
    masks: MaskOptions,
    options: MultiheadAttentionOptions,
) -> Result<Tensor> {
    call("multi_head_attention", || {
        check_inputs([query, key, value], weights.channels(num_heads)?, options.batch_first)?;
        let project = |x: &Tensor, weight: &Tensor, bias: &Option<Tensor>| {
            // Over `F32` parameters, only the output is rounded to a 16-bit input's dtype.
            let x = &if weight.dtype() == DType::F32 { x.widen()? } else { x.clone() };
            split_heads(&linear(x, weight, bias.as_ref())?, num_heads, options.batch_first)
        };
        let heads = [
            project(query, &weights.q_proj, &weights.query_bias)?,
            project(key, &weights.k_proj, &weights.key_bias)?,
            project(value, &weights.v_proj, &weights.value_bias)?,
        ];
        let dense = masks.dense(&heads[0], &heads[1], query.dim() == 3)?;
        let mixed =
            attend(heads.each_ref(), &dense, &masks.on_pairs()?.dropout_p(options.dropout))?;
        let order = if options.batch_first { [0, 2, 1, 3] } else { [2, 0, 1, 3] };
        let mixed = mixed.permute(order)?.flatten(2, 3)?;
        let output = linear(&mixed.flatten(0, 1)?, &weights.out_proj, weights.out_bias.as_ref())?;
        let output = output.to_dtype(query.dtype())?;
        let shaped = || output.reshape(mixed.shape());
        match (query.dim(), options.batch_first) {
            (2, _) => shaped()?.squeeze(usize::from(!options.batch_first)),
            // PyTorch ends in a transposed view here, and its node has that name.
            (_, true) => op("multi_head_attention", "TransposeBackward0", &[&output], shaped),
            (_, false) => shaped(),
        }
    })
}

fn check_inputs(inputs: [&Tensor; 3], channels: [usize; 3], batch_first: bool) -> Result<()> {
    let shapes @ [query, key, value] = inputs.map(Tensor::shape);
    let batch_dim = usize::from(!batch_first);
    let fits = match (query, key, value) {
        ([_, _], [_, _], [_, _]) => key[0] == value[0],
        ([_, _, _], [_, _, _], [_, _, _]) => {
            query[batch_dim] == key[batch_dim] && key[..2] == value[..2]
        }
        _ => false,
    };
    let batched = if batch_first { "batch, length" } else { "length, batch" };
    ensure!(
        fits && shapes.iter().zip(channels).all(|(shape, width)| shape.ends_with(&[width])),
        Shape,
        "needs [{batched}, channels] or [length, channels], with channels {channels:?} and as many \
         keys as values; got {query:?}, {key:?} and {value:?}"
    );
    Ok(())
}

/// A projected input as `[batch, heads, length, width]`.
fn split_heads(x: &Tensor, heads: usize, batch_first: bool) -> Result<Tensor> {
    let batch = match (x.dim(), batch_first) {
        (2, _) => x.unsqueeze(0)?,
        (_, true) => x.clone(),
        (_, false) => x.transpose(0, 1)?,
    };
    let sizes = batch.shape();
    batch.reshape([sizes[0], sizes[1], heads, sizes[2] / heads])?.transpose(1, 2)
}

/// [`multi_head_attention`] with the parameters `in_proj_weight`, `in_proj_bias`, `out_proj.weight`
/// and `out_proj.bias` of PyTorch's `MultiheadAttention`. With keys or values of another width, the
/// first becomes `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.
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
    input: InputProjection,
    input_bias: Option<Tensor>,
    output: Linear,
    dropout: Dropout,
    options: MultiheadAttentionOptions,
}

#[derive(Clone, Debug)]
enum InputProjection {
    Stacked(Tensor),
    Separate([Tensor; 3]),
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
            check_heads(embed_dim, num_heads)?;
            let (dropout, rows) =
                (Dropout::new(store, options.dropout)?, embed_dim.saturating_mul(3));
            let [kdim, vdim] = [options.kdim, options.vdim].map(|dim| dim.unwrap_or(embed_dim));
            let matrix =
                |name, shape: [usize; 2]| store.parameter(name, shape, Init::XavierUniform);
            let input = match [kdim, vdim] == [embed_dim; 2] {
                true => InputProjection::Stacked(matrix("in_proj_weight", [rows, embed_dim])?),
                false => InputProjection::Separate([
                    matrix("q_proj_weight", [embed_dim, embed_dim])?,
                    matrix("k_proj_weight", [embed_dim, kdim])?,
                    matrix("v_proj_weight", [embed_dim, vdim])?,
                ]),
            };
            let input_bias = store.parameter_if(options.bias, "in_proj_bias", rows, Init::Zeros)?;
            let output = LinearOptions::new().bias(options.bias).bias_init(Init::Zeros);
            let output = Linear::new_with(&store.scope("out_proj"), embed_dim, embed_dim, output)?;
            Ok(Self { heads: num_heads, input, input_bias, output, dropout, options })
        })
    }

    /// The output for each query, in the shape of `query`. The inputs are `[length, channels]`, or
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
            let options = self.options.clone().dropout(self.dropout.rate());
            multi_head_attention_with(
                query,
                key,
                value,
                self.heads,
                &self.weights()?,
                masks,
                options,
            )
        })
    }

    /// Views of the parameters' present values.
    fn weights(&self) -> Result<MultiheadWeights> {
        let [q_proj, k_proj, v_proj] = match &self.input {
            InputProjection::Stacked(whole) => thirds(whole)?,
            InputProjection::Separate(parts) => parts.clone(),
        };
        let biases = self.input_bias.as_ref().map(thirds).transpose()?;
        let [query_bias, key_bias, value_bias] =
            biases.map(|all| all.map(Some)).unwrap_or_default();
        let (out_proj, out_bias) = (self.output.weight().clone(), self.output.bias().cloned());
        Ok(MultiheadWeights {
            q_proj,
            k_proj,
            v_proj,
            out_proj,
            query_bias,
            key_bias,
            value_bias,
            out_bias,
        })
    }
}

fn thirds(whole: &Tensor) -> Result<[Tensor; 3]> {
    let rows = whole.shape()[0] / 3;
    let third = |part: usize| whole.narrow(0, part * rows, rows);
    Ok([third(0)?, third(1)?, third(2)?])
}
