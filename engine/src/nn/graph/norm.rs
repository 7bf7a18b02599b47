//! The symmetric normalisation of graph convolutions (Kipf and Welling, 2017).

use rushlight_dense::check_none;
use rushlight_dense::error;

use super::adjacency::{Adjacency, EdgeForm, Given};
use crate::graph::Graph;
use crate::options::options;
use crate::tensor::{call, is_grad_enabled};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`gcn_norm_with`].
    GcnNormOptions {
        /// Whether each node ends up with one self-loop. Default: true.
        add_self_loops: bool = true;
        /// Whether an added self-loop weighs 2, not 1. As in PyG, that needs edges with weights.
        /// Default: false.
        improved: bool = false;
    }
}

/// `D^-1/2 A D^-1/2` in the form of `adjacency`, where `A` has
/// [one self-loop](Graph::add_remaining_self_loops) for each node and `D` holds the sums of the
/// weights into each.
///
/// It is differentiable in the edge weights. A node of degree 0 gets zeros, forward and backward,
/// and a negative degree is an error. Missing and integer weights become `F32`.
#[track_caller]
pub fn gcn_norm<A: Adjacency>(adjacency: &A) -> Result<A::Form> {
    gcn_norm_with(adjacency, GcnNormOptions::new())
}

/// [`gcn_norm`] with options.
#[track_caller]
pub fn gcn_norm_with<A: Adjacency>(adjacency: &A, options: GcnNormOptions) -> Result<A::Form> {
    call("gcn_norm", || {
        let edges = adjacency.form().given();
        if let Given::Matrix(matrix) = edges {
            edges.check_weighted()?;
            matrix.expect_sparse()?;
        }
        let graph = options.read(edges)?;
        let dtype = graph.weights()?.map(Tensor::dtype).filter(|dtype| dtype.is_float());
        let weights = options.weights(&graph, dtype.unwrap_or(DType::F32))?;
        adjacency.form().like(&options.edges(&graph)?.with_edge_attr(&weights)?)
    })
}

impl GcnNormOptions {
    /// The normalised graph for features of `dtype`. Fixed weights are normalised once.
    pub(super) fn apply(&self, edges: Given<'_>, dtype: DType) -> Result<Graph> {
        let graph = self.read(edges)?;
        let arguments = [self.add_self_loops.into(), self.improved.into(), dtype as usize];
        let weights =
            graph.derived_weights("gcn_norm", &arguments, || self.weights(&graph, dtype))?;
        self.edges(&graph)?.with_edge_attr(&weights)
    }

    fn read(&self, edges: Given<'_>) -> Result<Graph> {
        let graph = edges.graph()?;
        graph.check_one_kind()?;
        // Only the last of a node's loops counts, so their gradients differ.
        if let Given::Matrix(matrix) = edges
            && self.add_self_loops
            && matrix.requires_grad()
            && is_grad_enabled()
            && !matrix.is_coalesced()
            && graph.has_repeated_loops()?
        {
            matrix.check_gradient_of_repeats()?;
        }
        Ok(graph)
    }

    fn edges(&self, graph: &Graph) -> Result<Graph> {
        let bare = graph.without_edge_attr();
        if self.add_self_loops { bare.add_remaining_self_loops() } else { Ok(bare) }
    }

    fn weights(&self, given: &Graph, dtype: DType) -> Result<Tensor> {
        let is_weighted = given.weights()?.is_some();
        let graph = match is_weighted {
            true => {
                let graph = given.with_edge_attr(&given.weights_or_ones(dtype.widened())?)?;
                let fill = if self.improved { 2. } else { 1. };
                if self.add_self_loops { graph.add_remaining_self_loops_with(fill)? } else { graph }
            }
            false => self.edges(given)?,
        };
        let weights = graph.weights_or_ones(dtype.widened())?;
        let degrees = weights.sum_by(graph.targets(), 0)?;
        if is_weighted {
            check_degrees(&degrees)?;
        }
        scaled_at_both_ends(&graph, &weights, &degrees)?.to_dtype(dtype)
    }
}

/// Fails for a degree that has no square root; on a GPU, at the next read.
pub(super) fn check_degrees(degrees: &Tensor) -> Result<()> {
    check_none(&degrees.detach().lt(0)?.array()?, &degrees.array()?, |node, degree| {
        error!(
            Numerical,
            "the weights give node {node} the negative degree {degree}, which has no square root; \
             make them positive, for example with `abs` or `exp`"
        )
    })
}

/// Each edge's weight over the square roots of the `degrees` of its ends.
pub(super) fn scaled_at_both_ends(
    graph: &Graph,
    weights: &Tensor,
    degrees: &Tensor,
) -> Result<Tensor> {
    let scales = inverse_or_zero(degrees, 0.5)?;
    weights.mul(graph.at_targets(&scales)?)?.mul(graph.at_sources(&scales)?)
}

/// `degrees` to the power of `-power`, but 0 at 0, forward and backward.
pub(super) fn inverse_or_zero(degrees: &Tensor, power: f64) -> Result<Tensor> {
    let is_isolated = degrees.eq(0)?;
    is_isolated.where_cond(0, is_isolated.where_cond(1, degrees)?.pow(-power)?)
}
