//! Graph layers. An adjacency matrix is `[targets, sources]`, in any sparse layout.

mod gcn;

pub use gcn::{GcnConv, GcnConvOptions, GcnNormOptions, gcn_conv, gcn_norm, gcn_norm_with};
use rushlight_dense::{bail, ensure};

use super::linear::check_features;
use super::{at_precision_of, linear};
use crate::autograd::is_grad_enabled;
use crate::{Result, Tensor};

/// The number of targets, if `adjacency` has a source for each row of the matrix `x`.
fn count_targets(x: &Tensor, adjacency: &Tensor) -> Result<usize> {
    x.device().expect_same(adjacency.device())?;
    ensure!(x.dim() == 2, Shape, "the features must be [nodes, features], got {:?}", x.shape());
    match (adjacency.shape(), x.shape()[0]) {
        (&[targets, sources, ..], nodes) if sources == nodes => Ok(targets),
        (given, nodes) => bail!(
            Shape,
            "the adjacency must be [targets, {nodes}] for features of shape {:?}, got {given:?}; \
             `sparse::from_edge_index` makes one from a list of edges",
            x.shape()
        ),
    }
}

/// Fails unless `adjacency` holds one number for each edge.
fn check_weighted(adjacency: &Tensor) -> Result<()> {
    let given = adjacency.shape();
    ensure!(given.len() == 2, Shape, "the adjacency must be [targets, sources], got {given:?}");
    Ok(())
}

/// `adjacency @ x @ weight.t() + bias`, in the order that moves fewer numbers along the edges.
fn propagate(
    x: &Tensor,
    adjacency: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    check_weighted(adjacency)?;
    check_features(x, weight)?;
    let targets = count_targets(x, adjacency)?;
    let adjacency = adjacency.to_dtype(x.dtype())?;
    // A product is repeated backward only if its dense operand needs a gradient.
    let cost = |width: usize, tracked: bool| width << u8::from(tracked && is_grad_enabled());
    let gathers_first = cost(weight.shape()[1], x.requires_grad()) < cost(weight.shape()[0], true);
    // With far fewer targets than sources, the dense product is what gathering first shrinks.
    if !x.is_sparse() && (gathers_first || targets <= x.shape()[0] / 2) {
        return linear(&adjacency.matmul(x)?, weight, bias);
    }
    let messages = linear(x, weight, None)?;
    match bias {
        Some(bias) => at_precision_of(x, bias)?.addmm(&adjacency, &messages),
        None => adjacency.matmul(&messages),
    }
}
