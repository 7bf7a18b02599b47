//! A [`Graph`] as named tensors.

use std::path::Path;

use rushlight_dense::{bail, ensure};

use super::{Named, with_file};
use crate::graph::Graph;
use crate::tensor::call;
use crate::{DType, Device, Result, Tensor};

// These names are part of the file format.
const EDGE_INDEX: &str = "edge_index";
const EDGE_ATTR: &str = "edge_attr";
const NUM_NODES: &str = "num_nodes";

impl Graph {
    /// Writes the edges in their order, their attributes and the number of nodes to a
    /// `.safetensors` file.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, graph::Graph};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("graph.safetensors");
    /// let graph = Graph::new(&Tensor::new([[2i64, 0, 2], [1, 1, 1]], Device::Cpu)?, 5)?;
    /// graph.save(&path)?;
    /// let back = Graph::load(&path, Device::Cpu)?;
    /// assert_eq!((back.edge_index()?, back.num_nodes()), (graph.edge_index()?, 5));
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        call("Graph::save", || {
            let counts = [self.num_sources(), self.num_targets()].map(|count| count as i64);
            let num_nodes = match self.is_bipartite() {
                true => Tensor::new(counts, Device::Cpu)?,
                false => Tensor::new(counts[0], Device::Cpu)?,
            };
            let attr = self.edge_attr().map(|attr| (EDGE_ATTR, attr.clone()));
            let named = [(EDGE_INDEX, self.edge_index()?), (NUM_NODES, num_nodes)];
            super::save_all(path, named.into_iter().chain(attr))
        })
    }

    /// Reads what [`save`](Self::save) wrote. The file may hold other tensors too.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Self> {
        let path = path.as_ref();
        with_file("Graph::load", path, || {
            let mut is_part = |name: &str| [EDGE_INDEX, EDGE_ATTR, NUM_NODES].contains(&name);
            assemble(&super::read_some(path, &mut is_part)?)?.to_device(device)
        })
    }
}

fn assemble(named: &Named) -> Result<Graph> {
    let (Some(edge_index), Some(counts)) = (named.get(EDGE_INDEX), named.get(NUM_NODES)) else {
        bail!(
            Format,
            "needs the tensors {EDGE_INDEX:?} and {NUM_NODES:?}; `Graph::from_adjacency` takes a \
             matrix, and `io::load_graph` reads gnn-benchmark's files"
        );
    };
    let (dtype, shape) = (counts.dtype(), counts.shape());
    ensure!(
        dtype == DType::I64 && matches!(shape, [] | [2]),
        Format,
        "{NUM_NODES:?} must be one or two i64, got {dtype} of shape {shape:?}"
    );
    let graph = match counts.to_vec::<i64>()?[..] {
        [nodes] if nodes >= 0 => Graph::new(edge_index, nodes as usize)?,
        [sources, targets] if sources.min(targets) >= 0 => {
            Graph::bipartite(edge_index, sources as usize, targets as usize)?
        }
        _ => bail!(Format, "{NUM_NODES:?} is negative"),
    };
    named.get(EDGE_ATTR).map_or_else(|| Ok(graph.clone()), |attr| graph.with_edge_attr(attr))
}
