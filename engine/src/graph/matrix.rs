//! Between a graph and its adjacency matrix, `[targets, sources]`.

use rushlight_dense::ensure;

use super::{Edges, Graph};
use crate::autograd::{call, op};
use crate::ops::{Parts, building_node};
use crate::{DType, Layout, Result, Tensor};

impl Graph {
    /// The COO matrix `[targets, sources]`, in which repeated edges add up.
    ///
    /// Its values are the attributes, whose other dimensions become dense ones, or else `F32` ones.
    #[track_caller]
    pub fn adjacency(&self) -> Result<Tensor> {
        op("adjacency", building_node(Layout::Coo), self.edge_attr().as_slice(), || {
            let ones = || self.ones(DType::F32);
            let values = self.edge_attr.clone().map_or_else(ones, Ok)?;
            Parts { pattern: self.edges.pattern()?.clone(), values }.build()
        })
    }

    /// A one for each edge, which takes no memory.
    pub(crate) fn ones(&self, dtype: DType) -> Result<Tensor> {
        Tensor::ones((), dtype, self.device)?.expand_to(&[self.num_edges()])
    }

    /// The graph with an edge for each stored entry of the sparse `[targets, sources, ...]` matrix
    /// `adjacency`, in the stored order and with its value as the attribute.
    ///
    /// A COO's repeats are edges of their own, and the zeros in a block are none. The graph is
    /// bipartite unless the matrix is square. A matrix with repeats has one gradient for all of
    /// them, so one that requires a gradient is refused.
    #[track_caller]
    pub fn from_adjacency(adjacency: &Tensor) -> Result<Self> {
        call("Graph::from_adjacency", || {
            let graph = Self::of_entries(adjacency)?;
            Self::check_gradient_of_repeats(adjacency)?;
            Ok(graph)
        })
    }

    /// [`from_adjacency`](Self::from_adjacency) for uses that give repeated edges equal gradients.
    pub(crate) fn of_entries(adjacency: &Tensor) -> Result<Self> {
        let given = adjacency.shape();
        ensure!(
            adjacency.is_sparse(),
            Layout,
            "the adjacency must be sparse, got a dense tensor of shape {given:?}; use `to_layout` \
             for a matrix, or `Graph::new` for an edge_index"
        );
        let Parts { pattern, values } = adjacency.stored_parts()?;
        ensure!(
            pattern.rank() == 2,
            Shape,
            "the adjacency must have just two sparse dimensions, [targets, sources], got {:?}",
            pattern.shape()
        );
        let graph = Self::of(Edges::of_pattern(&pattern)?, values.device(), given[0] != given[1]);
        let graph = Self { edge_attr: Some(values.clone()), ..graph };
        match pattern.layout().block() {
            Some(_) => graph.select_edges(&values.detach().any_nonzero_after(1)?),
            None => Ok(graph),
        }
    }

    /// Fails if `adjacency` would need a gradient for each repeat of an entry.
    pub(crate) fn check_gradient_of_repeats(adjacency: &Tensor) -> Result<()> {
        if !(adjacency.requires_grad() && crate::autograd::is_grad_enabled()) {
            return Ok(());
        }
        let pattern = adjacency.expect_sparse()?.pattern;
        ensure!(
            pattern.coalesce()?.pattern.entries() == pattern.entries(),
            Autograd,
            "repeated edges need a gradient each, but a matrix has one for each position; give \
             their values to `Graph::with_edge_attr`, or `coalesce` the matrix to add them up"
        );
        Ok(())
    }
}
