//! Personalised PageRank of predictions (Gasteiger et al., 2019).

use super::adjacency::{Adjacency, EdgeForm};
use super::nodes::Nodes;
use super::norm::GcnNormOptions;
use crate::nn::{Dropout, Module, ParamStore};
use crate::options::{check_share, options};
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`Appnp::new_with`].
    AppnpOptions {
        /// The probability of dropping an edge's weight, drawn anew in each step of training.
        /// Default: 0.
        dropout: f64 = 0.;
        /// Whether normalising gives each node one self-loop. Default: true.
        add_self_loops: bool = true;
        /// Whether the weights go through [`gcn_norm`](super::gcn_norm). Default: true.
        normalize: bool = true;
    }
}

/// PyG's `APPNP`: `h = (1 - alpha) * A @ h + alpha * x`, `steps` times from `h = x`, with the
/// normalised graph as `A`. It has no parameters, and reads only the store's training mode.
#[derive(Clone, Debug)]
pub struct Appnp {
    steps: usize,
    alpha: f64,
    dropout: Dropout,
    options: AppnpOptions,
}

impl Appnp {
    /// A layer that returns to `x` with probability `alpha` in each step.
    #[track_caller]
    pub fn new(store: &ParamStore, steps: usize, alpha: f64) -> Result<Self> {
        Self::new_with(store, steps, alpha, AppnpOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        steps: usize,
        alpha: f64,
        options: AppnpOptions,
    ) -> Result<Self> {
        call("Appnp::new", || {
            check_share("alpha", alpha)?;
            Ok(Self { steps, alpha, dropout: Dropout::new(store, options.dropout)?, options })
        })
    }

    /// From `[nodes, channels]` features of any layout to dense ones of that shape.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &impl Adjacency) -> Result<Tensor> {
        call("Appnp", || {
            let edges = adjacency.form().given();
            Nodes::new(&x, edges)?;
            if self.dropout.rate() > 0. {
                edges.check_gradient_of_repeats()?;
            }
            let norm = GcnNormOptions::new().add_self_loops(self.options.add_self_loops);
            let graph = if self.options.normalize {
                norm.apply(edges, x.dtype())?
            } else {
                edges.graph()?
            };
            graph.check_one_kind()?;

            let (weights, x) = (graph.weights_or_ones(x.dtype())?, x.to_dense()?);
            let restart = x.mul(self.alpha)?;
            (0..self.steps).try_fold(x, |h, _| {
                let thinned = graph.with_edge_attr(&self.dropout.forward(&weights)?)?;
                thinned.sum_of_sources(&h, None)?.mul(1. - self.alpha)?.add(&restart)
            })
        })
    }
}
