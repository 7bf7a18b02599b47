//! The graph isomorphism network (Xu et al., 2019), also with edge features (Hu et al., 2020).

use std::sync::Arc;

use rushlight_dense::{bail, ensure};

use super::adjacency::{Adjacency, EdgeForm};
use super::nodes::{Features, Nodes};
use crate::nn::{Linear, Module, ParamStore};
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Operand, Result, Tensor};

/// `module` of `(1 + eps) * x + adjacency @ x`, where `eps` is a number or a tensor of one.
/// Sparse features reach the module sparse.
///
/// ```
/// # use rushlight::{Device, Tensor, nn, sparse};
/// let edge_index = Tensor::new([[1i64], [0]], Device::Cpu)?;
/// let adjacency = sparse::from_edge_index(&edge_index, None, [2, 2])?;
/// let x = Tensor::new([[2f32], [4.]], Device::Cpu)?;
///
/// let weight = Tensor::new([[10f32]], Device::Cpu)?;
/// let y = nn::gin_conv(&x, &adjacency, 0.5, |sums| nn::linear(sums, &weight, None))?;
/// assert_eq!(y.to_vec::<f32>()?, [70., 60.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn gin_conv(
    x: impl Features,
    adjacency: &impl Adjacency,
    eps: impl Into<Operand>,
    module: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let sums = call("gin_conv", || {
        let edges = adjacency.form().given();
        let nodes = Nodes::new(&x, edges)?;
        let own = own_term(&nodes, eps.into().0)?;
        edges.times(nodes.sources, None)?.add(own)
    });
    module(&sums?)
}

/// `1 + eps` times the targets' features.
fn own_term(nodes: &Nodes<'_>, eps: Tensor) -> Result<Tensor> {
    let given = eps.shape();
    ensure!(matches!(given, [] | [1]), Shape, "eps must be one number, got shape {given:?}");
    let own = nodes.targets_of_the_same_width()?.widen()?;
    let share = Tensor::ones((), own.dtype(), own.device())?.add(eps)?;
    own.mul(share.to_dtype(own.dtype())?)?.to_dtype(nodes.sources.dtype())
}

fn new_eps(store: &ParamStore, eps: f64, is_trained: bool) -> Result<Tensor> {
    ensure!(eps.is_finite(), Argument, "eps must be finite, got {eps}");
    let start = Tensor::full([1], eps, store.dtype(), store.device())?;
    if is_trained { store.parameter_from("eps", &start) } else { store.buffer("eps", &start) }
}

options! {
    /// The options of [`GinConv::new_with`].
    GinConvOptions {
        /// A target's own features count `1 + eps` times. Default: 0.
        eps: f64 = 0.;
        /// Whether `eps` is a parameter, not a buffer. Default: false.
        train_eps: bool = false;
    }
}

/// [`gin_conv`] with the `eps` of PyG's `GINConv`.
///
/// For PyG's names, make the module's layers in `store.scope("nn")`.
#[derive(Clone, Debug)]
pub struct GinConv {
    module: Arc<dyn Module>,
    eps: Tensor,
}

impl GinConv {
    /// A layer whose `eps` stays 0.
    #[track_caller]
    pub fn new(store: &ParamStore, module: impl Module + 'static) -> Result<Self> {
        Self::new_with(store, module, GinConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        module: impl Module + 'static,
        options: GinConvOptions,
    ) -> Result<Self> {
        call("GinConv::new", || {
            let eps = new_eps(store, options.eps, options.train_eps)?;
            Ok(Self { module: Arc::new(module), eps })
        })
    }

    /// [`gin_conv`] with this layer's `eps` and module.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        gin_conv(x, adjacency, &self.eps, |sums| self.module.forward(sums))
    }
}

options! {
    /// The options of [`GineConv::new_with`].
    GineConvOptions {
        /// A target's own features count `1 + eps` times. Default: 0.
        eps: f64 = 0.;
        /// Whether `eps` is a parameter, not a buffer. Default: false.
        train_eps: bool = false;
        /// Makes the map `lin` bring this many features of each edge to the nodes' channels.
        edge_dim(usize => Some): Option<usize> = None;
        /// The nodes' channels, for `lin`. Default: the inputs of the first matrix in the scope `nn`.
        in_channels(usize => Some): Option<usize> = None;
    }
}

/// PyG's `GINEConv`: [`GinConv`] in which an edge's message is the ReLU of its source's features
/// plus its own. It has `eps`, and with an `edge_dim` the linear map `lin`.
///
/// For PyG's names, make the module's layers in `store.scope("nn")`.
#[derive(Clone, Debug)]
pub struct GineConv {
    module: Arc<dyn Module>,
    eps: Tensor,
    lin: Option<Linear>,
}

impl GineConv {
    /// A layer for edges that have as many features as the nodes.
    #[track_caller]
    pub fn new(store: &ParamStore, module: impl Module + 'static) -> Result<Self> {
        Self::new_with(store, module, GineConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        module: impl Module + 'static,
        options: GineConvOptions,
    ) -> Result<Self> {
        call("GineConv::new", || {
            let lin = |edge_dim| {
                let of_module = store.scope("nn").parameters().into_iter().find(|x| x.dim() == 2);
                match options.in_channels.or(of_module.map(|matrix| matrix.shape()[1])) {
                    Some(channels) => Linear::new(&store.scope("lin"), edge_dim, channels),
                    None => bail!(
                        Argument,
                        "edge_dim needs the option in_channels, or a module in the scope `nn`"
                    ),
                }
            };
            let lin = options.edge_dim.map(lin).transpose()?;
            Ok(Self {
                module: Arc::new(module),
                eps: new_eps(store, options.eps, options.train_eps)?,
                lin,
            })
        })
    }

    /// The module of each target's sum. The edges must have features.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        let sums = call("GineConv", || {
            let edges = adjacency.form().given();
            let nodes = Nodes::new(&x, edges)?;
            let (x, channels) = (nodes.sources.to_dense()?, nodes.sources.shape()[1]);
            let sizes = self
                .lin
                .as_ref()
                .map_or([channels; 2], |lin| [0, 1].map(|dim| lin.weight().shape()[dim]));
            ensure!(
                sizes[0] == channels,
                Shape,
                "the layer takes {} features, got shape {:?}",
                sizes[0],
                x.shape()
            );
            let graph = edges.with_features(Some(sizes[1]), x.dtype())?;
            let features = graph.edge_attr().expect("an edge_dim gives features");
            let features =
                self.lin.as_ref().map_or(Ok(features.clone()), |lin| lin.forward(features))?;
            let messages = graph.at_sources(&x)?.add(features)?.relu()?;
            graph.aggregate(&messages, Reduce::Sum)?.add(own_term(&nodes, self.eps.clone())?)
        });
        self.module.forward(&sums?)
    }
}
