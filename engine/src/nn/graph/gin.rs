//! The graph isomorphism network (Xu et al., 2019).

use std::sync::Arc;

use rushlight_dense::ensure;

use super::{check_weighted, count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Module, ParamStore, at_precision_of};
use crate::{Operand, Result, Tensor};

/// `module` of `(1 + eps) * x + adjacency @ x`, where `eps` is a number or a tensor of one. The
/// targets are the first sources, and sparse features reach the module sparse.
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
    x: &Tensor,
    adjacency: &Tensor,
    eps: impl Into<Operand>,
    module: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let sums = call("gin_conv", || {
        let eps = eps.into().0;
        let given = eps.shape();
        ensure!(matches!(given, [] | [1]), Shape, "eps must be one number, got shape {given:?}");
        check_weighted(adjacency)?;
        let own = own_rows(x, count_targets(x, adjacency)?)?;
        let share = Tensor::ones((), x.dtype(), x.device())?.add(eps)?;
        let own = own.mul(at_precision_of(x, &share)?)?;
        adjacency.to_dtype(x.dtype())?.matmul(x)?.add(own)
    });
    module(&sums?)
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
            ensure!(options.eps.is_finite(), Argument, "eps must be finite, got {}", options.eps);
            let start = Tensor::full([1], options.eps, store.dtype(), store.device())?;
            let eps = match options.train_eps {
                true => store.parameter_from("eps", &start)?,
                false => store.buffer("eps", &start)?,
            };
            Ok(Self { module: Arc::new(module), eps })
        })
    }

    /// [`gin_conv`] with this layer's `eps` and module.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        gin_conv(x, adjacency, &self.eps, |sums| self.module.forward(sums))
    }
}
