//! Graphs with node features and labels, in the `.npz` layout of gnn-benchmark.

use std::path::Path;

use rushlight_dense::{bail, ensure};

use super::numpy::Archive;
use super::{compressed, file, scipy, with_file, within};
use crate::graph::Graph;
use crate::{DType, Device, Result, Tensor};

/// A graph for node classification, from [`load_graph`].
#[derive(Clone, Debug)]
pub struct LabeledGraph {
    graph: Graph,
    adjacency: Tensor,
    features: Tensor,
    labels: Tensor,
    train: Option<Tensor>,
    val: Option<Tensor>,
    test: Option<Tensor>,
}

impl LabeledGraph {
    /// An edge from row to column for each entry, in the order of the file and with its repeats.
    /// The entries' values are its attributes, unless they are all 1.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The CSR matrix, `[nodes, nodes]`, as the file has it: a row for each source, and not
    /// always symmetric. [`Graph::adjacency`] is its transpose, which gathers messages.
    pub fn adjacency(&self) -> &Tensor {
        &self.adjacency
    }

    /// `[nodes, features]`: CSR, or dense if the file has them so.
    pub fn features(&self) -> &Tensor {
        &self.features
    }

    /// Each node's class as `I64`, or -1 for none.
    pub fn labels(&self) -> &Tensor {
        &self.labels
    }

    /// The `I64` indices of the training nodes, if the file has a split.
    pub fn train(&self) -> Option<&Tensor> {
        self.train.as_ref()
    }

    /// The indices of the validation nodes.
    pub fn val(&self) -> Option<&Tensor> {
        self.val.as_ref()
    }

    /// The indices of the test nodes.
    pub fn test(&self) -> Option<&Tensor> {
        self.test.as_ref()
    }
}

/// Reads a graph from an `.npz` file with these arrays, and ignores any others:
///
/// - `adj_indptr`, `adj_indices`, `adj_data` and `adj_shape`: the adjacency matrix as CSR;
/// - the same four with `attr_`, or a dense `attr_matrix`: the features;
/// - `labels`, and optionally `idx_train`, `idx_val` and `idx_test`.
#[track_caller]
pub fn load_graph(path: impl AsRef<Path>, device: Device) -> Result<LabeledGraph> {
    let path = path.as_ref();
    with_file("io::load_graph", path, || {
        let is_own = file::ends_in(path, ".safetensors");
        ensure!(!is_own, Argument, "this reads .npz files; `Graph::load` reads a saved `Graph`");
        let archive = &mut Archive::open(path)?;
        let adjacency = within("the adjacency", scipy::read(archive, "csr", "adj_"))?;
        let features = match archive.has("attr_matrix") {
            true => archive.tensor("attr_matrix")?,
            false => within("the features", scipy::read(archive, "csr", "attr_"))?,
        };
        let labels = integers(archive, "labels")?;
        let nodes = labels.shape()[0];
        ensure!(
            adjacency.shape() == [nodes, nodes]
                && features.dim() == 2
                && features.size(0)? == nodes,
            Format,
            "the adjacency {:?}, the features {:?} and the {nodes} labels must agree on the nodes",
            adjacency.shape(),
            features.shape()
        );
        let graph = edges(archive, nodes)?.to_device(device)?;
        let mut split = |name| match archive.has(name) {
            true => node_indices(archive, name, nodes)?.to_device(device).map(Some),
            false => Ok(None),
        };
        Ok(LabeledGraph {
            graph,
            adjacency: adjacency.to_device(device)?,
            features: features.to_device(device)?,
            labels: labels.to_device(device)?,
            train: split("idx_train")?,
            val: split("idx_val")?,
            test: split("idx_test")?,
        })
    })
}

/// The edges of an adjacency matrix that is known to be valid.
fn edges(archive: &mut Archive, nodes: usize) -> Result<Graph> {
    let (targets, values) = (integers(archive, "adj_indices")?, archive.tensor("adj_data")?);
    let Some(sources) = compressed::lines_of(&archive.tensor("adj_indptr")?, &targets)? else {
        bail!(Format, "adj_indptr must rise from 0 to the number of entries");
    };
    let graph = Graph::new(&Tensor::stack(&[sources, targets], 0)?, nodes)?;
    match values.ne(1)?.sum_all()?.item::<i64>()? {
        0 => Ok(graph),
        _ => graph.with_edge_attr(&values.to_dtype(values.dtype().promote(DType::F32))?),
    }
}

fn integers(archive: &mut Archive, name: &str) -> Result<Tensor> {
    let list = archive.tensor(name)?;
    let (dtype, shape) = (list.dtype(), list.shape());
    ensure!(
        matches!(dtype, DType::U8 | DType::I32 | DType::I64) && shape.len() == 1,
        Format,
        "{name} must be a vector of integers, got {dtype} of shape {shape:?}"
    );
    list.to_dtype(DType::I64)
}

fn node_indices(archive: &mut Archive, name: &str, nodes: usize) -> Result<Tensor> {
    let list = integers(archive, name)?;
    match list.to_vec::<i64>()?.into_iter().find(|node| !(0..nodes as i64).contains(node)) {
        Some(node) => bail!(Format, "{name} holds {node}, but there are {nodes} nodes"),
        None => Ok(list),
    }
}
