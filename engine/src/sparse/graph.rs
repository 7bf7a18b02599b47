//! Adjacency matrices. The row is an edge's target and the column its source, so `a.matmul(&x)`
//! gathers each node's incoming messages.

use rushlight_dense::ensure;

use super::matrix_parts;
use crate::args::shape_of;
use crate::ops::{Parts, Reduce, building_node, widened};
use crate::tensor::{is_grad_enabled, op};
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
        let inner = rushlight_sparse::Pattern::coo_by(&given, &shape, |dim| 1 - dim)?;
        let pattern = Pattern { inner, device: given.device() };
        edge_attr.map_or_else(
            || Tensor::ones_on(&pattern, DType::F32),
            |values| Tensor::from_pattern(&pattern, values),
        )
    })
}

/// The square matrix `a` with the reverse of each edge added. `how` combines the values of both
/// directions and of a COO's repeats, as in PyG; a self-loop is its own reverse.
///
/// Repeats that compete for an extreme need a gradient each, so a tracked matrix of them is refused.
#[track_caller]
pub fn to_undirected(a: &Tensor, how: Reduce) -> Result<Tensor> {
    op("sparse::to_undirected", "AddBackward0", &[a], || {
        let mut forward = matrix_parts(a)?;
        let rank = forward.pattern.rank();
        ensure!(
            a.shape()[rank - 2] == a.shape()[rank - 1],
            Shape,
            "needs a square matrix, got shape {:?}",
            a.shape()
        );
        let stored = a.stored_parts()?;
        let mut counts = Tensor::ones([forward.pattern.entries()], DType::I32, a.device())?;
        if let Some(repeats) = stored.pattern.coalescing()? {
            counts = Tensor::constant(repeats.map.groups()?.offsets.lengths(a.device())?);
            if matches!(how, Reduce::Max | Reduce::Min) {
                a.check_gradient_of_repeats()?;
                forward.values = stored.values.reduce_by(&repeats.map, how)?;
            }
        }
        let reversed = |values: &Tensor| {
            let parts = Parts { pattern: forward.pattern.clone(), values: values.clone() };
            parts.build()?.transpose(rank - 2, rank - 1)?.parts()
        };
        let union = forward.pattern.union(&reversed(&counts)?.pattern)?;
        let both_ways = |values: &Tensor| -> Result<[Tensor; 2]> {
            let [there, back] = &union.transfers;
            Ok([values.transfer(there)?, reversed(values)?.values.transfer(back)?])
        };
        let [there, back] = both_ways(&counts.as_column(forward.values.dim())?)?;
        let (has_both, count) = (there.gt(0)?.mul(back.gt(0)?)?, there.add(back)?);
        let [forward, reverse] = both_ways(&forward.values)?;
        let sum = || forward.add(&reverse);
        let values = match how {
            Reduce::Sum => sum()?,
            Reduce::Mean => widened(&forward, |forward| {
                forward.div(&count)?.add(reverse.widen()?.div(&count)?)
            })?,
            Reduce::Max => has_both.where_cond(forward.maximum(&reverse)?, sum()?)?,
            Reduce::Min => has_both.where_cond(forward.minimum(&reverse)?, sum()?)?,
        };
        Parts { pattern: union.pattern, values }.build()
    })
}

impl Tensor {
    /// Fails if this matrix would need a gradient for each repeat of an entry.
    pub(crate) fn check_gradient_of_repeats(&self) -> Result<()> {
        if !(self.requires_grad() && is_grad_enabled()) {
            return Ok(());
        }
        let pattern = self.expect_sparse()?.pattern;
        ensure!(
            pattern.coalesce()?.pattern.entries() == pattern.entries(),
            Autograd,
            "repeated edges need a gradient each, but a matrix has one for each position; give \
             their values to `Graph::with_edge_attr`, or `coalesce` the matrix to add them up"
        );
        Ok(())
    }
}
