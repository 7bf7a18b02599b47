//! Visiting a graph without running it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Edge, Node};
use crate::Tensor;

/// Each node that `edges` lead to from `roots`, once, and before all nodes that it leads to.
pub(crate) fn nodes_below<'a>(
    roots: impl IntoIterator<Item = &'a Tensor>,
    edges: fn(&Node) -> &[Option<Edge>],
) -> impl Iterator<Item = Arc<Node>> {
    let entry = |edge: &Edge| (edge.node.sequence(), edge.node.clone());
    let mut frontier: BTreeMap<_, _> =
        roots.into_iter().filter_map(Tensor::edge).map(|edge| entry(&edge)).collect();
    std::iter::from_fn(move || {
        let (_, node) = frontier.pop_last()?;
        frontier.extend(edges(&node).iter().flatten().map(entry));
        Some(node)
    })
}

/// The node's name, with the user's call that recorded it.
pub(crate) fn name_and_place(node: &Node) -> String {
    match node.note().location {
        Some(place) => format!("{} at {}:{}", node.name(), place.file(), place.line()),
        None => node.name().to_owned(),
    }
}
