//! Dot-product attention along edges (Shi et al., 2021).

use rushlight_dense::ensure;

use super::heads::{Heads, attention_options, attention_weights, edge_features, edges_of};
use super::{count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::weights::{check_shape, new_linear, sizes_of, weights};
use crate::nn::{Dropout, ParamStore, at_precision_of, linear};
use crate::{Result, Tensor, sparse};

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
        let sizes @ [total, inputs] = sizes_of("lin_query", &self.lin_query)?;
        let heads = Heads::sharing(total, options.heads, options.concat)?;
        check_shape("lin_key", &self.lin_key, &sizes)?;
        check_shape("lin_value", &self.lin_value, &sizes)?;
        check_shape("lin_skip", &self.lin_skip, &[heads.outputs(), inputs])?;
        check_shape("lin_beta", &self.lin_beta, &[1, heads.outputs().saturating_mul(3)])?;
        if let Some(weight) = &self.lin_edge {
            check_shape("lin_edge", weight, &[total, sizes_of("lin_edge", weight)?[1]])?;
        }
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
/// dense row for each target. The targets are the first sources, and each stored entry of
/// `adjacency` is an edge.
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
    x: &Tensor,
    adjacency: &Tensor,
    weights: &TransformerWeights,
) -> Result<Tensor> {
    transformer_conv_with(x, adjacency, weights, TransformerConvOptions::new())
}

/// [`transformer_conv`] with options.
#[track_caller]
pub fn transformer_conv_with(
    x: &Tensor,
    adjacency: &Tensor,
    weights: &TransformerWeights,
    options: TransformerConvOptions,
) -> Result<Tensor> {
    Ok(transformer_conv_with_attention(x, adjacency, weights, options)?.0)
}

/// The output of [`transformer_conv_with`], and the attention as a sparse
/// `[targets, sources, heads]`.
#[track_caller]
pub fn transformer_conv_with_attention(
    x: &Tensor,
    adjacency: &Tensor,
    weights: &TransformerWeights,
    options: TransformerConvOptions,
) -> Result<(Tensor, Tensor)> {
    call("transformer_conv", || {
        let own = own_rows(x, count_targets(x, adjacency)?)?;
        let (messages, attention) = attend(x, &own, adjacency, weights, &options)?;
        let Some(skip) = &weights.lin_skip else { return Ok((messages, attention)) };
        let own = linear(&own, skip, weights.skip_bias.as_ref())?;
        let Some(gate) = &weights.lin_beta else { return Ok((messages.add(own)?, attention)) };
        let gap = messages.sub(&own)?;
        let share = linear(&Tensor::cat(&[&messages, &own, &gap], 1)?, gate, None)?.sigmoid()?;
        Ok((messages.sub(gap.mul(share)?)?, attention))
    })
}

/// What the targets, whose features are `own`, gather from the sources, and their attention.
fn attend(
    x: &Tensor,
    own: &Tensor,
    adjacency: &Tensor,
    weights: &TransformerWeights,
    options: &TransformerConvOptions,
) -> Result<(Tensor, Tensor)> {
    let (heads, edges) = (weights.heads(options)?, edges_of(adjacency)?);
    let queries = heads.split(&linear(own, &weights.lin_query, weights.query_bias.as_ref())?)?;
    let keys = heads.split(&linear(x, &weights.lin_key, weights.key_bias.as_ref())?)?;
    let values = linear(x, &weights.lin_value, weights.value_bias.as_ref())?;
    let scores = sparse::sampled_dot(adjacency, &queries, &keys)?;
    let weigh = |scores: Tensor| {
        attention_weights(&scores.div((heads.width.max(1) as f64).sqrt())?, options.dropout)
    };
    let Some(edge) = &weights.lin_edge else {
        let attention = weigh(scores)?;
        return Ok((heads.attend(&attention, &values, None)?, attention));
    };

    // An edge's term in its key and value is linear in its features, so `lin_edge` is applied at
    // the targets, and the edges stay `edge_dim` wide.
    let edge_dim = edge.shape()[1];
    let features = edge_features(adjacency, edge_dim, x)?.unsqueeze(1)?;
    let maps =
        at_precision_of(x, &edge.to_dense()?)?.reshape([heads.count, heads.width, edge_dim])?;
    let by_head = |x: &Tensor, maps: &Tensor| x.transpose(0, 1)?.matmul(maps)?.transpose(0, 1);
    let targets = edges.positions_in(&[0])?;
    let extra = by_head(&queries, &maps)?.gather_by(&targets, 0)?.mul(&features)?.sum(2)?;
    let attention = weigh(scores.parts()?.map(|scores| scores.add(extra))?.build()?)?;

    let mixed = attention.parts()?.values.unsqueeze(2)?.mul(&features)?.sum_by(&targets, 0)?;
    let of_edges = heads.join(&by_head(&mixed, &maps.transpose(1, 2)?)?)?;
    Ok((heads.attend(&attention, &values, None)?.add(of_edges)?, attention))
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
    pub fn new(store: &ParamStore, in_channels: usize, out_channels: usize) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, TransformerConvOptions::new())
    }

    /// [`new`](Self::new) with options. `out_channels` is the width of one head.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        options: TransformerConvOptions,
    ) -> Result<Self> {
        call("TransformerConv::new", || {
            ensure!(options.root_weight || !options.beta, Argument, "beta needs root_weight");
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let dropout = Dropout::new(store, options.dropout)?;
            let of_nodes =
                |name, outputs| new_linear(store, name, [in_channels, outputs], options.bias);
            let bare = |name, sizes| new_linear(store, name, sizes, false).map(|map| map.0);
            let (lin_key, key_bias) = of_nodes("lin_key", heads.total())?;
            let (lin_query, query_bias) = of_nodes("lin_query", heads.total())?;
            let (lin_value, value_bias) = of_nodes("lin_value", heads.total())?;
            let edge = |edge_dim| bare("lin_edge", [edge_dim, heads.total()]);
            let lin_edge = options.edge_dim.map(edge).transpose()?;
            // As in PyG, the store has these parameters also where they are not used.
            let (lin_skip, skip_bias) = of_nodes("lin_skip", heads.outputs())?;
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
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        Ok(self.forward_with_attention(x, adjacency)?.0)
    }

    /// The output, and the attention as a sparse `[targets, sources, heads]`.
    #[track_caller]
    pub fn forward_with_attention(
        &self,
        x: &Tensor,
        adjacency: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let options = self.options.clone().dropout(self.dropout.rate());
        transformer_conv_with_attention(x, adjacency, &self.weights, options)
    }
}
