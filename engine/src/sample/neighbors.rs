//! Neighbour sampling on a matrix, with a block for each layer (Hamilton et al. 2017).

use rushlight_dense::IndexMap;
use rushlight_sparse::Pattern;
use rushlight_sparse::sampling::{self, Numbering};

use super::{graph_parts, rows_of};
use crate::autograd::call;
use crate::ops::Parts;
use crate::random::next_stream;
use crate::{Layout, Result, Tensor};

/// The fan-out that keeps every neighbour.
pub const ALL: usize = sampling::ALL;

/// What a model with one layer for each hop needs to compute the seed nodes.
#[derive(Clone, Debug)]
pub struct Neighborhood {
    nodes: Tensor,
    blocks: Vec<Tensor>,
}

impl Neighborhood {
    /// The `I64` ids of the nodes whose features the first layer reads. The seeds come first.
    pub fn nodes(&self) -> &Tensor {
        &self.nodes
    }

    /// A CSR matrix, `[targets, sources]`, for each layer in the order in which they run.
    ///
    /// Rows and columns count along [`nodes`](Self::nodes), so a block's targets are its first
    /// sources, and are the next block's sources. The last block's targets are the seeds. The
    /// values are those of the graph's edges, and pass gradients on to them.
    pub fn blocks(&self) -> &[Tensor] {
        &self.blocks
    }
}

/// Draws up to `fanouts[0]` different neighbours of each seed, then up to `fanouts[1]` of each
/// node so far, and so on.
///
/// After the first call on a pattern, the cost is that of the sample, not of the graph.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, sample};
/// let graph = Tensor::ones([100, 100], DType::F32, Device::Cpu)?.to_layout(Layout::Csr)?;
/// let features = Tensor::randn([100, 8], DType::F32, Device::Cpu)?;
///
/// let batch = sample::neighbors(&graph, &Tensor::new([7i64, 3], Device::Cpu)?, &[5, 2])?;
/// let mut x = features.index_select(0, batch.nodes())?;
/// for block in batch.blocks() {
///     x = block.matmul(&x)?;
/// }
/// assert_eq!(x.shape(), [2, 8]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn neighbors(adjacency: &Tensor, seeds: &Tensor, fanouts: &[usize]) -> Result<Neighborhood> {
    call("sample::neighbors", || {
        let Parts { pattern, values } = graph_parts(adjacency)?;
        let (rows, count) = (rows_of(&pattern)?, adjacency.shape()[0]);
        let mut nodes =
            Numbering::new(seeds.ids_on_host(count, adjacency.device())?.narrow(), count)?;
        let mut blocks = vec![];
        for &fanout in fanouts {
            let (offsets, entries) = rows.draw(nodes.ids(), fanout, false, next_stream())?;
            let sources = nodes.number(rows.other_ends(&entries)?.narrow())?;
            let shape = [offsets.count(), nodes.ids().len()];
            let lists = vec![offsets.segment_of_each_entry()?, sources];
            let block = Parts {
                pattern: Pattern::from_coordinates(lists, entries.len(), &shape),
                values: values.gather_by(&IndexMap::new(entries, pattern.entries()), 0)?,
            };
            let sorted = block.apply(Pattern::coalesce)?;
            blocks.push(sorted.apply(|sorted| sorted.convert(Layout::Csr, false))?.build()?);
        }
        blocks.reverse();
        Ok(Neighborhood { nodes: Tensor::of_ids(&nodes.list()?, adjacency.device())?, blocks })
    })
}
