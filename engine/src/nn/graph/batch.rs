//! Many graphs as one, and a row for each of them again.

use rushlight_dense::{IndexMap, Indices, ensure};

use crate::autograd::call;
use crate::nn::groups::Grouping;
use crate::sparse::{self, Reduce};
use crate::{Result, Tensor};

/// Graphs side by side, as one graph without edges between them. [`collate`] makes one.
#[derive(Clone, Debug)]
pub struct GraphBatch {
    features: Tensor,
    adjacency: Tensor,
    batch: Tensor,
    num_graphs: usize,
}

impl GraphBatch {
    /// The features of all nodes, graph after graph.
    pub fn features(&self) -> &Tensor {
        &self.features
    }

    /// The block-diagonal adjacency matrix.
    pub fn adjacency(&self) -> &Tensor {
        &self.adjacency
    }

    /// The graph of each node, as `I64`.
    pub fn batch(&self) -> &Tensor {
        &self.batch
    }

    /// The number of graphs, also those without nodes.
    pub fn num_graphs(&self) -> usize {
        self.num_graphs
    }

    /// [`global_pool`] over these graphs.
    #[track_caller]
    pub fn pool(&self, x: &Tensor, how: Reduce) -> Result<Tensor> {
        global_pool(x, &self.batch, self.num_graphs, how)
    }
}

/// Joins graphs, each given as its node features and its square sparse adjacency. Gradients reach
/// both.
///
/// ```
/// # use rushlight::{DType, Device, Layout, Tensor, nn, sparse::{self, Reduce}};
/// let graph = |nodes: usize| -> rushlight::Result<_> {
///     let features = Tensor::ones([nodes, 1], DType::F32, Device::Cpu)?;
///     Ok((features, sparse::eye(nodes, Layout::Csr, DType::F32, Device::Cpu)?))
/// };
/// let batch = nn::collate(&[graph(2)?, graph(3)?])?;
/// assert_eq!(batch.adjacency().shape(), [5, 5]);
/// assert_eq!(batch.pool(batch.features(), Reduce::Sum)?.to_vec::<f32>()?, [2., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn collate(graphs: &[(impl AsRef<Tensor>, impl AsRef<Tensor>)]) -> Result<GraphBatch> {
    call("collate", || {
        ensure!(!graphs.is_empty(), Argument, "needs at least one graph");
        let (features, adjacencies): (Vec<_>, Vec<_>) =
            graphs.iter().map(|(x, adjacency)| (x.as_ref(), adjacency.as_ref())).unzip();
        for (graph, (x, adjacency)) in features.iter().zip(&adjacencies).enumerate() {
            let (given, sizes) = (x.shape(), adjacency.shape());
            ensure!(
                given.first().is_some_and(|&nodes| sizes.starts_with(&[nodes, nodes])),
                Shape,
                "graph {graph} needs [nodes, ...] features and a [nodes, nodes] adjacency, got \
                 {given:?} and {sizes:?}"
            );
        }
        let label = |(graph, x): (usize, &&Tensor)| {
            Tensor::full(x.shape()[0], graph, crate::DType::I64, crate::Device::Cpu)
        };
        let batch = features.iter().enumerate().map(label).collect::<Result<Vec<_>>>()?;
        Ok(GraphBatch {
            features: Tensor::cat(&features, 0)?,
            adjacency: sparse::block_diag(&adjacencies)?,
            batch: Tensor::cat(&batch, 0)?.to_device(features[0].device())?,
            num_graphs: graphs.len(),
        })
    })
}

/// Combines the rows of the dense `x`, `[nodes, ...]`, into `[num_graphs, ...]`. `batch` names each
/// node's graph, in any order. A graph without nodes gives zeros.
///
/// These are PyG's `global_add_pool`, `global_mean_pool` and `global_max_pool`.
#[track_caller]
pub fn global_pool(x: &Tensor, batch: &Tensor, num_graphs: usize, how: Reduce) -> Result<Tensor> {
    call("global_pool", || {
        x.array()?.device().expect_same(batch.device())?;
        ensure!(
            batch.dim() == 1 && x.shape().starts_with(batch.shape()),
            Shape,
            "`batch` must name a graph for each row of shape {:?}, got shape {:?}",
            x.shape(),
            batch.shape()
        );
        Indices::check_len(num_graphs)?;
        let group = || Grouping::new(IndexMap::from_index(&batch.array()?, num_graphs)?);
        Tensor::remembered(Some(batch), &[num_graphs], group)?.reduce(x, how)
    })
}
