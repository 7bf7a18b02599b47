//! The graph isomorphism network (Xu et al., 2019).

use std::sync::Arc;

use super::{check_weighted, count_targets, own_rows};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Module, ParamStore, at_precision_of};
use crate::{Result, Tensor};

options! {
    /// The options of [`GinConv::new_with`].
    GinConvOptions {
        /// A target's own features count `1 + eps` times. Default: 0.
        eps: f64 = 0.;
        /// Whether `eps` is a parameter, not a buffer. Default: false.
        train_eps: bool = false;
    }
}

/// PyG's `GINConv`: a module of `(1 + eps) * x + adjacency @ x`.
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
            let start = Tensor::full([1], options.eps, store.dtype(), store.device())?;
            let eps = match options.train_eps {
                true => store.parameter_from("eps", &start)?,
                false => store.buffer("eps", &start)?,
            };
            Ok(Self { module: Arc::new(module), eps })
        })
    }

    /// The module's output for each target. The targets are the first sources, and sparse features
    /// reach the module sparse.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        let sums = call("gin_conv", || {
            check_weighted(adjacency)?;
            let own = own_rows(x, count_targets(x, adjacency)?)?;
            let own = own.mul(at_precision_of(x, &self.eps.add(1)?)?)?;
            adjacency.to_dtype(x.dtype())?.matmul(x)?.add(own)
        });
        self.module.forward(&sums?)
    }
}
