//! Neighbour sampling on a matrix, with a block for each layer (Hamilton et al. 2017).

use rushlight_dense::IndexMap;
use rushlight_sparse::Pattern;
use rushlight_sparse::sampling::{self, Hop, Numbering};

use super::{graph_parts, rows_of};
use crate::ops::Parts;
use crate::random::next_stream;
use crate::tensor::call;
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
        let device = adjacency.device();
        let (mut nodes, mut blocks) =
            (Numbering::new(&seeds.ids(count, device)?, count, device)?, vec![]);
        for &fanout in fanouts {
            let Hop { offsets, edges, sources } =
                rows.hop(&nodes.list()?, fanout, false, next_stream(), &mut nodes)?;
            let (shape, lists) =
                ([offsets.count(), nodes.count()], vec![offsets.segment_of_each_entry()?, sources]);
            let block = Pattern::arranged(lists, &shape, Layout::Csr)?;
            let values = values.gather_by(&IndexMap::new(edges, pattern.entries()), 0)?;
            blocks.push(
                Parts { values: values.transfer(&block.transfer)?, pattern: block.pattern }
                    .build()?,
            );
        }
        blocks.reverse();
        Ok(Neighborhood { nodes: Tensor::of_ids(&nodes.list()?, device)?, blocks })
    })
}
