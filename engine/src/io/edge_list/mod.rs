//! Graphs from tables with a row for each edge, as people save them.

mod columns;
mod nodes;
mod options;
mod table;
mod weights;

use std::path::Path;

use columns::Columns;
pub use nodes::NodeIds;
use nodes::Nodes;
pub use options::EdgeListOptions;
use rushlight_dense::{bail, ensure};
use table::{Row, Table};
use weights::Weights;

use super::{file, text, with_file, within};
use crate::autograd::call;
use crate::{Device, Result, Tensor, sparse};

/// The edges in a file, between nodes that are numbered from 0 in the order of their ids.
#[derive(Clone, Debug)]
pub struct EdgeList {
    edge_index: Tensor,
    weights: Option<Tensor>,
    source_ids: NodeIds,
    /// Only in a bipartite graph.
    target_ids: Option<NodeIds>,
}

impl EdgeList {
    /// PyG's `[2, edges]` tensor of sources, then targets, in the order of the file.
    pub fn edge_index(&self) -> &Tensor {
        &self.edge_index
    }

    /// Each edge's weight, if the file has them.
    pub fn weights(&self) -> Option<&Tensor> {
        self.weights.as_ref()
    }

    /// The file's id for each node; in a bipartite graph, for each source.
    pub fn ids(&self) -> &NodeIds {
        &self.source_ids
    }

    /// The file's id for each target: the same as [`ids`](Self::ids), unless the graph is bipartite.
    pub fn target_ids(&self) -> &NodeIds {
        self.target_ids.as_ref().unwrap_or(&self.source_ids)
    }

    /// The COO matrix `[targets, sources]` of [`sparse::from_edge_index`]. Repeated edges add up.
    #[track_caller]
    pub fn adjacency(&self) -> Result<Tensor> {
        let shape = [self.target_ids().len(), self.ids().len()];
        call("adjacency", || sparse::from_edge_index(&self.edge_index, self.weights(), shape))
    }
}

/// Reads a UTF-8 text file, or a `.gz` of one, with a source, a target and perhaps a weight on
/// each line.
///
/// The separator, a title, a header and the kind of ids are found from the file. Where it could
/// mean two things, the error names the option of [`load_edge_list_with`] that decides.
///
/// ```
/// # use rushlight::{Device, io::{self, NodeIds}};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("edges.csv");
/// std::fs::write(&path, "source,target,weight\n30,10,0.5\n10,20,2\n")?;
/// let edges = io::load_edge_list(&path, Device::Cpu)?;
/// assert_eq!(edges.ids(), &NodeIds::Numbers(vec![10, 20, 30]));
/// assert_eq!(edges.edge_index().to_vec::<i64>()?, [2, 0, 0, 1]);
/// assert_eq!(edges.adjacency()?.values()?.to_vec::<f32>()?, [0.5, 2.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn load_edge_list(path: impl AsRef<Path>, device: Device) -> Result<EdgeList> {
    load_edge_list_with(path, device, EdgeListOptions::new())
}

/// [`load_edge_list`] with options.
#[track_caller]
pub fn load_edge_list_with(
    path: impl AsRef<Path>,
    device: Device,
    options: EdgeListOptions,
) -> Result<EdgeList> {
    let path = path.as_ref();
    with_file("io::load_edge_list", path, || {
        let bytes = file::read(path)?;
        match str::from_utf8(&bytes) {
            Ok(text) => read(text, device, &options),
            Err(fault) => {
                let before = String::from_utf8_lossy(&bytes[..=fault.valid_up_to()]);
                let line = text::lines(&before).count();
                bail!(Format, "line {line}: is not UTF-8 text; save the file as UTF-8")
            }
        }
    })
}

fn read(text: &str, device: Device, options: &EdgeListOptions) -> Result<EdgeList> {
    let table = Table::new(text, options)?;
    let sample = table.sample()?;
    ensure!(!sample.is_empty(), Format, "holds no edges");
    let columns = Columns::find(&sample, options)?;
    let cells = |column| sample[columns.first_row..].iter().map(move |row| row.cell(column));

    let [sources, targets] = columns.ends.map(|column| Nodes::like(cells(column), options));
    ensure!(
        options.bipartite || sources.are_names() == targets.are_names(),
        Format,
        "line {}: one end of the edges has numbers for ids, and the other names; if that is meant, \
         set `bipartite` or `text_ids`",
        sample[columns.first_row].line
    );
    let mut nodes = if options.bipartite { vec![sources, targets] } else { vec![sources] };
    if nodes[0].are_names() {
        table.check_no_comment_is_an_edge()?;
    }
    let mut weights = columns.weight.map(|column| Weights::like(column, cells(column), options));
    let mut add = |row: &Row| {
        columns.check(row)?;
        for (end, &column) in columns.ends.iter().enumerate() {
            nodes[if options.bipartite { end } else { 0 }].push(row.cell(column))?;
        }
        weights.as_mut().map_or(Ok(()), |weights| weights.push(row))
    };
    for row in table.rows().skip(columns.first_row) {
        let row = row?;
        within(format_args!("line {}", row.line), add(&row))?;
    }

    let (mut ids, indices): (Vec<_>, Vec<_>) = nodes.into_iter().map(Nodes::finish).unzip();
    let indices = indices.concat();
    let edges = indices.len() / 2;
    let edge_index = match options.bipartite {
        true => Tensor::from_vec(indices, [2, edges], device)?,
        false => Tensor::from_vec(indices, [edges, 2], device)?.t()?.contiguous()?,
    };
    let weights = weights.map(|weights| weights.finish(device)).transpose()?;
    Ok(EdgeList { edge_index, weights, source_ids: ids.remove(0), target_ids: ids.pop() })
}
