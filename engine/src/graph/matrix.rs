//! Between a graph and its adjacency matrix, `[targets, sources]`.

use std::sync::Arc;

use rushlight_dense::{IndexMap, ensure};
use rushlight_sparse::Pattern;

use super::edges::Reordered;
use super::{Edges, Graph};
use crate::ops::{Parts, building_node};
use crate::tensor::{call, op};
use crate::{DType, Layout, Result, Tensor};

impl Graph {
    /// The COO matrix `[targets, sources]`, in which repeated edges add up.
    ///
    /// Its values are the attributes, whose other dimensions become dense ones, or else `F32` ones.
    #[track_caller]
    pub fn adjacency(&self) -> Result<Tensor> {
        self.matrix_on(Pattern::checked)
    }

    /// The matrix whose pattern `finish` makes of that of the edges.
    #[track_caller]
    fn matrix_on(&self, finish: fn(&Pattern) -> Result<Pattern>) -> Result<Tensor> {
        op("adjacency", building_node(Layout::Coo), self.edge_attr().as_slice(), || {
            let ones = || self.ones(DType::F32);
            let values = self.edge_attr.clone().map_or_else(ones, Ok)?;
            Parts { pattern: finish(self.edges.pattern()?)?, values }.build()
        })
    }

    /// The coalesced [`adjacency`](Self::adjacency) in the layout of `matrix`, from which the edges came.
    pub(crate) fn adjacency_like(&self, matrix: &Tensor) -> Result<Tensor> {
        let made = self.matrix_on(|pattern| Ok(pattern.clone()))?.parts()?;
        let Some(given) = matrix.as_sparse().map(|sparse| sparse.pattern) else {
            return made.build();
        };
        let made =
            made.apply(|made| made.fit_to(given.layout().unblocked(), given.index_dtype()))?;
        // The given pattern has its caches, and a loop over results then keeps no chain of patterns.
        if made.pattern.equals(&given)? { Parts { pattern: given, ..made } } else { made }.build()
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
            adjacency.check_gradient_of_repeats()?;
            // Else the matrix would keep alive all that is ever derived from the graph.
            Ok(graph.with_edges(graph.edges.without_derived(), graph.edge_attr.clone()))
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
        let graph = Self::of(
            Edges::of_pattern(&pattern, values.device())?,
            values.device(),
            given[0] != given[1],
        );
        let graph = Self { edge_attr: Some(values.clone()), ..graph };
        if pattern.layout().block().is_none() {
            return Ok(graph);
        }
        let numbers = values.detach();
        let Reordered(edges, kept) =
            graph.remembered("without padding", Some(&numbers), &[], || {
                let kept = numbers.any_nonzero_after(1)?.array()?.nonzero_positions()?;
                let edges = graph.edges.map_lists(|list| list.pick(&kept))?;
                Ok(Reordered(Arc::new(edges), IndexMap::injective(kept, pattern.entries())))
            })?;
        Ok(graph.with_edges(edges, Some(values.gather_by(&kept, 0)?)))
    }
}
