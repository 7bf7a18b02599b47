//! Graph attention whose ranking depends on the target (Brody et al., 2022).

use rushlight_dense::ensure;

use super::adjacency::{Adjacency, EdgeForm, Given};
use super::heads::{Attention, Heads, additive_options, attention_options};
use super::nodes::{Channels, Features, Nodes};
use crate::graph::LoopFill;
use crate::nn::{Dropout, Init, Linear, LinearOptions, Module, ParamStore, linear};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

additive_options! {
    /// The options of [`Gatv2Conv::new_with`].
    Gatv2ConvOptions {
        /// Whether `lin_r` is another name for `lin_l`. Default: false.
        share_weights: bool = false;
    }
}

/// PyG's `GATv2Conv`: an edge's score is `att` times the leaky ReLU of `lin_l` of its source plus
/// `lin_r` of its target, and its message is `lin_l` of its source.
///
/// It also has a `bias`; with edge features `lin_edge.weight`, and with a residual `res.weight`.
#[derive(Clone, Debug)]
pub struct Gatv2Conv {
    heads: Heads,
    left: Linear,
    right: Linear,
    att: Tensor,
    edge: Option<Tensor>,
    residual: Option<Tensor>,
    bias: Option<Tensor>,
    dropout: Dropout,
    pub(super) options: Gatv2ConvOptions,
}

impl Gatv2Conv {
    /// A layer with one head.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, Gatv2ConvOptions::new())
    }

    /// [`new`](Self::new) with options. `out_channels` is the width of one head.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        options: Gatv2ConvOptions,
    ) -> Result<Self> {
        call("Gatv2Conv::new", || {
            options.check()?;
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let ([sources, targets], dropout) =
                (in_channels.widths(), Dropout::new(store, options.dropout)?);
            ensure!(
                sources == targets || !options.share_weights,
                Argument,
                "share_weights needs sources and targets of one width, got {sources} and {targets}"
            );
            let glorot = LinearOptions::new().weight_init(Init::XavierUniform).bias(options.bias);
            let map = |name, inputs| {
                Linear::new_with(&store.scope(name), inputs, heads.total(), glorot.clone())
            };
            let left = map("lin_l", sources)?;
            let right = if options.share_weights {
                store.alias("lin_r.weight", left.weight())?;
                left.bias().map(|bias| store.alias("lin_r.bias", bias)).transpose()?;
                left.clone()
            } else {
                map("lin_r", targets)?
            };
            Ok(Self {
                att: heads.new_vectors(store, "att")?,
                edge: heads.new_edge_map(store, options.edge_dim)?,
                residual: heads.new_residual(store, options.residual.then_some(targets))?,
                bias: store.parameter_if(options.bias, "bias", heads.outputs(), Init::Zeros)?,
                heads,
                left,
                right,
                dropout,
                options,
            })
        })
    }

    /// A dense row for each target.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        call("Gatv2Conv", || Ok(self.attend(&x, adjacency.form().given())?.0))
    }

    /// The output, and the attention as in [`GatConv`](super::GatConv::forward_with_attention).
    #[track_caller]
    pub fn forward_with_attention<A: Adjacency>(
        &self,
        x: impl Features,
        adjacency: &A,
    ) -> Result<(Tensor, A::Form)> {
        call("Gatv2Conv", || {
            let (output, attention) = self.attend(&x, adjacency.form().given())?;
            attention.like(adjacency.form(), output.dtype()).map(|attention| (output, attention))
        })
    }

    fn attend(&self, x: &impl Features, edges: Given<'_>) -> Result<(Tensor, Attention)> {
        let (nodes, heads, options) = (Nodes::new(x, edges)?, self.heads, &self.options);
        let (messages, targets) = (self.left.forward(nodes.sources)?, nodes.targets()?);
        let graph = options.looped(edges.with_features(options.edge_dim, messages.dtype())?)?;
        let attention = Attention::new(graph, self.dropout.rate(), |graph| {
            let wide = messages.dtype().widened();
            let by_head = |x: &Tensor| heads.split(&x.to_dtype(wide)?);
            let queries = match nodes.of_targets.is_none() && options.share_weights {
                true => nodes.rows_of_targets(&messages)?,
                false => self.right.forward(&targets)?,
            };
            let mut sums = graph
                .at_sources(&by_head(&messages)?)?
                .add(graph.at_targets(&by_head(&queries)?)?)?;
            if let (Some(features), Some(edge)) = (graph.edge_attr(), &self.edge) {
                sums = sums.add(by_head(&linear(features, edge, None)?)?)?;
            }
            sums.leaky_relu(options.negative_slope)?
                .mul(self.att.to_dense()?.to_dtype(wide)?)?
                .sum(2)
        })?;
        let mut output = attention.gather(heads, &messages, self.bias.as_ref())?;
        if let Some(residual) = &self.residual {
            output = output.add(linear(&targets, residual, None)?)?;
        }
        Ok((output, attention))
    }
}
