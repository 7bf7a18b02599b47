//! Residual gated graph convolution (Bresson and Laurent, 2017).

use rushlight_dense::error;

use super::adjacency::{Adjacency, EdgeForm};
use super::biased;
use super::nodes::{Channels, Features, Nodes};
use crate::nn::linear::new_linear;
use crate::nn::{Init, Linear, Module, ParamStore, linear};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`ResGatedGraphConv::new_with`].
    ResGatedGraphConvOptions {
        /// Makes a gate from the sum of a key and a query. Default: the sigmoid.
        act: fn(&Tensor) -> Result<Tensor> = Tensor::sigmoid;
        /// How the messages are combined. Default: the sum.
        aggr: Reduce = Reduce::Sum;
        /// Makes keys, queries and values also read this many features of each edge.
        edge_dim(usize => Some): Option<usize> = None;
        /// Whether to add a linear map of the target's own features. Default: true.
        root_weight: bool = true;
        /// Whether to add a bias. Default: true.
        bias: bool = true;
    }
}

/// PyG's `ResGatedGraphConv`: each edge's message is `lin_value` of its source, gated by `lin_key`
/// of its target plus `lin_query` of its source. The output adds `lin_skip` of the target, and `bias`.
#[derive(Clone, Debug)]
pub struct ResGatedGraphConv {
    key: Linear,
    query: Linear,
    value: Linear,
    skip: Option<Tensor>,
    bias: Option<Tensor>,
    options: ResGatedGraphConvOptions,
}

impl ResGatedGraphConv {
    /// A layer that reads no features of the edges.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, ResGatedGraphConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        options: ResGatedGraphConvOptions,
    ) -> Result<Self> {
        call("ResGatedGraphConv::new", || {
            let ([sources, targets], edge_dim) =
                (in_channels.widths(), options.edge_dim.unwrap_or(0));
            let map = |name, inputs: usize| {
                let inputs = inputs.checked_add(edge_dim);
                let inputs =
                    inputs.ok_or_else(|| error!(OutOfMemory, "the channels are too many"))?;
                Linear::new(&store.scope(name), inputs, out_channels)
            };
            let skip = || new_linear(store, "lin_skip", [targets, out_channels], false);
            Ok(Self {
                key: map("lin_key", targets)?,
                query: map("lin_query", sources)?,
                value: map("lin_value", sources)?,
                skip: options.root_weight.then(skip).transpose()?.map(|map| map.0),
                bias: store.parameter_if(options.bias, "bias", out_channels, Init::Zeros)?,
                options,
            })
        })
    }

    /// A dense `[targets, out_channels]`.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        call("ResGatedGraphConv", || {
            let edges = adjacency.form().given();
            let nodes = Nodes::new(&x, edges)?;
            let (sources, targets) = (nodes.sources, nodes.targets()?);
            let graph = edges.with_features(self.options.edge_dim, sources.dtype())?;
            // The nodes' share of each map is computed at the nodes, which are fewer than the edges.
            let on_edges = |map: &Linear, x: &Tensor, ends| {
                let Some(features) = graph.edge_attr() else {
                    return map.forward(x)?.gather_by(ends, 0);
                };
                let sizes = [map.weight().shape()[1] - features.shape()[1], features.shape()[1]];
                let parts = map.weight().split_with_sizes(&sizes, 1)?;
                linear(x, &parts[0], map.bias())?
                    .gather_by(ends, 0)?
                    .add(linear(features, &parts[1], None)?)
            };
            let keys = on_edges(&self.key, &targets, graph.targets())?;
            let gates =
                (self.options.act)(&keys.add(on_edges(&self.query, sources, graph.sources())?)?)?;
            let messages = gates.mul(on_edges(&self.value, sources, graph.sources())?)?;
            let gathered = graph.aggregate(&messages, self.options.aggr)?;
            match &self.skip {
                Some(skip) => gathered.add(linear(&targets, skip, self.bias.as_ref())?),
                None => biased(gathered, self.bias.as_ref()),
            }
        })
    }
}
