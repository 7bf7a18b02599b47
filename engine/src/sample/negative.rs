//! Pairs of nodes that no edge joins, and positions that a matrix does not store.

use rushlight_dense::{Array, Indices, bail, ensure};
use rushlight_sparse::sampling::{SplitMix, free_position};

use super::{edge_parts, rows_of};
use crate::graph::{Graph, draw_negatives};
use crate::random::next_stream;
use crate::tensor::call;
use crate::{DType, Device, Layout, Result, Tensor};

/// `count` different pairs of nodes that are neither edges of `graph` nor self-loops, drawn
/// uniformly. They are `I64` of shape `[2, count]` like an `edge_index`: sources, then targets.
///
/// Asking for more than there are is an error. After the first call on a graph, the cost follows
/// `count`, however full the graph is.
///
/// ```
/// # use rushlight::{Device, Tensor, graph::Graph, sample};
/// # rushlight::manual_seed(0);
/// let graph = Graph::new(&Tensor::new([[0i64], [1]], Device::Cpu)?, 2)?;
/// assert_eq!(sample::negative_edges(&graph, 1)?.to_vec::<i64>()?, [1, 0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn negative_edges(graph: &Graph, count: usize) -> Result<Tensor> {
    call("sample::negative_edges", || {
        draw_negatives(&graph.links(true)?, count, "ask for fewer")?.to_device(graph.device())
    })
}

/// For each of `rows`, a column in which that row of `a` stores nothing, as `I64`. Each is drawn
/// uniformly and on its own. A row that is full is an error.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sample};
/// # rushlight::manual_seed(0);
/// let liked = Tensor::new([[1f32, 0., 1.], [0., 1., 1.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let users = Tensor::new([0i64, 1, 0], Device::Cpu)?;
/// assert_eq!(sample::negative_columns(&liked, &users)?.to_vec::<i64>()?, [1, 0, 1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn negative_columns(a: &Tensor, rows: &Tensor) -> Result<Tensor> {
    call("sample::negative_columns", || {
        let (stored, width) =
            (rows_of(&edge_parts(a)?.pattern.to_device(Device::Cpu)?)?, a.shape()[1]);
        let asked = rows.ids_on_host(a.shape()[0], a.device())?;
        if let Some(row) = asked.iter().find(|&row| stored.span(row).len() == width) {
            bail!(Argument, "row {row} stores all {width} columns; leave it out of `rows`");
        }
        let (ids, stream) = (asked.ints(), next_stream());
        let drawn = Array::from_fn(rows.shape(), |draw| {
            let places = stored.span(ids.at(draw));
            let rank = SplitMix::new(stream, draw).below(width - places.len());
            let column = |nth| stored.neighbor_at(places.start + nth) as u128;
            free_position(rank as u128, places.len(), column) as i64
        })?;
        drawn.to_device(a.device()).map(Tensor::constant)
    })
}

/// `count` positions at which `a` stores nothing, as `I64` of shape `[2, count]`: rows, then
/// columns. Each is drawn uniformly and on its own, so they can repeat.
///
/// For link prediction, [`negative_edges`] gives neither repeats nor self-loops.
#[track_caller]
pub fn negative_entries(a: &Tensor, count: usize) -> Result<Tensor> {
    call("sample::negative_entries", || {
        let stored =
            edge_parts(a)?.pattern.to_device(Device::Cpu)?.fit_to(Layout::Coo, DType::I64)?.pattern;
        let [height, width] = [0, 1].map(|dim| a.shape()[dim] as u128);
        let free = height * width - stored.entries() as u128;
        ensure!(
            free > 0 || count == 0,
            Argument,
            "the matrix stores all of its {height} x {width} positions"
        );
        Indices::check_len(count)?;
        let (lists, stream) = (stored.all_coordinates()?, next_stream());
        let [rows, columns] = [0, 1].map(|dim| lists[dim].ints());
        let position = |entry| rows.at(entry) as u128 * width + columns.at(entry) as u128;
        let drawn = Array::from_fn(&[2, count], |place| {
            let [low, high] = stream.words((place % count) as u64).map(u128::from);
            let found = free_position((high << 64 | low) % free, stored.entries(), position);
            (if place < count { found / width } else { found % width }) as i64
        })?;
        drawn.to_device(a.device()).map(Tensor::constant)
    })
}
