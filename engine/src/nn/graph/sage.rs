//! GraphSAGE (Hamilton et al., 2017).

use rushlight_dense::ensure;

use super::adjacency::{Adjacency, EdgeForm, Given};
use super::check_outputs;
use super::nodes::{Channels, Features, Nodes};
use crate::nn::linear::new_linear;
use crate::nn::weights::{check_shape, sizes_of, weights};
use crate::nn::{ParamStore, linear};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`SageConv::new_with`] and [`sage_conv_with`].
    SageConvOptions {
        /// How the neighbours' features, times their edges' weights, are combined. A mean divides
        /// by the number of edges. Default: the mean.
        aggr: Reduce = Reduce::Mean;
        /// Whether each output row is scaled to length 1. Default: false.
        normalize: bool = false;
        /// Whether a new layer adds a linear map of the target's own features. Default: true.
        root_weight: bool = true;
        /// Whether a new layer first passes the neighbours' features through a linear map and a
        /// ReLU. Default: false.
        project: bool = false;
        /// Whether a new layer adds a bias. Default: true.
        bias: bool = true;
    }
}

weights! {
    /// The tensors of [`sage_conv`], under PyG's names.
    SageWeights {
        /// `lin_l`, `[out_channels, in_channels]`, maps the neighbours' combined features.
        new(lin_l);
        /// Adds a map of the target's own features: `[out_channels, in_channels]`.
        lin_r;
        /// Is added to the output: `[out_channels]`.
        bias;
        /// First maps the neighbours' features, and a ReLU follows: `[in_channels, in_channels]`.
        lin;
        /// The bias of `lin`: `[in_channels]`.
        lin_bias;
    }
}

impl SageWeights {
    fn check(&self) -> Result<()> {
        let [outputs, inputs] = sizes_of("lin_l", &self.lin_l)?;
        check_outputs("lin_r", &self.lin_r, outputs)?;
        check_shape("bias", &self.bias, &[outputs])?;
        check_shape("lin", &self.lin, &[inputs, inputs])?;
        ensure!(self.lin.is_some() || self.lin_bias.is_none(), Argument, "lin_bias needs lin");
        Ok(())
    }
}

/// `lin_l` of the neighbours' mean plus `lin_r` of the target's own features, from
/// `[sources, in_channels]` features of any layout to a dense `[targets, out_channels]`.
///
/// ```
/// # use rushlight::{Device, Tensor, nn::{self, SageWeights}, sparse};
/// let edge_index = Tensor::new([[1i64, 2], [0, 0]], Device::Cpu)?;
/// let adjacency = sparse::from_edge_index(&edge_index, None, [1, 3])?;
/// let x = Tensor::new([[1f32], [2.], [4.]], Device::Cpu)?;
///
/// let weights = SageWeights::new(&Tensor::new([[10f32]], Device::Cpu)?)
///     .lin_r(&Tensor::new([[1f32]], Device::Cpu)?);
/// assert_eq!(nn::sage_conv(&x, &adjacency, &weights)?.to_vec::<f32>()?, [31.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn sage_conv(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &SageWeights,
) -> Result<Tensor> {
    sage_conv_with(x, adjacency, weights, SageConvOptions::new())
}

/// [`sage_conv`] with options.
#[track_caller]
pub fn sage_conv_with(
    x: impl Features,
    adjacency: &impl Adjacency,
    weights: &SageWeights,
    options: SageConvOptions,
) -> Result<Tensor> {
    call("sage_conv", || {
        let edges = adjacency.form().given();
        let nodes = Nodes::new(&x, edges)?;
        weights.check()?;
        let project = |lin| linear(nodes.sources, lin, weights.lin_bias.as_ref())?.relu();
        let sources = weights.lin.as_ref().map_or(Ok(nodes.sources.clone()), project)?;
        let mut output = gather(&sources, edges, weights, options.aggr)?;
        if let Some(root) = &weights.lin_r {
            output = output.add(linear(&nodes.targets()?, root, None)?)?;
        }
        if options.normalize { output.normalize(2., -1) } else { Ok(output) }
    })
}

/// The neighbours' term.
fn gather(x: &Tensor, edges: Given<'_>, weights: &SageWeights, how: Reduce) -> Result<Tensor> {
    let (weight, bias) = (&weights.lin_l, weights.bias.as_ref());
    edges.check_weighted()?;
    match how {
        Reduce::Sum => edges.convolve(x, weight, bias),
        Reduce::Mean => {
            Given::Graph(&edges.graph()?.averaging(x.dtype())?).convolve(x, weight, bias)
        }
        extreme => {
            edges.check_gradient_of_repeats()?;
            linear(&edges.graph()?.propagate(&x.to_dense()?, extreme)?, weight, bias)
        }
    }
}

/// [`sage_conv`] with the linear maps `lin_l` and `lin_r` of PyG's `SAGEConv`; with `project` also
/// `lin`.
#[derive(Clone, Debug)]
pub struct SageConv {
    weights: SageWeights,
    options: SageConvOptions,
}

impl SageConv {
    /// A layer that averages the neighbours.
    #[track_caller]
    pub fn new(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
    ) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, SageConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: impl Channels,
        out_channels: usize,
        options: SageConvOptions,
    ) -> Result<Self> {
        call("SageConv::new", || {
            let [sources, targets] = in_channels.widths();
            let map = |name, sizes, bias| new_linear(store, name, sizes, bias);
            let project = options.project.then(|| map("lin", [sources; 2], true)).transpose()?;
            let (lin, lin_bias) = project.map_or((None, None), |(lin, bias)| (Some(lin), bias));
            let (lin_l, bias) = map("lin_l", [sources, out_channels], options.bias)?;
            let root = options
                .root_weight
                .then(|| map("lin_r", [targets, out_channels], false))
                .transpose()?;
            let weights = SageWeights { lin_l, lin_r: root.map(|map| map.0), bias, lin, lin_bias };
            Ok(Self { weights, options })
        })
    }

    /// [`sage_conv_with`] this layer's weights and options.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        sage_conv_with(x, adjacency, &self.weights, self.options.clone())
    }
}
