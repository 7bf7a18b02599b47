//! The edge convolution of point clouds (Wang et al., 2019).

use std::sync::Arc;

use super::adjacency::{Adjacency, EdgeForm};
use super::nodes::{Features, Nodes};
use crate::nn::Module;
use crate::ops::Reduce;
use crate::options::options;
use crate::tensor::call;
use crate::{Result, Tensor};

options! {
    /// The options of [`EdgeConv::new_with`].
    EdgeConvOptions {
        /// How the messages are combined. Default: the maximum.
        aggr: Reduce = Reduce::Max;
    }
}

/// PyG's `EdgeConv`: each edge's message is the module of its target's features, beside its
/// source's minus those. So the module takes twice the channels.
///
/// For PyG's names, make the module's layers in the layer's scope `nn`.
#[derive(Clone, Debug)]
pub struct EdgeConv {
    module: Arc<dyn Module>,
    aggr: Reduce,
}

impl EdgeConv {
    /// A layer that takes the maximum of the messages.
    pub fn new(module: impl Module + 'static) -> Self {
        Self::new_with(module, EdgeConvOptions::new())
    }

    /// [`new`](Self::new) with options.
    pub fn new_with(module: impl Module + 'static, options: EdgeConvOptions) -> Self {
        Self { module: Arc::new(module), aggr: options.aggr }
    }

    /// A dense row for each target. Sources and targets have the same channels.
    #[track_caller]
    pub fn forward(&self, x: impl Features, adjacency: &impl Adjacency) -> Result<Tensor> {
        let (graph, pairs) = call("EdgeConv", || {
            let edges = adjacency.form().given();
            let (nodes, graph) = (Nodes::new(&x, edges)?, edges.graph()?);
            let own = graph.at_targets(&nodes.targets_of_the_same_width()?.to_dense()?)?;
            let offsets = graph.at_sources(&nodes.sources.to_dense()?)?.sub(&own)?;
            Ok((graph, Tensor::cat(&[own, offsets], 1)?))
        })?;
        graph.aggregate(&self.module.forward(&pairs)?, self.aggr)
    }
}
