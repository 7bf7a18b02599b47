//! The graph behind a tensor, for people to read.

mod dot;
mod tree;

use std::collections::HashMap;
use std::sync::Arc;

use super::GradFn;
use crate::Tensor;
use crate::profiler::bytes;
use crate::tensor::walk::{nodes_below, place};
use crate::tensor::{Node, Slot};

/// The recorded ops that led to a tensor. It prints as a tree.
///
/// ```
/// # use rushlight::{Device, Tensor};
/// let w = Tensor::new([1f32, 2.], Device::Cpu)?.requires_grad_(true)?;
/// let graph = w.mul(&w)?.sum_all()?.graph();
/// assert_eq!(
///     graph.locations(false).to_string(),
///     "SumBackward0 [] f32
/// └─ MulBackward0 [2] f32, saves 16 B
///    ├─ #1 AccumulateGrad [2] f32
///    └─ #1 (above)
/// 3 nodes, 16 B saved"
/// );
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Graph {
    /// Each node comes before those that it leads to, so any prefix is connected.
    nodes: Vec<GradFn>,
    max_nodes: usize,
    shows_locations: bool,
}

impl Tensor {
    /// The recorded ops that led to this tensor. It has no nodes if the tensor needs no gradient.
    pub fn graph(&self) -> Graph {
        let nodes = nodes_below([self], Node::shown_edges).map(GradFn).collect();
        Graph { nodes, max_nodes: 100, shows_locations: true }
    }
}

impl Graph {
    /// Shows only this many of the latest nodes, and counts the others. The default is 100.
    pub fn max_nodes(self, max_nodes: usize) -> Self {
        Self { max_nodes, ..self }
    }

    /// Whether each op shows the file and line of its call, as it does by default.
    pub fn locations(self, shows_locations: bool) -> Self {
        Self { shows_locations, ..self }
    }

    /// All nodes, each once, in the order in which backward runs them.
    pub fn nodes(&self) -> &[GradFn] {
        &self.nodes
    }

    /// The sum of the nodes' [`saved_bytes`](GradFn::saved_bytes). A tensor counts each time that
    /// it is saved, though its memory is shared.
    pub fn saved_bytes(&self) -> usize {
        self.nodes.iter().map(GradFn::saved_bytes).sum()
    }

    /// The nodes within the limit, ready to be drawn.
    fn drawn(&self) -> Vec<Drawn> {
        let shown = &self.nodes[..self.nodes.len().min(self.max_nodes)];
        let indices: HashMap<_, _> =
            shown.iter().enumerate().map(|(index, node)| (Arc::as_ptr(&node.0), index)).collect();
        let draw = |node: &GradFn| {
            let (saved, is_leaf) = (node.saved_bytes(), node.0.is_leaf());
            let inputs = node.0.shown_edges().iter().flatten();
            Drawn {
                name: printable(node.name()),
                parameter: node.parameter_name().map(printable),
                outputs: describe_all(node.0.slots()),
                saved: (saved > 0).then(|| format!("saves {}", bytes(saved as u64))),
                place: place(&node.0).filter(|_| self.shows_locations && !is_leaf),
                is_leaf,
                is_sparse: node.0.slots().iter().any(|slot| slot.pattern.is_some()),
                inputs: inputs.map(|edge| indices.get(&Arc::as_ptr(&edge.node)).copied()).collect(),
            }
        };
        shown.iter().map(draw).collect()
    }

    /// Says how many nodes are beyond the limit, if any are.
    fn cut_note(&self) -> Option<String> {
        let cut = self.nodes.len().checked_sub(self.max_nodes).filter(|&cut| cut > 0)?;
        Some(format!("{cut} older nodes are not shown; raise `max_nodes`"))
    }
}

/// What a picture shows of a node.
struct Drawn {
    name: String,
    parameter: Option<String>,
    outputs: String,
    saved: Option<String>,
    place: Option<String>,
    is_leaf: bool,
    is_sparse: bool,
    /// The position of each input's node, or `None` if it is beyond the limit.
    inputs: Vec<Option<usize>>,
}

/// A user's name on one line, with nothing that a terminal would act on.
fn printable(name: &str) -> String {
    let show = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    name.chars().map(show).collect()
}

fn describe_all(slots: &[Slot]) -> String {
    const SHOWN: usize = 3;
    let mut texts: Vec<String> = slots.iter().take(SHOWN).map(describe).collect();
    texts.extend((slots.len() > SHOWN).then(|| format!("{} more", slots.len() - SHOWN)));
    texts.join(" and ")
}

fn describe(Slot { shape, dtype, device, pattern }: &Slot) -> String {
    let mut text = format!("{shape:?} {dtype}");
    if let Some(pattern) = pattern {
        text += &format!(" {} nnz={}", pattern.layout(), pattern.nnz());
    }
    if *device != crate::Device::Cpu {
        text += &format!(" {device}");
    }
    text
}
