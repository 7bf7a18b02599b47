//! GraphSAGE (Hamilton et al., 2017).

use super::{check_weighted, count_targets, inverse_or_zero, own_rows, propagate};
use crate::autograd::call;
use crate::nn::options::options;
use crate::nn::{Linear, LinearOptions, Module, ParamStore};
use crate::ops::widened;
use crate::sparse::{self, Reduce};
use crate::{Result, Tensor};

options! {
    /// The options of [`SageConv::new_with`].
    SageConvOptions {
        /// How the neighbours' features, times their edges' weights, are combined. A mean divides
        /// by the sum of those weights. Default: the mean.
        aggr: Reduce = Reduce::Mean;
        /// Whether each output row is scaled to length 1. Default: false.
        normalize: bool = false;
        /// Whether to add a linear map of the target's own features. Default: true.
        root_weight: bool = true;
        /// Whether the neighbours' features first pass a linear map and a ReLU. Default: false.
        project: bool = false;
        /// Whether to add a bias. Default: true.
        bias: bool = true;
    }
}

/// PyG's `SAGEConv`: `lin_l` of the neighbours' mean plus `lin_r` of the target's own features.
/// With `project`, `lin` comes first.
#[derive(Clone, Debug)]
pub struct SageConv {
    project: Option<Linear>,
    neighbours: Linear,
    root: Option<Linear>,
    options: SageConvOptions,
}

impl SageConv {
    /// A layer that averages the neighbours.
    #[track_caller]
    pub fn new(store: &ParamStore, in_channels: usize, out_channels: usize) -> Result<Self> {
        Self::new_with(store, in_channels, out_channels, SageConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        in_channels: usize,
        out_channels: usize,
        options: SageConvOptions,
    ) -> Result<Self> {
        call("SageConv::new", || {
            let map = |name, outputs, bias| {
                let options = LinearOptions::new().bias(bias);
                Linear::new_with(&store.scope(name), in_channels, outputs, options)
            };
            Ok(Self {
                project: options.project.then(|| map("lin", in_channels, true)).transpose()?,
                neighbours: map("lin_l", out_channels, options.bias)?,
                root: options.root_weight.then(|| map("lin_r", out_channels, false)).transpose()?,
                options,
            })
        })
    }

    /// From `[sources, in_channels]` features of any layout to a dense `[targets, out_channels]`.
    /// The targets are the first sources, as in a sampled block.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        call("sage_conv", || {
            check_weighted(adjacency)?;
            let targets = count_targets(x, adjacency)?;
            let sources =
                self.project.as_ref().map_or(Ok(x.clone()), |map| map.forward(x)?.relu())?;
            let mut output = self.gather(&sources, &adjacency.to_dtype(x.dtype())?)?;
            if let Some(root) = &self.root {
                output = output.add(root.forward(&own_rows(x, targets)?)?)?;
            }
            if self.options.normalize { output.normalize(2., -1) } else { Ok(output) }
        })
    }

    fn gather(&self, x: &Tensor, adjacency: &Tensor) -> Result<Tensor> {
        let (weight, bias) = (self.neighbours.weight(), self.neighbours.bias());
        match self.options.aggr {
            Reduce::Sum => propagate(x, adjacency, weight, bias),
            Reduce::Mean => {
                // Scaling the edges is a far shorter pass than scaling the sums.
                let shares = widened(adjacency, |edges| {
                    edges.mul(inverse_or_zero(&edges.sum_keepdim(1)?.to_dense()?, 1.)?)
                })?;
                propagate(x, &shares, weight, bias)
            }
            extreme => self.neighbours.forward(&sparse::mm(adjacency, &x.to_dense()?, extreme)?),
        }
    }
}
