//! A node of the graph, as users see it.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::Tensor;
use crate::tensor::Node;
use crate::tensor::walk::nodes_since;

/// The recorded op that made a tensor.
#[derive(Clone)]
pub struct GradFn(pub(crate) Arc<Node>);

impl GradFn {
    /// PyTorch's name for the node, such as `MulBackward0`.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The node of each input, or `None` for one that needs no gradient. A leaf's node is called
    /// `AccumulateGrad`.
    pub fn next_functions(&self) -> Vec<Option<Self>> {
        self.0.shown_edges().iter().map(|edge| Some(Self(edge.as_ref()?.node.clone()))).collect()
    }

    /// The call that recorded the node.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.note().location
    }

    /// The name of the parameter that an `AccumulateGrad` node stands for.
    pub fn parameter_name(&self) -> Option<&str> {
        self.0.note().parameter.as_deref()
    }

    /// The size of the values that the node keeps for backward, until that frees them.
    pub fn saved_bytes(&self) -> usize {
        nodes_since(self.0.note().began, [self.0.clone()], Node::edges)
            .map(|node| node.saved_bytes())
            .sum()
    }
}

/// Equal if both are the very same node.
impl PartialEq for GradFn {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for GradFn {}

impl fmt::Display for GradFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}>", self.name())
    }
}

impl fmt::Debug for GradFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Tensor {
    /// The recorded op that made this tensor. A leaf has none.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// let x = Tensor::new(2f32, Device::Cpu)?.requires_grad_(true)?;
    /// let node = x.exp()?.grad_fn().unwrap();
    /// assert_eq!(node.name(), "ExpBackward0");
    /// assert_eq!(node.next_functions()[0].as_ref().unwrap().name(), "AccumulateGrad");
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    pub fn grad_fn(&self) -> Option<GradFn> {
        self.edge().filter(|edge| !edge.node.is_leaf()).map(|edge| GradFn(edge.node))
    }
}
