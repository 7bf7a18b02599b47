//! Graph attention (Veličković et al., 2018).

use rushlight_dense::{bail, ensure};

use super::adjacency::{Adjacency, EdgeForm, Given};
use super::check_outputs;
use super::heads::{Attention, Heads, additive_options, attention_options};
use super::nodes::{Channels, Features, Nodes};
use super::scores::{Scorer, leaky_sums, sums_of_ends};
use crate::graph::LoopFill;
use crate::nn::linear::check_features;
use crate::nn::weights::{check_shape, weights};
use crate::nn::{Dropout, Init, ParamStore, linear};
use crate::ops::{Reduce, check_alike};
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

additive_options! {
    /// The options of [`GatConv::new_with`] and [`gat_conv_with`]. The function reads the number
    /// of heads from its weights.
    GatConvOptions {}
}

weights! {
    /// The tensors of [`gat_conv`], under PyG's names.
    GatWeights {
        /// `lin`, `[heads * width, in_channels]`, makes the messages. `att_src` and `att_dst`, both
        /// `[1, heads, width]`, score those of an edge's source and target.
        new(lin, att_src, att_dst);
        /// Maps the targets' features for `att_dst`, in place of `lin`: `[heads * width, channels]`.
        lin_dst;
        /// Maps an edge's features for `att_edge` to score: `[heads * width, edge_dim]`.
        lin_edge;
        /// Scores the result of `lin_edge`: `[1, heads, width]`.
        att_edge;
        /// Adds a map of the target's own features: `[outputs, in_channels]`.
        res;
        /// Is added to the output: `[outputs]`.
        bias;
    }
}

impl GatWeights {
    /// The heads, if all tensors agree on them.
    fn heads(&self, concat: bool) -> Result<Heads> {
        let of_vectors @ &[1, count, width] = self.att_src.shape() else {
            bail!(Shape, "att_src must be [1, heads, width], got {:?}", self.att_src.shape());
        };
        let heads = Heads::new(count, width, concat)?;
        check_outputs("lin", &self.lin, heads.total())?;
        check_outputs("lin_dst", &self.lin_dst, heads.total())?;
        check_outputs("lin_edge", &self.lin_edge, heads.total())?;
        check_outputs("res", &self.res, heads.outputs())?;
        check_shape("att_dst", &self.att_dst, of_vectors)?;
        check_shape("att_edge", &self.att_edge, of_vectors)?;
        check_shape("bias", &self.bias, &[heads.outputs()])?;
        let are_paired = self.lin_edge.is_some() == self.att_edge.is_some();
        ensure!(are_paired, Argument, "edge features need both lin_edge and att_edge");
        Ok(heads)
    }

    /// The targets' and the sources' parts of the scores. One product serves both, unless they
    /// should lie `apart`.
    fn scores_of_nodes(
        &self,
        scorer: &Scorer,
        nodes: &Nodes<'_>,
        messages: &Tensor,
        apart: bool,
    ) -> Result<[Tensor; 2]> {
        let (count, for_sources) = (scorer.heads.count, scorer.matrix(&self.att_src)?);
        let of_targets = if nodes.of_targets.is_some() || self.lin_dst.is_some() {
            let (targets, map) = (nodes.targets()?, self.lin_dst.as_ref().unwrap_or(&self.lin));
            check_features(&targets, map)?;
            scorer.through(&targets, map, &self.att_dst)?
        } else if apart {
            scorer.score(&nodes.rows_of_targets(messages)?, &scorer.matrix(&self.att_dst)?)?
        } else {
            let both = Tensor::cat(&[for_sources, scorer.matrix(&self.att_dst)?], 0)?;
            let both = scorer.score(messages, &both)?;
            return Ok([
                nodes.rows_of_targets(&both.narrow(1, count, count)?)?,
                both.narrow(1, 0, count)?,
            ]);
        };
        Ok([of_targets, scorer.score(messages, &for_sources)?])
    }
}

/// Graph attention, from `[sources, in_channels]` features of any layout to a dense row for each
/// target.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, nn::{self, GatWeights}, sparse};
/// let random = |shape: &[usize]| Tensor::randn(shape, DType::F32, Device::Cpu);
/// let adjacency = sparse::eye(3, Layout::Csr, DType::F32, Device::Cpu)?;
///
/// // Four heads of width 8.
/// let (lin, att_src, att_dst) = (random(&[32, 5])?, random(&[1, 4, 8])?, random(&[1, 4, 8])?);
/// let weights = GatWeights::new(&lin, &att_src, &att_dst).bias(&random(&[32])?);
/// assert_eq!(nn::gat_conv(&random(&[3, 5])?, &adjacency, &weights)?.shape(), [3, 32]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn gat_conv(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &GatWeights,
) -> Result<Tensor> {
    gat_conv_with(x, adjacency, weights, GatConvOptions::new())
}

/// [`gat_conv`] with options.
#[track_caller]
pub fn gat_conv_with(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &GatWeights,
    options: GatConvOptions,
) -> Result<Tensor> {
    call("gat_conv", || Ok(attend(&x, adjacency.form().given(), weights, &options, false)?.0))
}

/// The output of [`gat_conv_with`], and the attention as in [`GatConv::forward_with_attention`].
#[track_caller]
pub fn gat_conv_with_attention<A: Adjacency>(
    x: impl Features,
    adjacency: &A,
    weights: &GatWeights,
    options: GatConvOptions,
) -> Result<(Tensor, A::Form)> {
    call("gat_conv", || {
        let (output, attention) = attend(&x, adjacency.form().given(), weights, &options, true)?;
        let attention = attention.expect("it was asked for");
        attention.like(adjacency.form(), output.dtype()).map(|attention| (output, attention))
    })
}

/// The output, and the attention at least if the caller `shows` it.
fn attend(
    x: &impl Features,
    edges: Given<'_>,
    weights: &GatWeights,
    options: &GatConvOptions,
    shows: bool,
) -> Result<(Tensor, Option<Attention>)> {
    options.check()?;
    let (heads, nodes) = (weights.heads(options.concat)?, Nodes::new(x, edges)?);
    let messages = linear(nodes.sources, &weights.lin, None)?;
    let edge_dim = weights.lin_edge.as_ref().map(|weight| weight.shape()[1]);
    let graph = options.looped(edges.with_features(edge_dim, messages.dtype().widened())?)?;
    let (scorer, slope, bias) =
        (Scorer::new(heads, &messages)?, options.negative_slope, weights.bias.as_ref());
    let is_one_op = !shows && edge_dim.is_none() && graph.can_attend(&messages);
    let [of_targets, of_sources] =
        weights.scores_of_nodes(&scorer, &nodes, &messages, is_one_op)?;
    let (mut output, attention) = if is_one_op {
        let sum = |messages: &Tensor, bias: Option<&Tensor>| {
            let inputs = [messages, &of_targets, &of_sources];
            let sums = graph.sorted_by_target()?.attend(inputs, slope, options.dropout)?;
            let Some(bias) = bias else { return Ok(sums) };
            check_alike(messages, bias)?;
            sums.add(bias.to_dense()?.view_as(&[heads.count, heads.width])?)
        };
        (heads.gather(&messages, bias, sum)?, None)
    } else {
        let attention = Attention::new(graph, options.dropout, |graph| {
            let (ends, tables) =
                ([graph.targets().clone(), graph.sources().clone()], [&of_targets, &of_sources]);
            match (graph.edge_attr(), &weights.lin_edge, &weights.att_edge) {
                (Some(features), Some(map), Some(vectors)) => sums_of_ends(&ends, tables)?
                    .add(scorer.through(features, map, vectors)?)?
                    .leaky_relu(slope),
                _ => leaky_sums(ends, tables, slope),
            }
        })?;
        (attention.gather(heads, &messages, bias)?, Some(attention))
    };
    if let Some(residual) = &weights.res {
        output = output.add(linear(&nodes.targets()?, residual, None)?)?;
    }
    Ok((output, attention))
}

/// [`gat_conv`] with the parameters `lin.weight`, `att_src`, `att_dst` and `bias` of PyG's
/// `GATConv`; with edge features also `lin_edge.weight` and `att_edge`, and with a residual
/// `res.weight`. For a pair of widths, `lin_src.weight` and `lin_dst.weight` replace the first.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::Graph, nn::{GatConv, GatConvOptions, ParamStore}};
/// let edge_index = Tensor::new([[0i64, 1, 1, 2], [1, 0, 2, 1]], Device::Cpu)?;
/// let graph = Graph::new(&edge_index, 3)?;
///
/// let store = ParamStore::new(DType::F32, Device::Cpu);
/// let conv = GatConv::new_with(&store, 5, 8, GatConvOptions::new().heads(4).dropout(0.6))?;
/// let x = Tensor::randn([3, 5], DType::F32, Device::Cpu)?;
/// assert_eq!(conv.forward(&x, &graph)?.shape(), [3, 32]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GatConv {
    weights: GatWeights,
    dropout: Dropout,
    pub(super) options: GatConvOptions,
}

impl GatConv {
    /// A layer with one head.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, GatConvOptions::new())
    }

    /// [`new`](Self::new) with options. `out_channels` is the width of one head.
    #[track_caller]
    pub fn new_with<C: Channels>(
        store: &ParamStore,
        in_channels: C,
        out_channels: usize,
        options: GatConvOptions,
    ) -> Result<Self> {
        call("GatConv::new", || {
            options.check()?;
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let dropout = Dropout::new(store, options.dropout)?;
            let [sources, targets] = in_channels.widths();
            let map =
                |name, inputs| store.parameter(name, [heads.total(), inputs], Init::XavierUniform);
            let weights = GatWeights {
                lin: map(if C::IS_PAIR { "lin_src.weight" } else { "lin.weight" }, sources)?,
                lin_dst: C::IS_PAIR.then(|| map("lin_dst.weight", targets)).transpose()?,
                att_src: heads.new_vectors(store, "att_src")?,
                att_dst: heads.new_vectors(store, "att_dst")?,
                lin_edge: heads.new_edge_map(store, options.edge_dim)?,
                att_edge: options
                    .edge_dim
                    .map(|_| heads.new_vectors(store, "att_edge"))
                    .transpose()?,
                res: heads.new_residual(store, options.residual.then_some(targets))?,
                bias: store.parameter_if(options.bias, "bias", heads.outputs(), Init::Zeros)?,
            };
            Ok(Self { weights, dropout, options })
        })
    }

    /// [`gat_conv_with`] this layer's weights and options.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        gat_conv_with(x, adjacency, &self.weights, self.present_options())
    }

    /// The output, and the attention in the form of `adjacency`: a `Graph` with `[edges, heads]`
    /// attributes, whose new self-loops come last, or a sparse `[targets, sources, heads]`.
    #[track_caller]
    pub fn forward_with_attention<A: Adjacency>(
        &self,
        x: impl Features,
        adjacency: &A,
    ) -> Result<(Tensor, A::Form)> {
        gat_conv_with_attention(x, adjacency, &self.weights, self.present_options())
    }

    fn present_options(&self) -> GatConvOptions {
        self.options.clone().dropout(self.dropout.rate())
    }
}
