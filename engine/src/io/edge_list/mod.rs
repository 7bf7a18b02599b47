//! Graphs from tables with a row for each edge, as people save them.

mod columns;
mod header;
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

use super::text::{self, whole_number};
use super::{file, with_file, within};
use crate::graph::Graph;
use crate::{Device, Result, Tensor};

/// The edges in a file, between nodes that are numbered from 0 in the order of their ids.
#[derive(Clone, Debug)]
pub struct EdgeList {
    graph: Graph,
    edge_index: Tensor,
    source_ids: NodeIds,
    /// Only in a bipartite graph.
    target_ids: Option<NodeIds>,
}

impl EdgeList {
    /// The edges in the order of the file and with its repeats. The weights are their attributes.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// PyG's `[2, edges]` tensor of sources, then targets, in the order of the file.
    pub fn edge_index(&self) -> &Tensor {
        &self.edge_index
    }

    /// Each edge's weight, if the file has them.
    pub fn weights(&self) -> Option<&Tensor> {
        self.graph.edge_attr()
    }

    /// The file's id for each node; in a bipartite graph, for each source.
    pub fn ids(&self) -> &NodeIds {
        &self.source_ids
    }

    /// The file's id for each target: the same as [`ids`](Self::ids), unless the graph is bipartite.
    pub fn target_ids(&self) -> &NodeIds {
        self.target_ids.as_ref().unwrap_or(&self.source_ids)
    }

    /// The matrix `[targets, sources]` of [`Graph::adjacency`]. Repeated edges add up.
    #[track_caller]
    pub fn adjacency(&self) -> Result<Tensor> {
        self.graph.adjacency()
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
/// assert_eq!(edges.graph().edge_index()?.to_vec::<i64>()?, [2, 0, 0, 1]);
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
        read(text::decode(&file::read(path)?)?, device, &options)
    })
}

fn read(text: &str, device: Device, options: &EdgeListOptions) -> Result<EdgeList> {
    let top = text::lines(text).skip(options.skip_lines).find(|(_, line)| !line.trim().is_empty());
    ensure!(
        top.is_none_or(|(_, line)| !line.to_lowercase().contains("%matrixmarket")),
        Format,
        "is a Matrix Market file; read it with `io::load`, under a name that ends in .mtx"
    );
    let table = Table::new(text, options)?;
    let sample = table.sample()?;
    ensure!(!sample.is_empty(), Format, "holds no edges");
    let (start, header) = header::find_start(&sample, options)?;
    let (header, sample) = (header.as_ref(), &sample[start..]);
    let Some(first) = sample.first() else { bail!(Format, "holds no edges") };
    let top = format!("line {}", header.unwrap_or(first).line);
    let columns = within(&top, Columns::find(header, sample, options))?;
    let bipartite = match options.bipartite {
        Some(given) => given,
        None => within(&top, columns.are_bipartite(&table, header, first))?,
    };

    let cells = |column| sample.iter().map(move |row| row.cell(column));
    let [sources, targets] = columns.ends.map(|column| Nodes::like(cells(column), options));
    ensure!(
        bipartite || sources.are_names() == targets.are_names(),
        Format,
        "line {}: one end of the edges has numbers for ids, and the other names; if that is meant, \
         set `bipartite` or `text_ids`",
        first.line
    );
    let mut nodes = if bipartite { vec![sources, targets] } else { vec![sources] };
    if nodes[0].are_names() && options.comments.is_none() {
        table.check_no_comment_is_an_edge()?;
    }
    let mut weights = columns.weight.map(|column| Weights::like(column, cells(column), options));
    let (mut row, mut edges) = (Row::default(), 0);
    for line in table.lines().skip(start) {
        let mut add = || {
            table.split(line, &mut row)?;
            columns.check(&row)?;
            for (end, &column) in columns.ends.iter().enumerate() {
                nodes[if bipartite { end } else { 0 }].push(row.cells[column].clone())?;
            }
            weights.as_mut().map_or(Ok(()), |weights| weights.push(&row))
        };
        within(format_args!("line {}", line.0), add())?;
        edges += 1;
    }
    let is_settled = header.is_some() || options.header.is_some() || options.skip_lines > 0;
    ensure!(
        is_settled || !starts_with_counts(sample, columns.ends, edges),
        Format,
        "{top}: {} may count the nodes and the edges, or be an edge; pass it with `skip_lines`, or \
         keep it with `header(false)`",
        first.quoted()
    );

    let numbered: Vec<_> = nodes.into_iter().map(Nodes::finish).collect::<Result<_>>()?;
    let (mut ids, indices): (Vec<_>, Vec<_>) = numbered.into_iter().unzip();
    let edge_index = match &indices[..] {
        [pairs] => pairs.reshape([edges, 2])?.t()?.contiguous()?,
        ends => Tensor::stack(ends, 0)?,
    };
    let mut graph = match &ids[..] {
        [sources, targets] => Graph::bipartite(&edge_index, sources.len(), targets.len())?,
        _ => Graph::new(&edge_index, ids[0].len())?,
    };
    if let Some(weights) = weights {
        graph = graph.with_edge_attr(&weights.finish()?)?;
    }
    let (graph, edge_index) = (graph.to_device(device)?, edge_index.to_device(device)?);
    Ok(EdgeList { graph, edge_index, source_ids: ids.remove(0), target_ids: ids.pop() })
}

/// Whether the first of so many `rows` ends in the number of the others, after a bound on their ids.
fn starts_with_counts(sample: &[Row], ends: [usize; 2], rows: usize) -> bool {
    let counts: Option<Vec<_>> = sample[0].filled().map(|(_, cell)| whole_number(cell)).collect();
    let Some([sizes @ .., edges]) = counts.as_deref() else { return false };
    let is_within = |id| whole_number(id).is_some_and(|id| sizes.iter().any(|&size| id <= size));
    let mut ids = sample[1..].iter().flat_map(|row| ends.map(|end| row.cell(end)));
    rows > 2 && *edges == rows as i64 - 1 && ids.all(is_within)
}
