//! Graph convolution (Kipf and Welling, 2017).

use rushlight_dense::ensure;

use super::{check_weighted, inverse_or_zero, propagate};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Init, ParamStore};
use crate::ops::{Parts, widened};
use crate::sparse::matrix_parts;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`gcn_norm_with`].
    GcnNormOptions {
        /// Whether each node without a self-loop gets one. Default: true.
        add_self_loops: bool = true;
        /// Whether an added self-loop weighs 2, not 1. Default: false.
        improved: bool = false;
    }
}

/// `D^-1/2 A D^-1/2`, where `A` is the square sparse `adjacency` with a self-loop of weight 1 for
/// each node that has none, and `D` holds its row sums.
///
/// It is differentiable in the edge weights. A node of degree 0 gets zeros, forward and backward.
/// Integer weights become `F32`.
#[track_caller]
pub fn gcn_norm(adjacency: &Tensor) -> Result<Tensor> {
    gcn_norm_with(adjacency, GcnNormOptions::new())
}

/// [`gcn_norm`] with options.
#[track_caller]
pub fn gcn_norm_with(adjacency: &Tensor, options: GcnNormOptions) -> Result<Tensor> {
    call("gcn_norm", || {
        check_weighted(adjacency)?;
        let shape = adjacency.shape();
        ensure!(shape[0] == shape[1], Shape, "needs a square matrix, got shape {shape:?}");
        let dtype = if adjacency.dtype().is_float() { adjacency.dtype() } else { DType::F32 };
        let mut edges = matrix_parts(&adjacency.to_dtype(dtype)?)?;
        if options.add_self_loops {
            edges = with_remaining_loops(edges, if options.improved { 2. } else { 1. })?;
        }
        let [targets, sources] = [0, 1].map(|dim| edges.pattern.positions_in(&[dim]));
        let (targets, sources) = (targets?, sources?);
        let scaled = |weights: &Tensor| {
            let scales = inverse_or_zero(&weights.sum_by(&targets, 0)?, 0.5)?;
            weights.mul(scales.gather_by(&targets, 0)?)?.mul(scales.gather_by(&sources, 0)?)
        };
        edges.map(|weights| widened(weights, scaled))?.build()
    })
}

/// A stored zero counts as no loop, because block layouts pad with those.
fn with_remaining_loops(edges: Parts, weight: f64) -> Result<Parts> {
    let diagonal = edges.pattern.main_diagonal()?;
    let union = edges.pattern.union(&diagonal)?;
    let own = edges.values.transfer(&union.transfers[0])?;
    let loops = Tensor::full(diagonal.entries(), weight, own.dtype(), own.device())?;
    let added = loops.transfer(&union.transfers[1])?.mul(own.eq(0)?)?;
    Ok(Parts { pattern: union.pattern, values: own.add(added)? })
}

/// `adjacency @ x @ weight.t() + bias`, multiplied in the cheaper order. All three matrices may
/// have any layout.
#[track_caller]
pub fn gcn_conv(
    x: &Tensor,
    adjacency: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    call("gcn_conv", || propagate(x, adjacency, weight, bias))
}

options! {
    /// The options of [`GcnConv::new_with`].
    GcnConvOptions {
        /// Whether to add a bias. Default: true.
        bias: bool = true;
    }
}

/// [`gcn_conv`] with the parameters `lin.weight` and `bias` of PyG's `GCNConv`.
///
/// It takes the adjacency as it is: call [`gcn_norm`] once, and give all layers the result.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, nn, sparse};
/// let edge_index = Tensor::new([[0i64, 1, 1, 2], [1, 0, 2, 1]], Device::Cpu)?;
/// let adjacency = nn::gcn_norm(&sparse::from_edge_index(&edge_index, None, [3, 3])?)?;
///
/// let conv = nn::GcnConv::new(&nn::ParamStore::new(DType::F32, Device::Cpu), 8, 2)?;
/// let x = Tensor::randn([3, 8], DType::F32, Device::Cpu)?;
/// assert_eq!(conv.forward(&x, &adjacency)?.shape(), [3, 2]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GcnConv {
    weight: Tensor,
    bias: Option<Tensor>,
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
            Ok(Self { weight, bias })
        })
    }

    /// From `[sources, in_channels]` features of any layout to a dense `[targets, out_channels]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        gcn_conv(x, adjacency, &self.weight, self.bias.as_ref())
    }
}
