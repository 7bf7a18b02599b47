//! Graph attention (Veličković et al., 2018).

use rushlight_dense::{bail, ensure};

use super::heads::{Heads, attention_options, attention_weights, edge_features, edges_of};
use super::scores::{leaky_sums, sums_of_ends};
use super::{count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::weights::{check_shape, sizes_of, weights};
use crate::nn::{Dropout, Init, ParamStore, at_precision_of, linear};
use crate::ops::Parts;
use crate::sparse::{self, Reduce};
use crate::{Result, Tensor};

attention_options! {
    /// The options of [`GatConv::new_with`] and [`gat_conv_with`]. The function reads the number
    /// of heads from its weights.
    GatConvOptions {
        /// The slope of the leaky ReLU on the scores. Default: 0.2.
        negative_slope: f64 = 0.2;
        /// Whether every target attends to itself. Such a loop's features are the mean of those
        /// of the target's other edges. Default: true.
        add_self_loops: bool = true;
        /// Whether a new layer adds a linear map of the target's own features. Default: false.
        residual: bool = false;
    }
}

impl GatConvOptions {
    fn check(&self) -> Result<()> {
        let slope = self.negative_slope;
        ensure!(slope.is_finite(), Argument, "negative_slope must be finite, got {slope}");
        Ok(())
    }
}

weights! {
    /// The tensors of [`gat_conv`], under PyG's names.
    GatWeights {
        /// `lin`, `[heads * width, in_channels]`, makes the messages. `att_src` and `att_dst`, both
        /// `[1, heads, width]`, score those of an edge's source and target.
        new(lin, att_src, att_dst);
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
        let (heads, [_, inputs]) = (Heads::new(count, width, concat)?, sizes_of("lin", &self.lin)?);
        check_shape("lin", &self.lin, &[heads.total(), inputs])?;
        check_shape("att_dst", &self.att_dst, of_vectors)?;
        check_shape("att_edge", &self.att_edge, of_vectors)?;
        check_shape("res", &self.res, &[heads.outputs(), inputs])?;
        check_shape("bias", &self.bias, &[heads.outputs()])?;
        let are_paired = self.lin_edge.is_some() == self.att_edge.is_some();
        ensure!(are_paired, Argument, "edge features need both lin_edge and att_edge");
        if let Some(weight) = &self.lin_edge {
            check_shape("lin_edge", weight, &[heads.total(), sizes_of("lin_edge", weight)?[1]])?;
        }
        Ok(heads)
    }
}

/// Graph attention, from `[sources, in_channels]` features of any layout to a dense row for each
/// target. The targets are the first sources, and each stored entry of `adjacency` is an edge.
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
pub fn gat_conv(x: &Tensor, adjacency: &Tensor, weights: &GatWeights) -> Result<Tensor> {
    gat_conv_with(x, adjacency, weights, GatConvOptions::new())
}

/// [`gat_conv`] with options.
#[track_caller]
pub fn gat_conv_with(
    x: &Tensor,
    adjacency: &Tensor,
    weights: &GatWeights,
    options: GatConvOptions,
) -> Result<Tensor> {
    Ok(gat_conv_with_attention(x, adjacency, weights, options)?.0)
}

/// The output of [`gat_conv_with`], and the attention as a sparse `[targets, sources, heads]`.
#[track_caller]
pub fn gat_conv_with_attention(
    x: &Tensor,
    adjacency: &Tensor,
    weights: &GatWeights,
    options: GatConvOptions,
) -> Result<(Tensor, Tensor)> {
    call("gat_conv", || {
        options.check()?;
        let (heads, targets) = (weights.heads(options.concat)?, count_targets(x, adjacency)?);
        let messages = linear(x, &weights.lin, None)?;
        let scores = scores(&messages, adjacency, weights, heads, &options)?;
        let attention = attention_weights(&scores, options.dropout)?;
        let bias = weights.bias.as_ref().map(|bias| at_precision_of(x, bias)).transpose()?;
        let mut output = heads.attend(&attention, &messages, bias.as_ref())?;
        if let Some(residual) = &weights.res {
            output = output.add(linear(&own_rows(x, targets)?, residual, None)?)?;
        }
        Ok((output, attention))
    })
}

/// The score of each edge in each head.
fn scores(
    messages: &Tensor,
    adjacency: &Tensor,
    weights: &GatWeights,
    heads: Heads,
    options: &GatConvOptions,
) -> Result<Tensor> {
    let (targets, count) = (adjacency.shape()[0], heads.count);
    // A block-diagonal `[heads, total]` matrix takes each head's dot product with its own vector.
    // A product with it needs no temporary of the size of the messages.
    let identity = Tensor::eye(count, weights.att_src.dtype(), messages.device())?.unsqueeze(2)?;
    let scorer =
        |vectors: &Tensor| identity.mul(vectors.to_dense()?)?.reshape([count, heads.total()]);
    let scorers = [scorer(&weights.att_src)?, scorer(&weights.att_dst)?];
    let of_nodes = linear(messages, &Tensor::cat(&scorers, 0)?, None)?;
    let of_targets = own_rows(&of_nodes.narrow(1, count, count)?, targets)?;

    let mut pattern = edges_of(adjacency)?;
    let mut of_edges = None;
    if let (Some(weight), Some(vectors)) = (&weights.lin_edge, &weights.att_edge) {
        let features = edge_features(adjacency, weight.shape()[1], messages)?;
        let values = linear(&features, &scorer(vectors)?.matmul(weight)?, None)?;
        let mut edges = Parts { pattern, values };
        if options.add_self_loops {
            // The score is linear in the features, so the mean score is that of their mean.
            let others = sparse::remove_diag(&edges.build()?)?;
            let loops = sparse::reduce(&others, 1, Reduce::Mean)?;
            edges = sparse::set_diag(&others, loops)?.parts()?;
        }
        (pattern, of_edges) = (edges.pattern, Some(edges.values));
    } else if options.add_self_loops {
        pattern = pattern.union(&pattern.main_diagonal()?)?.pattern;
    }

    let ends = [pattern.positions_in(&[0])?, pattern.positions_in(&[1])?];
    let (tables, slope) = ([&of_targets, &of_nodes.narrow(1, 0, count)?], options.negative_slope);
    let values = match of_edges {
        Some(of_edges) => sums_of_ends(&ends, tables)?.add(of_edges)?.leaky_relu(slope)?,
        None => leaky_sums(ends, tables, slope)?,
    };
    Parts { pattern, values }.build()
}

/// [`gat_conv`] with the parameters `lin.weight`, `att_src`, `att_dst` and `bias` of PyG's
/// `GATConv`; with edge features also `lin_edge.weight` and `att_edge`, and with a residual
/// `res.weight`.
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
    weights: GatWeights,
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
            options.check()?;
            let heads = Heads::new(options.heads, out_channels, options.concat)?;
            let dropout = Dropout::new(store, options.dropout)?;
            let matrix =
                |name, shape: [usize; 2]| store.parameter(name, shape, Init::XavierUniform);
            let init = Init::glorot(heads.count as f64 + heads.width as f64);
            let vectors = |name| store.parameter(name, [1, heads.count, heads.width], init);
            let edge = |edge_dim| matrix("lin_edge.weight", [heads.total(), edge_dim]);
            let residual = || matrix("res.weight", [heads.outputs(), in_channels]);
            let weights = GatWeights {
                lin: matrix("lin.weight", [heads.total(), in_channels])?,
                att_src: vectors("att_src")?,
                att_dst: vectors("att_dst")?,
                lin_edge: options.edge_dim.map(edge).transpose()?,
                att_edge: options.edge_dim.map(|_| vectors("att_edge")).transpose()?,
                res: options.residual.then(residual).transpose()?,
                bias: store.parameter_if(options.bias, "bias", heads.outputs(), Init::Zeros)?,
            };
            Ok(Self { weights, dropout, options })
        })
    }

    /// [`gat_conv_with`] this layer's weights and options.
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
        gat_conv_with_attention(x, adjacency, &self.weights, options)
    }
}
