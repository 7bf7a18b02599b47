//! Finds the nodes that a backward pass visits.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Edge, Node, Value};

/// The step that an edge leads to, if the pass goes there.
pub(crate) type Link = Option<usize>;

/// A node in a pass.
pub(crate) struct Step<'graph, V: Value> {
    pub(crate) node: &'graph Arc<Node<V>>,
    /// Where the links of its edges are.
    pub(crate) inputs: Range<usize>,
    /// The slots of all steps before it.
    pub(crate) first_slot: usize,
    /// The edges to it whose nodes have not run yet.
    pub(crate) waiting: usize,
}

pub(crate) struct Plan<'graph, V: Value> {
    pub(crate) steps: Vec<Step<'graph, V>>,
    /// Those of the roots, and then those of each step's edges.
    pub(crate) links: Vec<Link>,
    /// The slots of all steps.
    pub(crate) slots: usize,
}

impl<'graph, V: Value> Plan<'graph, V> {
    /// The nodes between `roots` and the sorted `targets`, or all nodes below `roots`. It goes no
    /// further than the first nodes from before sequence `first`.
    pub(crate) fn new(
        roots: &'graph [Edge<V>],
        targets: Option<&[u64]>,
        first: u64,
    ) -> Result<Self, V::Error> {
        let oldest = targets.and_then(|targets| targets.first().copied()).unwrap_or(0);
        let mut plan = Self { steps: Vec::new(), links: Vec::new(), slots: 0 };
        let (mut known, mut next) = (FxHashMap::default(), 0);
        roots.iter().for_each(|root| plan.link(Some(root), oldest, &mut known));
        while let Some(&Step { node, .. }) = plan.steps.get(next) {
            let start = plan.links.len();
            for edge in if node.sequence() >= first { node.edges() } else { &[] } {
                plan.link(edge.as_ref(), oldest, &mut known);
            }
            plan.steps[next].inputs = start..plan.links.len();
            next += 1;
        }
        if let Some(targets) = targets {
            plan.keep_ways_to(targets, roots.len());
        }

        let runs = |step: &&Step<'_, V>| {
            targets.is_none() || plan.links[step.inputs.clone()].iter().any(Option::is_some)
        };
        let refusals = plan.steps.iter().filter(runs);
        let refusals = refusals.filter_map(|step| Some((step.node.refusal()?, step.node)));
        match refusals.min_by_key(|(_, node)| node.sequence()) {
            Some((reason, node)) => Err(V::refuse(reason, node)),
            None => Ok(plan),
        }
    }

    /// Adds the link of `edge`, and a step for its node unless that is `known`.
    #[inline]
    fn link(
        &mut self,
        edge: Option<&'graph Edge<V>>,
        oldest: u64,
        known: &mut FxHashMap<u64, usize>,
    ) {
        let node = edge.map(|edge| &edge.node).filter(|node| node.sequence() >= oldest);
        let link = node.map(|node| {
            let new = self.steps.len();
            // Most nodes are held by this edge alone, so no other leads to them.
            let position = match Arc::strong_count(node) {
                1 => new,
                _ => *known.entry(node.sequence()).or_insert(new),
            };
            if position == new {
                self.steps.push(Step { node, inputs: 0..0, first_slot: self.slots, waiting: 0 });
                self.slots += node.slots().len();
            }
            self.steps[position].waiting += 1;
            position
        });
        self.links.push(link);
    }

    /// Cuts the links to the steps from which no edges lead to one of the sorted `targets`.
    fn keep_ways_to(&mut self, targets: &[u64], roots: usize) {
        let Self { steps, links, .. } = self;
        let mut oldest_first: Vec<(u64, usize)> =
            steps.iter().map(|it| it.node.sequence()).zip(0..).collect();
        oldest_first.sort_unstable();
        let mut is_kept = vec![false; steps.len()];
        let cut = |links: &mut [Link], is_kept: &[bool]| {
            links.iter_mut().for_each(|link| *link = link.filter(|&position| is_kept[position]));
            links.iter().any(Option::is_some)
        };
        for (sequence, position) in oldest_first {
            is_kept[position] = cut(&mut links[steps[position].inputs.clone()], &is_kept)
                || targets.binary_search(&sequence).is_ok();
        }
        cut(&mut links[..roots], &is_kept);
    }
}
