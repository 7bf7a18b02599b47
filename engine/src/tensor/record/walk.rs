//! Visiting a graph without running it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Edge, Node};
use crate::Tensor;
use crate::maps::map_of;

/// Which edges of a node to follow: [`Node::edges`] or [`Node::shown_edges`].
type Follow = fn(&Node) -> &[Option<Edge>];

/// The nodes from sequence `first` on that can be reached from `roots`. Each comes once, and before
/// all nodes that it leads to.
pub(crate) fn nodes_since(
    first: u64,
    roots: impl IntoIterator<Item = Arc<Node>>,
    follow: Follow,
) -> impl Iterator<Item = Arc<Node>> {
    let entry = |node: Arc<Node>| (node.sequence(), node);
    let mut frontier = map_of(roots.into_iter().map(entry));
    std::iter::from_fn(move || {
        let (_, node) = frontier.pop_last().filter(|(sequence, _)| *sequence >= first)?;
        frontier.extend(follow(&node).iter().flatten().map(|edge| entry(edge.node.clone())));
        Some(node)
    })
}

/// All nodes that can be reached from `roots`, in the order of [`nodes_since`].
pub(crate) fn nodes_below<'a>(
    roots: impl IntoIterator<Item = &'a Tensor>,
    follow: Follow,
) -> impl Iterator<Item = Arc<Node>> {
    nodes_since(0, roots.into_iter().filter_map(Tensor::edge).map(|edge| edge.node), follow)
}

/// The edges by which gradients from `outputs` leave the ops recorded from sequence `first` on:
/// those to leaves and to older results. Their order follows from the graph's shape alone.
pub(crate) fn exits(first: u64, outputs: &[Tensor]) -> Vec<Edge> {
    let mut pending: Vec<Edge> = outputs.iter().rev().filter_map(Tensor::edge).collect();
    let (mut seen, mut exits) = (FxHashSet::default(), Vec::new());
    while let Some(edge) = pending.pop() {
        let Edge { node, .. } = &edge;
        if node.sequence() < first || node.is_leaf() {
            exits.extend(seen.insert(identity(&edge)).then_some(edge));
        } else if seen.insert((node.sequence(), 0)) {
            pending.extend(node.edges().iter().rev().flatten().cloned());
        }
    }
    exits
}

/// Tells an edge from all others.
pub(crate) fn identity(edge: &Edge) -> (u64, usize) {
    (edge.node.sequence(), edge.output)
}

/// The file and line of the user's call that recorded the node.
pub(crate) fn place(node: &Node) -> Option<String> {
    node.note().location.map(|place| format!("{}:{}", place.file(), place.line()))
}

/// The node's name, with the user's call that recorded it.
pub(crate) fn name_and_place(node: &Node) -> String {
    place(node).map_or_else(|| node.name().to_owned(), |at| format!("{} at {at}", node.name()))
}
