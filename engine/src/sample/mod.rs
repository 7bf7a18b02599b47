//! Mini-batches of a graph: sampled neighbourhoods, subgraphs and negative examples.
//!
//! A graph is a sparse matrix of any layout, whose row is an edge's target and whose column is its
//! source. Each stored entry is an edge, whatever its value. Draws come from the thread's
//! [`Generator`](crate::Generator), and don't depend on the layout, device or thread count.

mod negative;
mod neighbors;

pub use negative::{negative_columns, negative_entries};
pub use neighbors::{ALL, Neighborhood, neighbors};
use rushlight_dense::{Groups, IndexMap, Indices, ensure};
use rushlight_sparse::Pattern;

use crate::autograd::call;
use crate::ops::Parts;
use crate::{Device, Result, Tensor};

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

/// A user's list of rows of `a`. It is checked on the host, where the draws are made, so that a
/// bad one fails at once on a GPU too.
fn listed_rows(a: &Tensor, rows: &Tensor) -> Result<Indices> {
    a.device().expect_same(rows.device())?;
    ensure!(rows.dim() <= 1, Shape, "the ids must be a vector, got shape {:?}", rows.shape());
    let on_host = rows.array()?.to_device(Device::Cpu)?;
    Ok(IndexMap::from_index(&on_host, a.shape()[0])?.sources().clone())
}

/// A matrix's entries row by row, with rising columns. The pattern remembers both lists.
struct Rows {
    groups: Groups,
    columns: Indices,
}

impl Rows {
    fn of(pattern: &Pattern) -> Result<Self> {
        let groups = pattern.positions_in(&[0])?.groups()?.clone();
        Ok(Self { groups, columns: pattern.coordinates(1)? })
    }

    fn degree(&self, row: usize) -> usize {
        self.groups.offsets.span(row).len()
    }

    /// The entry that comes at `place` within `row`.
    fn entry(&self, row: usize, place: usize) -> usize {
        let position = self.groups.offsets.span(row).start + place;
        let members = self.groups.members.as_ref().map(Indices::ints);
        members.map_or(position, |members| members.at(position))
    }
}

/// A number below `bound` from a random `word`. The bias is below `bound / 2^64`.
fn below(bound: usize, word: u64) -> usize {
    ((u128::from(word) * bound as u128) >> 64) as usize
}
