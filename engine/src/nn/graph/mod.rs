//! Graph layers. An adjacency matrix is `[targets, sources]`, in any sparse layout.

mod batch;
mod gat;
mod gcn;
mod gin;
mod heads;
mod inputs;
mod sage;
mod scores;
mod transformer;

use rushlight_dense::{bail, ensure};

pub use self::batch::{GraphBatch, collate, global_pool};
pub use self::gat::{
    GatConv, GatConvOptions, GatWeights, gat_conv, gat_conv_with, gat_conv_with_attention,
};
pub use self::gcn::{GcnConv, GcnConvOptions, GcnNormOptions, gcn_conv, gcn_norm, gcn_norm_with};
pub use self::gin::{GinConv, GinConvOptions, gin_conv};
pub use self::inputs::Adjacency;
pub use self::sage::{SageConv, SageConvOptions, SageWeights, sage_conv, sage_conv_with};
pub use self::transformer::{
    TransformerConv, TransformerConvOptions, TransformerWeights, transformer_conv,
    transformer_conv_with, transformer_conv_with_attention,
};
use super::linear::check_features;
use super::weights::check_shape;
use super::{at_precision_of, linear};
use crate::autograd::is_grad_enabled;
use crate::{Result, Tensor};

/// The number of targets, if `adjacency` has a source for each row of the matrix `x`.
fn count_targets(x: &Tensor, adjacency: &Tensor) -> Result<usize> {
    x.device().expect_same(adjacency.device())?;
    ensure!(x.dim() == 2, Shape, "the features must be [nodes, features], got {:?}", x.shape());
    // The edges' weights take the dtype of `x`, so integers would round them.
    let dtype = x.dtype();
    ensure!(
        dtype.is_float(),
        DType,
        "the features must be floating-point, got {dtype}; use `to_dtype`"
    );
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

/// The targets' rows of `x`, which has one for each source.
fn own_rows(x: &Tensor, targets: usize) -> Result<Tensor> {
    let sources = x.shape()[0];
    ensure!(
        targets <= sources,
        Shape,
        "the targets must be the first sources, but the adjacency has {targets} targets (rows) and \
         {sources} sources (columns)"
    );
    if targets == sources { Ok(x.clone()) } else { x.narrow(0, 0, targets) }
}

/// `degrees` to the power of `-power`, but 0 at 0, forward and backward.
fn inverse_or_zero(degrees: &Tensor, power: f64) -> Result<Tensor> {
    let is_isolated = degrees.eq(0)?;
    is_isolated.where_cond(0, is_isolated.where_cond(1, degrees)?.pow(-power)?)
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
    check_shape("the bias", bias, &weight.shape()[..1])?;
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
