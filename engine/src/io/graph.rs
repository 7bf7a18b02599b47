//! Graphs with node features and labels, in the `.npz` layout of gnn-benchmark.

use std::path::Path;

use rushlight_dense::{bail, ensure};

use super::numpy::Archive;
use super::{scipy, with_file, within};
use crate::{DType, Device, Result, Tensor};

/// A graph for node classification, from [`load_graph`].
#[derive(Clone, Debug)]
pub struct Graph {
    adjacency: Tensor,
    features: Tensor,
    labels: Tensor,
    train: Option<Tensor>,
    val: Option<Tensor>,
    test: Option<Tensor>,
}

impl Graph {
    /// The CSR matrix, `[nodes, nodes]`, as the file has it: it need not be symmetric.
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
pub fn load_graph(path: impl AsRef<Path>, device: Device) -> Result<Graph> {
    let path = path.as_ref();
    with_file("io::load_graph", path, || {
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
        let mut split = |name| match archive.has(name) {
            true => node_indices(archive, name, nodes)?.to_device(device).map(Some),
            false => Ok(None),
        };
        Ok(Graph {
            adjacency: adjacency.to_device(device)?,
            features: features.to_device(device)?,
            labels: labels.to_device(device)?,
            train: split("idx_train")?,
            val: split("idx_val")?,
            test: split("idx_test")?,
        })
    })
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
