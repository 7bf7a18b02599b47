//! Dot-product attention along edges (Shi et al., 2021).

use rushlight_dense::ensure;

use super::heads::{Heads, attention_weights, edge_features, edges_of};
use super::{count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Dropout, Linear, LinearOptions, Module, ParamStore, at_precision_of};
use crate::{Result, Tensor, sparse};

options! {
    /// The options of [`TransformerConv::new_with`].
    TransformerConvOptions {
        /// The number of attention heads. Default: 1.
        heads: usize = 1;
        /// Whether the heads' outputs are set side by side, not averaged. Default: true.
        concat: bool = true;
        /// Whether a learnt gate mixes the messages with the target's own term. Default: false.
        beta: bool = false;
        /// The probability of dropping an attention weight in training. Default: 0.
        dropout: f64 = 0.;
        /// Makes the adjacency's values count, as this many features of each edge.
        edge_dim(usize => Some): Option<usize> = None;
        /// Whether the linear maps of nodes have a bias. Default: true.
        bias: bool = true;
        /// Whether to add a linear map of the target's own features. Default: true.
        root_weight: bool = true;
    }
}

/// PyG's `TransformerConv`, with the linear maps `lin_key`, `lin_query`, `lin_value` and
/// `lin_skip`; with edge features also `lin_edge`, and with a gate `lin_beta`.
#[derive(Clone, Debug)]
pub struct TransformerConv {
    heads: Heads,
    key: Linear,
    query: Linear,
    value: Linear,
    edge: Option<Linear>,
    /// As in PyG, it has its parameters also where it is not used.
    skip: Linear,
    uses_skip: bool,
    gate: Option<Linear>,
    dropout: Dropout,
}

impl TransformerConv {
    /// A layer with one head.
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
            let map = |name, inputs, outputs, bias| {
                Linear::new_with(
                    &store.scope(name),
                    inputs,
                    outputs,
                    LinearOptions::new().bias(bias),
                )
            };
            let of_nodes = |name| map(name, in_channels, heads.total(), options.bias);
            let edge = |edge_dim| map("lin_edge", edge_dim, heads.total(), false);
            let gate = || map("lin_beta", heads.outputs().saturating_mul(3), 1, false);
            Ok(Self {
                heads,
                key: of_nodes("lin_key")?,
                query: of_nodes("lin_query")?,
                value: of_nodes("lin_value")?,
                edge: options.edge_dim.map(edge).transpose()?,
                skip: map("lin_skip", in_channels, heads.outputs(), options.bias)?,
                uses_skip: options.root_weight,
                gate: options.beta.then(gate).transpose()?,
                dropout,
            })
        })
    }

    /// From `[sources, in_channels]` features of any layout to a dense row for each target. The
    /// targets are the first sources, and each stored entry of `adjacency` is an edge.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        self.forward_with_attention(x, adjacency).map(|(output, _)| output)
    }

    /// The output, and the attention weights as a sparse `[targets, sources, heads]`.
    #[track_caller]
    pub fn forward_with_attention(
        &self,
        x: &Tensor,
        adjacency: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        call("transformer_conv", || {
            let own = own_rows(x, count_targets(x, adjacency)?)?;
            let (messages, weights) = self.attend(x, &own, adjacency)?;
            if !self.uses_skip {
                return Ok((messages, weights));
            }
            let own = self.skip.forward(&own)?;
            let Some(gate) = &self.gate else { return Ok((messages.add(own)?, weights)) };
            let gap = messages.sub(&own)?;
            let share = gate.forward(&Tensor::cat(&[&messages, &own, &gap], 1)?)?.sigmoid()?;
            Ok((messages.sub(gap.mul(share)?)?, weights))
        })
    }

    fn attend(&self, x: &Tensor, own: &Tensor, adjacency: &Tensor) -> Result<(Tensor, Tensor)> {
        let (heads, edges) = (self.heads, edges_of(adjacency)?);
        let queries = heads.split(&self.query.forward(own)?)?;
        let scores =
            sparse::sampled_dot(adjacency, &queries, &heads.split(&self.key.forward(x)?)?)?;
        let weigh = |scores: Tensor| {
            attention_weights(&scores.div((heads.width.max(1) as f64).sqrt())?, &self.dropout)
        };
        let Some(edge) = &self.edge else {
            let weights = weigh(scores)?;
            return Ok((heads.attend(&weights, &self.value.forward(x)?, None)?, weights));
        };

        // An edge's term in its key and value is linear in its features, so `lin_edge` is applied
        // at the targets, and the edges stay `edge_dim` wide.
        let edge_dim = edge.weight().shape()[1];
        let features = edge_features(adjacency, edge_dim, x)?.unsqueeze(1)?;
        let maps =
            at_precision_of(x, edge.weight())?.reshape([heads.count, heads.width, edge_dim])?;
        let by_head = |x: &Tensor, maps: &Tensor| x.transpose(0, 1)?.matmul(maps)?.transpose(0, 1);
        let targets = edges.positions_in(&[0])?;
        let extra = by_head(&queries, &maps)?.gather_by(&targets, 0)?.mul(&features)?.sum(2)?;
        let weights = weigh(scores.parts()?.map(|scores| scores.add(extra))?.build()?)?;

        let mixed = weights.parts()?.values.unsqueeze(2)?.mul(&features)?.sum_by(&targets, 0)?;
        let of_edges = heads.join(&by_head(&mixed, &maps.transpose(1, 2)?)?)?;
        Ok((heads.attend(&weights, &self.value.forward(x)?, None)?.add(of_edges)?, weights))
    }
}
