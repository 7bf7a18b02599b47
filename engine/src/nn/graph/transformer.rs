//! Dot-product attention along edges (Shi et al., 2021).

use rushlight_dense::ensure;

use super::adjacency::{Adjacency, EdgeForm, Given};
use super::check_outputs;
use super::heads::{Attention, Heads, attention_options};
use super::nodes::{Channels, Features, Nodes};
use crate::nn::linear::new_linear;
use crate::nn::weights::{check_shape, sizes_of, weights};
use crate::nn::{Dropout, ParamStore, linear};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

attention_options! {
    /// The options of [`TransformerConv::new_with`] and [`transformer_conv_with`].
    TransformerConvOptions {
        /// Whether a new layer adds a linear map of the target's own features. Default: true.
        root_weight: bool = true;
        /// Whether a new layer learns a gate between that term and the messages. Default: false.
        beta: bool = false;
    }
}

weights! {
    /// The tensors of [`transformer_conv`], under PyG's names.
    TransformerWeights {
        /// The maps that make queries, keys and values, each `[heads * width, in_channels]`.
        new(lin_query, lin_key, lin_value);
        /// Is added to the queries: `[heads * width]`.
        query_bias;
        /// Is added to the keys: `[heads * width]`.
        key_bias;
        /// Is added to the values: `[heads * width]`.
        value_bias;
        /// Adds a map of an edge's features to its key and value: `[heads * width, edge_dim]`.
        lin_edge;
        /// Adds a map of the target's own features: `[outputs, in_channels]`.
        lin_skip;
        /// The bias of `lin_skip`: `[outputs]`.
        skip_bias;
        /// Gates between the messages and the result of `lin_skip`: `[1, 3 * outputs]`.
        lin_beta;
    }
}

impl TransformerWeights {
    /// The heads of `options`, if all tensors fit them.
    fn heads(&self, options: &TransformerConvOptions) -> Result<Heads> {
        let [total, _] = sizes_of("lin_query", &self.lin_query)?;
        let heads = Heads::sharing(total, options.heads, options.concat)?;
        check_outputs("lin_key", &self.lin_key, total)?;
        check_outputs("lin_value", &self.lin_value, total)?;
        check_outputs("lin_edge", &self.lin_edge, total)?;
        check_outputs("lin_skip", &self.lin_skip, heads.outputs())?;
        check_shape("lin_beta", &self.lin_beta, &[1, heads.outputs().saturating_mul(3)])?;
        let needs_skip = self.skip_bias.is_some() || self.lin_beta.is_some();
        ensure!(
            self.lin_skip.is_some() || !needs_skip,
            Argument,
            "skip_bias and lin_beta need lin_skip"
        );
        Ok(heads)
    }
}

/// Attention along edges with one head, from `[sources, in_channels]` features of any layout to a
/// dense row for each target.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, nn::{self, TransformerWeights}, sparse};
/// let random = |shape: [usize; 2]| Tensor::randn(shape, DType::F32, Device::Cpu);
/// let adjacency = sparse::eye(3, Layout::Csr, DType::F32, Device::Cpu)?;
///
/// let weights = TransformerWeights::new(&random([8, 5])?, &random([8, 5])?, &random([8, 5])?)
///     .lin_skip(&random([8, 5])?);
/// assert_eq!(nn::transformer_conv(&random([3, 5])?, &adjacency, &weights)?.shape(), [3, 8]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn transformer_conv(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &TransformerWeights,
) -> Result<Tensor> {
    transformer_conv_with(x, adjacency, weights, TransformerConvOptions::new())
}

/// [`transformer_conv`] with options.
#[track_caller]
pub fn transformer_conv_with(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &TransformerWeights,
    options: TransformerConvOptions,
) -> Result<Tensor> {
    call("transformer_conv", || Ok(convolve(&x, adjacency.form().given(), weights, &options)?.0))
}

/// The output of [`transformer_conv_with`], and the attention as in
/// [`GatConv`](super::GatConv::forward_with_attention).
#[track_caller]
pub fn transformer_conv_with_attention<A: Adjacency>(
    x: impl Features,
    adjacency: &A,
    weights: &TransformerWeights,
    options: TransformerConvOptions,
) -> Result<(Tensor, A::Form)> {
    call("transformer_conv", || {
        let (output, attention) = convolve(&x, adjacency.form().given(), weights, &options)?;
        attention.like(adjacency.form(), output.dtype()).map(|attention| (output, attention))
    })
}

fn convolve(
    x: &impl Features,
    edges: Given<'_>,
    weights: &TransformerWeights,
    options: &TransformerConvOptions,
) -> Result<(Tensor, Attention)> {
    let nodes = Nodes::new(x, edges)?;
    let own = nodes.targets()?;
    let (messages, attention) = attend(nodes.sources, &own, edges, weights, options)?;
    let Some(skip) = &weights.lin_skip else { return Ok((messages, attention)) };
    let own = linear(&own, skip, weights.skip_bias.as_ref())?;
    let Some(gate) = &weights.lin_beta else { return Ok((messages.add(own)?, attention)) };
    let gap = messages.sub(&own)?;
    let share = linear(&Tensor::cat(&[&messages, &own, &gap], 1)?, gate, None)?.sigmoid()?;
    Ok((messages.sub(gap.mul(share)?)?, attention))
}

/// What the targets, whose features are `own`, gather from the sources, and their attention.
fn attend(
    x: &Tensor,
    own: &Tensor,
    edges: Given<'_>,
    weights: &TransformerWeights,
    options: &TransformerConvOptions,
) -> Result<(Tensor, Attention)> {
    let (heads, wide) = (weights.heads(options)?, x.dtype().widened());
    let for_scores = |x, map, bias: &Option<Tensor>| {
        heads.split(&linear(x, map, bias.as_ref())?.to_dtype(wide)?)
    };
    let queries = for_scores(own, &weights.lin_query, &weights.query_bias)?;
    let keys = for_scores(x, &weights.lin_key, &weights.key_bias)?;
    let values = linear(x, &weights.lin_value, weights.value_bias.as_ref())?;

    // An edge's term in its key and value is linear in its features, so `lin_edge` is applied at
    // the targets, and the edges stay `edge_dim` wide.
    let edge_dim = weights.lin_edge.as_ref().map(|map| map.shape()[1]);
    let of_heads = |map: &Tensor| {
        map.to_dense()?.to_dtype(wide)?.reshape([heads.count, heads.width, map.shape()[1]])
    };
    let maps = weights.lin_edge.as_ref().map(of_heads).transpose()?;
    let by_head = |x: &Tensor, maps: &Tensor| x.transpose(0, 1)?.matmul(maps)?.transpose(0, 1);

    let attention =
        Attention::new(edges.with_features(edge_dim, wide)?, options.dropout, |graph| {
            let mut scores = graph.dots_by_head(&queries, &keys)?;
            if let (Some(features), Some(maps)) = (graph.edge_attr(), &maps) {
                let extra =
                    graph.at_targets(&by_head(&queries, maps)?)?.mul(features.unsqueeze(1)?)?;
                scores = scores.add(extra.sum(2)?)?;
            }
            scores.div((heads.width.max(1) as f64).sqrt())
        })?;
    let mut output = attention.gather(heads, &values, None)?;
    if let (Some(features), Some(maps)) = (attention.sorted.edge_attr(), &maps) {
        let weighted = attention.weights.unsqueeze(2)?.mul(features.unsqueeze(1)?)?;
        let mixed = attention.sorted.aggregate(&weighted, Reduce::Sum)?;
        output = output
            .add(heads.join(&by_head(&mixed, &maps.transpose(1, 2)?)?)?.to_dtype(x.dtype())?)?;
    }
    Ok((output, attention))
}

/// [`transformer_conv`] with the linear maps `lin_key`, `lin_query`, `lin_value` and `lin_skip` of
/// PyG's `TransformerConv`; with edge features also `lin_edge`, and with a gate `lin_beta`.
#[derive(Clone, Debug)]
pub struct TransformerConv {
    options: TransformerConvOptions,
    weights: TransformerWeights,
    dropout: Dropout,
}

impl TransformerConv {
    /// A layer with one head, which adds a map of the target's own features.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, TransformerConvOptions::new())
    }

    /// [`new`](Self::new) with options. `out_channels` is the width of one head.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        options: TransformerConvOptions,
    ) -> Result<Self> {
        call("TransformerConv::new", || {
            ensure!(options.root_weight || !options.beta, Argument, "beta needs root_weight");
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let dropout = Dropout::new(store, options.dropout)?;
            let [sources, targets] = in_channels.widths();
            let of_nodes = |name, sizes| new_linear(store, name, sizes, options.bias);
            let bare = |name, sizes| new_linear(store, name, sizes, false).map(|map| map.0);
            let (lin_key, key_bias) = of_nodes("lin_key", [sources, heads.total()])?;
            let (lin_query, query_bias) = of_nodes("lin_query", [targets, heads.total()])?;
            let (lin_value, value_bias) = of_nodes("lin_value", [sources, heads.total()])?;
            let edge = |edge_dim| bare("lin_edge", [edge_dim, heads.total()]);
            let lin_edge = options.edge_dim.map(edge).transpose()?;
            // As in PyG, the store has these parameters also where they are not used.
            let (lin_skip, skip_bias) = of_nodes("lin_skip", [targets, heads.outputs()])?;
            let gate = || bare("lin_beta", [heads.outputs().saturating_mul(3), 1]);
            let weights = TransformerWeights {
                query_bias,
                key_bias,
                value_bias,
                lin_edge,
                lin_skip: options.root_weight.then_some(lin_skip),
                skip_bias: skip_bias.filter(|_| options.root_weight),
                lin_beta: options.beta.then(gate).transpose()?,
                ..TransformerWeights::new(&lin_query, &lin_key, &lin_value)
            };
            Ok(Self { options, weights, dropout })
        })
    }

    /// [`transformer_conv_with`] this layer's weights and options.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        transformer_conv_with(x, adjacency, &self.weights, self.present_options())
    }

    /// The output, and the attention as in [`GatConv`](super::GatConv::forward_with_attention).
    #[track_caller]
    pub fn forward_with_attention<A: Adjacency>(
        &self,
        x: impl Features,
        adjacency: &A,
    ) -> Result<(Tensor, A::Form)> {
        transformer_conv_with_attention(x, adjacency, &self.weights, self.present_options())
    }

    fn present_options(&self) -> TransformerConvOptions {
        self.options.clone().dropout(self.dropout.rate())
    }
}
