//! Which parameters a backward pass would miss.

use std::collections::HashSet;

use super::ParamStore;
use crate::Tensor;
use crate::autograd::Graph;
use crate::tensor::Node;
use crate::tensor::walk::nodes_since;

impl Graph {
    /// The names of the parameters in `store` to which this graph has no path, so that its backward
    /// gives them no gradient. Frozen ones are left out.
    pub fn unreached_parameters(&self, store: &ParamStore) -> Vec<String> {
        let root = self.nodes().first().map(|root| root.0.clone());
        let reached: HashSet<u64> =
            nodes_since(0, root, Node::edges).map(|node| node.sequence()).collect();
        let unreached = |(name, parameter): (String, Tensor)| {
            (!reached.contains(&parameter.edge()?.node.sequence())).then_some(name)
        };
        store.named_parameters().into_iter().filter_map(unreached).collect()
    }
}
