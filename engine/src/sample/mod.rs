//! Mini-batches of graphs: loaders, sampled neighbourhoods, random walks and negative examples.
//!
//! Some functions take a sparse matrix of any layout, whose row is an edge's target and whose column
//! is its source. Each stored entry is an edge, whatever its value.
//!
//! Draws come from the thread's [`Generator`](crate::Generator), and don't depend on the layout,
//! device or thread count. Neighbours are drawn on the graph's device. Walks and negative examples
//! are drawn on the host, and go there.

mod batches;
mod expansion;
mod graphs;
mod hetero;
mod loader;
mod negative;
mod neighbors;
mod sampler;
mod walks;

pub use batches::{HeteroBatch, LinkBatch, NeighborBatch};
pub use expansion::SamplerOptions;
pub use graphs::graph_batches;
pub use hetero::HeteroSampler;
pub use loader::Loader;
pub use negative::{negative_columns, negative_edges, negative_entries};
pub use neighbors::{ALL, Neighborhood, neighbors};
use rushlight_dense::ensure;
use rushlight_sparse::Pattern;
use rushlight_sparse::sampling::Neighbors;
pub use sampler::NeighborSampler;
pub use walks::{WalkOptions, random_walks, random_walks_with};

use crate::ops::Parts;
use crate::tensor::call;
use crate::{Result, Tensor};

/// The edges among `nodes`, with their values. Node `i` of the result is `nodes[i]`.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sample};
/// let a = Tensor::new([[0f32, 1., 2.], [3., 0., 0.], [4., 0., 0.]], Device::Cpu)?;
/// let part = sample::subgraph(&a.to_layout(Layout::Csr)?, &Tensor::new([2i64, 0], Device::Cpu)?)?;
/// assert_eq!(part.to_dense()?.to_vec::<f32>()?, [0., 4., 2., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn subgraph(adjacency: &Tensor, nodes: &Tensor) -> Result<Tensor> {
    call("sample::subgraph", || {
        graph_parts(adjacency)?;
        adjacency.index_select(0, nodes)?.index_select(1, nodes)
    })
}

/// The coalesced parts of one sparse matrix.
fn edge_parts(a: &Tensor) -> Result<Parts> {
    let parts = a.sparse_parts()?;
    let (rank, shape) = (parts.pattern.rank(), a.shape());
    ensure!(
        rank == 2,
        Shape,
        "needs one matrix, but shape {shape:?} has {rank} sparse and batch dimensions"
    );
    Ok(parts)
}

/// The coalesced parts of one square sparse matrix.
fn graph_parts(adjacency: &Tensor) -> Result<Parts> {
    let (parts, shape) = (edge_parts(adjacency)?, adjacency.shape());
    ensure!(shape[0] == shape[1], Shape, "needs a square matrix, got shape {shape:?}");
    Ok(parts)
}

/// A matrix's entries row by row, with rising columns. The pattern remembers both lists.
fn rows_of(pattern: &Pattern) -> Result<Neighbors> {
    Neighbors::new(&pattern.positions_in(&[0])?, &pattern.coordinates(1)?)
}
