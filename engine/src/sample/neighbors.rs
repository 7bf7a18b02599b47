//! Neighbour sampling (Hamilton et al. 2017).

use std::collections::HashMap;

use rushlight_dense::random::Stream;
use rushlight_dense::{IndexMap, Indices, Offsets};
use rushlight_sparse::Pattern;

use super::{Rows, below, graph_parts, listed_rows};
use crate::autograd::call;
use crate::ops::Parts;
use crate::random::next_stream;
use crate::{DType, Layout, Result, Tensor};

/// The fan-out that keeps every neighbour.
pub const ALL: usize = usize::MAX;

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
        let mut nodes = Numbering::of(&listed_rows(adjacency, seeds)?);
        let rows = Rows::of(&pattern)?;
        let mut blocks = vec![];
        for &fanout in fanouts {
            let (offsets, entries) = draw(&rows, &nodes.ids, fanout, next_stream())?;
            let sources = rows.columns.pick(&entries)?;
            let sources: Vec<_> = sources.iter().map(|id| nodes.number(id)).collect();
            let shape = [offsets.count(), nodes.ids.len()];
            let lists =
                vec![offsets.segment_of_each_entry()?, Indices::from_slice(&sources, shape[1])?];
            let block = Parts {
                pattern: Pattern::from_coordinates(lists, entries.len(), &shape),
                values: values.gather_by(&IndexMap::new(entries, pattern.entries()), 0)?,
            };
            let sorted = block.apply(Pattern::coalesce)?;
            blocks.push(sorted.apply(|sorted| sorted.convert(Layout::Csr, false))?.build()?);
        }
        blocks.reverse();
        let ids = Indices::from_slice(&nodes.ids, adjacency.shape()[0])?;
        let nodes = Tensor::constant(ids.export(DType::I64, adjacency.device())?);
        Ok(Neighborhood { nodes, blocks })
    })
}

/// Numbers nodes in the order in which they appear.
struct Numbering {
    ids: Vec<usize>,
    numbers: HashMap<usize, usize>,
}

impl Numbering {
    /// A repeated seed has a row for each time, and as a source is the first of them.
    fn of(seeds: &Indices) -> Self {
        let numbers = seeds.iter().enumerate().rev().map(|(number, id)| (id, number)).collect();
        Self { ids: seeds.iter().collect(), numbers }
    }

    fn number(&mut self, id: usize) -> usize {
        *self.numbers.entry(id).or_insert_with(|| {
            self.ids.push(id);
            self.ids.len() - 1
        })
    }
}

/// Up to `fanout` entries from each row in `targets`, and where each row's start.
fn draw(
    rows: &Rows,
    targets: &[usize],
    fanout: usize,
    stream: Stream,
) -> Result<(Offsets, Indices)> {
    let offsets = Offsets::from_lengths(targets.iter().map(|&row| rows.degree(row).min(fanout)))?;
    let entries = offsets.build_list(|target, chosen| {
        let (row, first_counter) = (targets[target], offsets.span(target).start);
        choose(chosen, rows.degree(row), |turn| stream.words((first_counter + turn) as u64)[0]);
        chosen.iter_mut().for_each(|place| *place = rows.entry(row, *place as usize) as i32);
    })?;
    Ok((offsets, entries))
}

/// Fills `chosen` with a uniform subset of `0..size`, rising. Floyd's method takes one random word
/// for each, however large `size` is.
fn choose(chosen: &mut [i32], size: usize, word: impl Fn(usize) -> u64) {
    let spare = size - chosen.len();
    for turn in 0..chosen.len() {
        let largest = spare + turn;
        chosen[turn] = largest as i32;
        if spare > 0 {
            let candidate = below(largest + 1, word(turn)) as i32;
            if let Err(place) = chosen[..turn].binary_search(&candidate) {
                chosen.copy_within(place..turn, place + 1);
                chosen[place] = candidate;
            }
        }
    }
}
