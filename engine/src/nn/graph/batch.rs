//! Many graphs as one, and a row for each of them again.

use rushlight_dense::{IndexMap, Indices, Offsets, ensure};

use super::adjacency::{Adjacency, EdgeForm, Given};
use crate::graph::Graph;
use crate::ops::Reduce;
use crate::tensor::call;
use crate::{Result, Tensor};

/// Graphs side by side, as one graph without edges between them. [`collate`] makes one.
///
/// `Edges` is the form in which they came: a [`Graph`] or a matrix.
#[derive(Clone, Debug)]
pub struct GraphBatch<Edges = Tensor> {
    features: Tensor,
    edges: Edges,
    batch: Tensor,
    input_ids: Tensor,
    /// The same positions on the host, and the length of the list that they point into.
    positions: Vec<usize>,
    list_len: usize,
}

impl GraphBatch<Graph> {
    /// The edges of all graphs, graph after graph.
    pub fn graph(&self) -> &Graph {
        &self.edges
    }
}

impl GraphBatch<Tensor> {
    /// The block-diagonal adjacency matrix.
    pub fn adjacency(&self) -> &Tensor {
        &self.edges
    }
}

impl<Edges> GraphBatch<Edges> {
    /// The features of all nodes, graph after graph.
    pub fn features(&self) -> &Tensor {
        &self.features
    }

    /// The graph of each node, as `I64`.
    pub fn batch(&self) -> &Tensor {
        &self.batch
    }

    /// The number of graphs, also those without nodes.
    pub fn num_graphs(&self) -> usize {
        self.positions.len()
    }

    /// The position of each graph in the list that the batch was made from, to look up its label.
    pub fn input_ids(&self) -> &Tensor {
        &self.input_ids
    }

    /// Joins more data of these graphs, such as the positions of their nodes. `list` has a tensor for
    /// each graph of the list that the batch was made from, and the result has the rows of this
    /// batch's, graph after graph.
    #[track_caller]
    pub fn collate(&self, list: &[impl AsRef<Tensor>]) -> Result<Tensor> {
        call("GraphBatch::collate", || {
            let (given, graphs) = (list.len(), self.list_len);
            ensure!(
                given == graphs,
                Argument,
                "needs a tensor for each of the {graphs} graphs that the batch was made from, got {given}"
            );
            let own: Vec<_> = self.positions.iter().map(|&at| list[at].as_ref()).collect();
            Tensor::cat(&own, 0)
        })
    }

    /// [`global_pool`] over these graphs.
    #[track_caller]
    pub fn pool(&self, x: &Tensor, how: Reduce) -> Result<Tensor> {
        global_pool(x, &self.batch, self.num_graphs(), how)
    }
}

/// Joins graphs, each given as its node features and its [`Graph`] or square sparse adjacency.
/// Gradients reach both.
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
pub fn collate<A: Adjacency>(graphs: &[(impl AsRef<Tensor>, A)]) -> Result<GraphBatch<A::Form>> {
    collate_at(graphs, (0..graphs.len()).collect())
}

/// [`collate`] of the graphs at `positions`.
#[track_caller]
pub(crate) fn collate_at<A: Adjacency>(
    graphs: &[(impl AsRef<Tensor>, A)],
    positions: Vec<usize>,
) -> Result<GraphBatch<A::Form>> {
    call("collate", || {
        ensure!(!positions.is_empty(), Argument, "needs at least one graph");
        let (features, edges): (Vec<_>, Vec<_>) =
            positions.iter().map(|&at| (graphs[at].0.as_ref(), graphs[at].1.form())).unzip();
        for (nth, (x, edges)) in positions.iter().zip(features.iter().zip(&edges)) {
            let (given, nodes) = (x.shape(), x.shape().first().copied());
            match edges.given() {
                Given::Graph(graph) => ensure!(
                    !graph.is_bipartite() && nodes == Some(graph.num_nodes()),
                    Shape,
                    "graph {nth} needs one kind of node and a row of features for each, got \
                     {given:?} and {graph:?}"
                ),
                Given::Matrix(matrix) => ensure!(
                    matrix.is_sparse()
                        && nodes.is_some_and(|nodes| matrix.shape().starts_with(&[nodes; 2])),
                    Shape,
                    "graph {nth} needs [nodes, ...] features and a sparse [nodes, nodes] adjacency, \
                     got {given:?} and {:?}; `Graph::new` takes an edge_index",
                    matrix.shape()
                ),
            }
        }
        let owners = Offsets::from_lengths(features.iter().map(|x| x.shape()[0]))?;
        let device = features[0].device();
        Ok(GraphBatch {
            features: Tensor::cat(&features, 0)?,
            edges: EdgeForm::side_by_side(&edges)?,
            batch: Tensor::of_ids(&owners.segment_of_each_entry()?, device)?,
            input_ids: Tensor::of_ids(&Indices::from_slice(&positions, graphs.len())?, device)?,
            positions,
            list_len: graphs.len(),
        })
    })
}

/// Combines the rows of the dense `x`, `[nodes, ...]`, into `[num_graphs, ...]`. `batch` names each
/// node's graph, in any order. A graph without nodes gives zeros, and ties share the gradient
/// evenly.
///
/// These are PyG's `global_add_pool`, `global_mean_pool` and `global_max_pool`.
#[track_caller]
pub fn global_pool(x: &Tensor, batch: &Tensor, num_graphs: usize, how: Reduce) -> Result<Tensor> {
    call("global_pool", || {
        x.dense()?.device().expect_same(batch.device())?;
        ensure!(
            batch.dim() == 1 && x.shape().starts_with(batch.shape()),
            Shape,
            "`batch` must name a graph for each row of shape {:?}, got shape {:?}",
            x.shape(),
            batch.shape()
        );
        Indices::check_len(num_graphs)?;
        x.reduce_by(&IndexMap::from_index(&batch.array()?, num_graphs)?, how)
    })
}
