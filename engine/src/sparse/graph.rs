//! Adjacency matrices. The row is an edge's target and the column its source, so `a.matmul(&x)`
//! gathers each node's incoming messages.

use rushlight_dense::ensure;

use super::{Reduce, matrix_parts};
use crate::args::shape_of;
use crate::autograd::op;
use crate::ops::{Parts, building_node, widened};
use crate::{DType, IntList, Layout, Pattern, Result, Tensor};

/// The COO adjacency matrix, `[targets, sources]`, of PyG's `edge_index`: sources in its first row
/// and targets in its second.
///
/// `edge_attr` has a row for each edge, and its other dimensions become dense ones. Without it,
/// each edge is an `F32` one. The edges keep their order in [`Tensor::raw_values`]; repeated ones
/// add up. A [`Graph`](crate::graph::Graph) keeps them apart.
///
/// ```
/// # use rushlight::{Device, Tensor, sparse};
/// let edge_index = Tensor::new([[0i64, 0], [1, 2]], Device::Cpu)?; // 0 -> 1 and 0 -> 2
/// let a = sparse::from_edge_index(&edge_index, None, [3, 3])?;
/// let x = Tensor::new([5f32, 0., 0.], Device::Cpu)?;
/// assert_eq!(a.matmul(&x)?.to_vec::<f32>()?, [0., 5., 5.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn from_edge_index(
    edge_index: &Tensor,
    edge_attr: Option<&Tensor>,
    shape: impl IntList,
) -> Result<Tensor> {
    op("sparse::from_edge_index", building_node(Layout::Coo), edge_attr.as_slice(), || {
        let (given, shape) = (edge_index.array()?, shape_of(shape)?);
        ensure!(
            given.rank() == 2 && given.shape()[0] == 2,
            Shape,
            "edge_index must be [2, edges], got {:?}",
            given.shape()
        );
        ensure!(shape.len() == 2, Shape, "the shape must be [targets, sources], got {shape:?}");
        let indices = Tensor::cat(&[edge_index.narrow(0, 1, 1)?, edge_index.narrow(0, 0, 1)?], 0)?;
        let pattern = Pattern::coo(&indices, shape)?;
        edge_attr.map_or_else(
            || Tensor::ones_on(&pattern, DType::F32),
            |values| Tensor::from_pattern(&pattern, values),
        )
    })
}

/// The square matrix `a` with the reverse of each edge added. Where both directions are stored,
/// `how` combines their values, as in PyG; a self-loop is its own reverse. Repeated entries are
/// added up first, where [`Graph::to_undirected`](crate::graph::Graph::to_undirected) combines them.
#[track_caller]
pub fn to_undirected(a: &Tensor, how: Reduce) -> Result<Tensor> {
    op("sparse::to_undirected", "AddBackward0", &[a], || {
        let forward = matrix_parts(a)?;
        let rank = forward.pattern.rank();
        ensure!(
            a.shape()[rank - 2] == a.shape()[rank - 1],
            Shape,
            "needs a square matrix, got shape {:?}",
            a.shape()
        );
        let reverse = a.transpose(rank - 2, rank - 1)?.parts()?;
        let union = forward.pattern.union(&reverse.pattern)?;
        let is_stored = Tensor::ones([forward.pattern.entries()], DType::Bool, a.device())?
            .as_column(forward.values.dim())?;
        let [has_forward, has_reverse] =
            union.transfers.each_ref().map(|transfer| is_stored.transfer(transfer));
        let has_both = has_forward?.mul(has_reverse?)?;

        let (forward, reverse) = (
            forward.values.transfer(&union.transfers[0])?,
            reverse.values.transfer(&union.transfers[1])?,
        );
        let sum = forward.add(&reverse)?;
        let values = match how {
            Reduce::Sum => sum,
            Reduce::Mean => has_both.where_cond(widened(&sum, |sum| sum.mul(0.5))?, &sum)?,
            Reduce::Max => has_both.where_cond(forward.maximum(&reverse)?, &sum)?,
            Reduce::Min => has_both.where_cond(forward.minimum(&reverse)?, &sum)?,
        };
        Parts { pattern: union.pattern, values }.build()
    })
}
