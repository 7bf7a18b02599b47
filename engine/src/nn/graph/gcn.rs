//! Graph convolution (Kipf and Welling, 2017).

use rushlight_dense::ensure;

use super::adjacency::{Adjacency, EdgeForm, Given};
use super::nodes::Nodes;
use super::norm::GcnNormOptions;
use crate::nn::{Init, ParamStore};
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`GcnConv::new_with`] and [`gcn_conv_with`].
    GcnConvOptions {
        /// Whether the edges first go through [`gcn_norm`](super::gcn_norm). Default: those of a
        /// `Graph` do, and a matrix is taken as it is.
        normalize(bool => Some): Option<bool> = None;
        /// Whether normalising gives each node one self-loop. Default: true.
        add_self_loops(bool => Some): Option<bool> = None;
        /// Whether an added self-loop weighs 2, not 1. As in PyG, that needs edges with weights.
        /// Default: false.
        improved: bool = false;
        /// Whether a new layer adds a bias. Default: true.
        bias: bool = true;
    }
}

/// `adjacency @ x @ weight.t() + bias`, multiplied in the cheaper order. All three matrices may
/// have any layout. A `Graph` is normalised first.
#[track_caller]
pub fn gcn_conv(
    x: &Tensor,
    adjacency: &impl Adjacency,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    gcn_conv_with(x, adjacency, weight, bias, GcnConvOptions::new())
}

/// [`gcn_conv`] with options.
#[track_caller]
pub fn gcn_conv_with(
    x: &Tensor,
    adjacency: &impl Adjacency,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: GcnConvOptions,
) -> Result<Tensor> {
    call("gcn_conv", || {
        let edges = adjacency.form().given();
        Nodes::new(&x, edges)?;
        let GcnConvOptions { normalize, add_self_loops, improved, .. } = options;
        if !normalize.unwrap_or(matches!(edges, Given::Graph(_))) {
            let wants_loops = improved || add_self_loops == Some(true);
            ensure!(!wants_loops, Argument, "self-loops are added only with `normalize(true)`");
            return edges.convolve(x, weight, bias);
        }
        let norm =
            GcnNormOptions::new().add_self_loops(add_self_loops != Some(false)).improved(improved);
        Given::Graph(&norm.apply(edges, x.dtype())?).convolve(x, weight, bias)
    })
}

/// [`gcn_conv`] with the parameters `lin.weight` and `bias` of PyG's `GCNConv`.
///
/// It normalises a `Graph`, which remembers the result while its weights are fixed. It takes a
/// matrix as it is: call [`gcn_norm`](super::gcn_norm) once, and give all layers the result.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::Graph, nn};
/// let edge_index = Tensor::new([[0i64, 1, 1, 2], [1, 0, 2, 1]], Device::Cpu)?;
/// let graph = Graph::new(&edge_index, 3)?;
///
/// let conv = nn::GcnConv::new(&nn::ParamStore::new(DType::F32, Device::Cpu), 8, 2)?;
/// let x = Tensor::randn([3, 8], DType::F32, Device::Cpu)?;
/// assert_eq!(conv.forward(&x, &graph)?.shape(), [3, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GcnConv {
    weight: Tensor,
    bias: Option<Tensor>,
    options: GcnConvOptions,
}

impl GcnConv {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(store: &ParamStore, in_channels: usize, out_channels: usize) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, GcnConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        options: GcnConvOptions,
    ) -> Result<Self> {
        call("GcnConv::new", || {
            let shape = [out_channels, in_channels];
            let weight = store.parameter("lin.weight", shape, Init::XavierUniform)?;
            let bias = store.parameter_if(options.bias, "bias", out_channels, Init::Zeros)?;
            Ok(Self { weight, bias, options })
        })
    }

    /// From `[sources, in_channels]` features of any layout to a dense `[targets, out_channels]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &impl Adjacency) -> Result<Tensor> {
        gcn_conv_with(x, adjacency, &self.weight, self.bias.as_ref(), self.options.clone())
    }
}
