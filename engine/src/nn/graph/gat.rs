//! Graph attention (Veličković et al., 2018).

use super::heads::{Heads, attention_weights, edge_features, edges_of};
use super::{count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Dropout, Init, ParamStore, at_precision_of, linear};
use crate::ops::Parts;
use crate::sparse::{self, Reduce};
use crate::{Result, Tensor};

options! {
    /// The options of [`GatConv::new_with`].
    GatConvOptions {
        /// The number of attention heads. Default: 1.
        heads: usize = 1;
        /// Whether the heads' outputs are set side by side, not averaged. Default: true.
        concat: bool = true;
        /// The slope of the leaky ReLU on the scores. Default: 0.2.
        negative_slope: f64 = 0.2;
        /// The probability of dropping an attention weight in training. Default: 0.
        dropout: f64 = 0.;
        /// Whether every target attends to itself. Such a loop's features are the mean of those
        /// of the target's other edges. Default: true.
        add_self_loops: bool = true;
        /// Makes the adjacency's values count, as this many features of each edge.
        edge_dim(usize => Some): Option<usize> = None;
        /// Whether to add a bias. Default: true.
        bias: bool = true;
        /// Whether to add a linear map of the target's own features. Default: false.
        residual: bool = false;
    }
}

/// PyG's `GATConv`, with the parameters `lin.weight`, `att_src`, `att_dst` and `bias`; with edge
/// features also `lin_edge.weight` and `att_edge`, and with a residual `res.weight`.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn::{GatConv, GatConvOptions, ParamStore}, sparse};
/// let edge_index = Tensor::new([[0i64, 1, 1, 2], [1, 0, 2, 1]], Device::Cpu)?;
/// let adjacency = sparse::from_edge_index(&edge_index, None, [3, 3])?;
///
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let conv = GatConv::new_with(&store, 5, 8, GatConvOptions::new().heads(4).dropout(0.6))?;
/// let x = Tensor::randn([3, 5], DType::F32, Device::Cpu)?;
/// assert_eq!(conv.forward(&x, &adjacency)?.shape(), [3, 32]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GatConv {
    heads: Heads,
    weight: Tensor,
    /// The attention vectors of sources and targets.
    vectors: [Tensor; 2],
    /// The weight and the attention vectors of edges.
    edge: Option<[Tensor; 2]>,
    residual: Option<Tensor>,
    bias: Option<Tensor>,
    /// The identity matrix of the heads.
    identity: Tensor,
    dropout: Dropout,
    options: GatConvOptions,
}

impl GatConv {
    /// A layer with one head.
    #[track_caller]
    pub fn new(store: &ParamStore, in_channels: usize, out_channels: usize) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, GatConvOptions::new())
    }

    /// [`new`](Self::new) with options. `out_channels` is the width of one head.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        options: GatConvOptions,
    ) -> Result<Self> {
        call("GatConv::new", || {
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let dropout = Dropout::new(store, options.dropout)?;
            let matrix =
                |name, shape: [usize; 2]| store.parameter(name, shape, Init::XavierUniform);
            let init = Init::glorot(heads.count as f64 + heads.width as f64);
            let vectors = |name| store.parameter(name, [1, heads.count, heads.width], init);
            let edge = |edge_dim| -> Result<_> {
                Ok([matrix("lin_edge.weight", [heads.total(), edge_dim])?, vectors("att_edge")?])
            };
            let residual = || matrix("res.weight", [heads.outputs(), in_channels]);
            Ok(Self {
                heads,
                weight: matrix("lin.weight", [heads.total(), in_channels])?,
                vectors: [vectors("att_src")?, vectors("att_dst")?],
                edge: options.edge_dim.map(edge).transpose()?,
                residual: options.residual.then(residual).transpose()?,
                bias: store.parameter_if(options.bias, "bias", heads.outputs(), Init::Zeros)?,
                identity: Tensor::eye(heads.count, store.dtype(), store.device())?,
                dropout,
                options,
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
        call("gat_conv", || {
            let targets = count_targets(x, adjacency)?;
            let messages = linear(x, &self.weight, None)?;
            let weights = attention_weights(&self.scores(&messages, adjacency)?, &self.dropout)?;
            let bias = self.bias.as_ref().map(|bias| at_precision_of(x, bias)).transpose()?;
            let mut output = self.heads.attend(&weights, &messages, bias.as_ref())?;
            if let Some(residual) = &self.residual {
                output = output.add(linear(&own_rows(x, targets)?, residual, None)?)?;
            }
            Ok((output, weights))
        })
    }

    /// The `[heads, total]` block-diagonal matrix that takes each head's dot product with its own
    /// of `vectors`. A product with it needs no temporary of the size of the messages.
    fn scorer(&self, vectors: &Tensor) -> Result<Tensor> {
        self.identity.unsqueeze(2)?.mul(vectors)?.reshape([self.heads.count, self.heads.total()])
    }

    fn scores(&self, messages: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        let (targets, heads) = (adjacency.shape()[0], self.heads.count);
        let scorers = [self.scorer(&self.vectors[0])?, self.scorer(&self.vectors[1])?];
        let of_nodes = linear(messages, &Tensor::cat(&scorers, 0)?, None)?;
        let of_targets = own_rows(&of_nodes.narrow(1, heads, heads)?, targets)?;

        let mut pattern = edges_of(adjacency)?;
        let mut of_edges = None;
        if let Some([weight, vectors]) = &self.edge {
            let features = edge_features(adjacency, weight.shape()[1], messages)?;
            let values = linear(&features, &self.scorer(vectors)?.matmul(weight)?, None)?;
            let mut edges = Parts { pattern, values };
            if self.options.add_self_loops {
                // The score is linear in the features, so the mean score is that of their mean.
                let others = sparse::remove_diag(&edges.build()?)?;
                let loops = sparse::reduce(&others, 1, Reduce::Mean)?;
                edges = sparse::set_diag(&others, loops)?.parts()?;
            }
            (pattern, of_edges) = (edges.pattern, Some(edges.values));
        } else if self.options.add_self_loops {
            pattern = pattern.union(&pattern.main_diagonal()?)?.pattern;
        }

        let of_sources =
            of_nodes.narrow(1, 0, heads)?.gather_by(&pattern.positions_in(&[1])?, 0)?;
        let mut sums = of_sources.add(of_targets.gather_by(&pattern.positions_in(&[0])?, 0)?)?;
        if let Some(of_edges) = of_edges {
            sums = sums.add(of_edges)?;
        }
        Parts { pattern, values: sums.leaky_relu(self.options.negative_slope)? }.build()
    }
}
