//! Graph layers. They take a `Graph`, or an adjacency matrix `[targets, sources]`.

mod adjacency;
mod appnp;
mod batch;
mod cheb;
mod edge;
mod gat;
mod gated;
mod gatv2;
mod gcn;
mod gin;
mod heads;
mod hetero;
mod nodes;
mod norm;
mod rgcn;
mod sage;
mod scores;
mod transformer;

pub use self::adjacency::Adjacency;
pub use self::appnp::{Appnp, AppnpOptions};
pub(crate) use self::batch::collate_at;
pub use self::batch::{GraphBatch, collate, global_pool};
pub use self::cheb::{ChebConv, ChebConvOptions, Laplacian};
pub use self::edge::{EdgeConv, EdgeConvOptions};
pub use self::gat::{
    GatConv, GatConvOptions, GatWeights, gat_conv, gat_conv_with, gat_conv_with_attention,
};
pub use self::gated::{ResGatedGraphConv, ResGatedGraphConvOptions};
pub use self::gatv2::{Gatv2Conv, Gatv2ConvOptions};
pub use self::gcn::{GcnConv, GcnConvOptions, gcn_conv, gcn_conv_with};
pub use self::gin::{GinConv, GinConvOptions, GineConv, GineConvOptions, gin_conv};
pub use self::hetero::{GraphModule, HeteroConv, HeteroConvOptions};
pub use self::nodes::{Channels, Features};
pub use self::norm::{GcnNormOptions, gcn_norm, gcn_norm_with};
pub use self::rgcn::{RgcnConv, RgcnConvOptions};
pub use self::sage::{SageConv, SageConvOptions, SageWeights, sage_conv, sage_conv_with};
pub use self::transformer::{
    TransformerConv, TransformerConvOptions, TransformerWeights, transformer_conv,
    transformer_conv_with, transformer_conv_with_attention,
};
use super::linear::widened_for;
use super::weights::{check_shape, sizes_of};
use crate::{Result, Tensor};

/// `x` plus `bias`, if there is one.
fn biased(x: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    match bias {
        Some(bias) => x.widen()?.add(widened_for(&x, bias)?)?.to_dtype(x.dtype()),
        None => Ok(x),
    }
}

/// Fails unless the matrix called `name` is absent or has `outputs` rows.
fn check_outputs<'a>(
    name: &str,
    weight: impl Into<Option<&'a Tensor>>,
    outputs: usize,
) -> Result<()> {
    let Some(weight) = weight.into() else { return Ok(()) };
    check_shape(name, weight, &[outputs, sizes_of(name, weight)?[1]])
}
