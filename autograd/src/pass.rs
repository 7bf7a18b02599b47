//! The backward pass.
//!
//! A node is younger than every node that it leads to, so running the latest node first is a
//! topological order, and the same one on every run.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::smallvec;

use crate::node::State;
use crate::{Edge, Gradients, Node, Refusal, Sink, Value};

/// Sends the gradients of `roots` to every sink below them.
///
/// Sinks hear nothing until all rules have run, so a rule that fails changes no gradient.
pub fn backward<V: Value>(roots: Vec<(Edge<V>, V)>, retain_graph: bool) -> Result<(), V::Error> {
    let mut deliveries: Vec<(Arc<dyn Sink<V>>, V)> = Vec::new();
    Pass::plan(&roots, None, 0)?.run(roots, retain_graph, |_, state, gradients| {
        for (output, sink) in state.observers.iter().flat_map(|observers| &observers.sinks) {
            if let (Some(sink), Some(gradient)) = (sink.upgrade(), &gradients[*output]) {
                deliveries.push((sink, gradient.clone()));
            }
        }
    })?;
    deliveries.into_iter().try_for_each(|(sink, gradient)| sink.receive(gradient))
}

/// Returns the gradient of `roots` at each target, running only the nodes on the way there.
pub fn grad<V: Value>(
    roots: Vec<(Edge<V>, V)>,
    targets: &[Edge<V>],
    retain_graph: bool,
) -> Result<Vec<Option<V>>, V::Error> {
    grad_since(0, roots, targets, retain_graph)
}

/// [`grad`] within the nodes from sequence `first` on.
///
/// An older node collects its gradient, but runs neither its hooks nor its rule: that is left to
/// the pass around this one.
pub fn grad_since<V: Value>(
    first: u64,
    roots: Vec<(Edge<V>, V)>,
    targets: &[Edge<V>],
    retain_graph: bool,
) -> Result<Vec<Option<V>>, V::Error> {
    let mut wanted: BTreeMap<u64, Option<Gradients<V>>> =
        targets.iter().map(|target| (target.node.sequence(), None)).collect();
    let sequences: Vec<u64> = wanted.keys().copied().collect();
    Pass::plan(&roots, Some(&sequences), first)?.run(
        roots,
        retain_graph,
        |node, _, gradients| {
            if let Some(found) = wanted.get_mut(&node.sequence()) {
                *found = Some(gradients.clone());
            }
        },
    )?;
    let found = |target: &Edge<V>| wanted[&target.node.sequence()].as_ref()?[target.output].clone();
    Ok(targets.iter().map(found).collect())
}

struct Step<V: Value> {
    sequence: u64,
    node: Arc<Node<V>>,
    gradients: Gradients<V>,
}

/// The nodes that still have to run, oldest first.
struct Pass<V: Value> {
    steps: Vec<Step<V>>,
    /// Nodes with a lower sequence only collect their gradients.
    first: u64,
}

impl<V: Value> Pass<V> {
    /// Finds the nodes between `roots` and the sorted `targets`, or all nodes below `roots`.
    fn plan(roots: &[(Edge<V>, V)], targets: Option<&[u64]>, first: u64) -> Result<Self, V::Error> {
        let oldest = targets.and_then(|targets| targets.first().copied()).unwrap_or(0);
        let mut frontier: BTreeMap<u64, &Arc<Node<V>>> =
            roots.iter().map(|(root, _)| (root.node.sequence(), &root.node)).collect();
        let mut reached = Vec::new();
        while let Some((_, node)) = frontier.pop_last().filter(|(sequence, _)| *sequence >= oldest)
        {
            let inputs = node.edges().iter().flatten().filter(|_| node.sequence() >= first);
            frontier.extend(inputs.map(|edge| (edge.node.sequence(), &edge.node)));
            reached.push(node);
        }

        let mut pass = Self { steps: Vec::with_capacity(reached.len()), first };
        for node in reached.into_iter().rev() {
            let sequence = node.sequence();
            let leads_on =
                || node.edges().iter().flatten().any(|edge| pass.position(edge).is_some());
            let runs = sequence >= first && (targets.is_none() || leads_on());
            if runs {
                let refusal = node.state.lock().rule.as_ref().err().copied();
                refusal.map_or(Ok(()), |reason| Err(V::refuse(reason, node)))?;
            }
            if runs || targets.is_some_and(|targets| targets.binary_search(&sequence).is_ok()) {
                let gradients = smallvec![None; node.slots().len()];
                pass.steps.push(Step { sequence, node: node.clone(), gradients });
            }
        }
        Ok(pass)
    }

    fn position(&self, edge: &Edge<V>) -> Option<usize> {
        let sequence = edge.node.sequence();
        // Most ops take the result of the one before.
        if self.steps.last()?.sequence == sequence {
            return Some(self.steps.len() - 1);
        }
        self.steps.binary_search_by_key(&sequence, |step| step.sequence).ok()
    }

    fn send(&mut self, position: usize, edge: &Edge<V>, gradient: V) -> Result<(), V::Error> {
        let gradient = gradient.conform(edge)?;
        let total = &mut self.steps[position].gradients[edge.output];
        *total = Some(match total.take() {
            Some(earlier) => earlier.accumulate(gradient)?,
            None => gradient,
        });
        Ok(())
    }

    /// Runs the steps, showing `observe` each node's complete gradients.
    fn run(
        mut self,
        roots: Vec<(Edge<V>, V)>,
        retain_graph: bool,
        mut observe: impl FnMut(&Node<V>, &State<V>, &Gradients<V>),
    ) -> Result<(), V::Error> {
        for (root, seed) in roots {
            if let Some(position) = self.position(&root) {
                self.send(position, &root, seed)?;
            }
        }
        let (mut positions, mut needed) = (Vec::new(), Vec::new());
        while let Some(Step { node, mut gradients, .. }) = self.steps.pop() {
            if gradients.iter().all(Option::is_none) {
                continue;
            }
            // A copy, so that no lock is held while users' hooks and rules run.
            let state = node.state.lock().clone();
            if node.sequence() < self.first {
                observe(&node, &state, &gradients);
                continue;
            }
            for (output, hook) in state.observers.iter().flat_map(|observers| &observers.hooks) {
                let edge = Edge { node: node.clone(), output: *output };
                let hooked = gradients[*output].take().map(|old| hook(old)?.conform(&edge));
                gradients[*output] = hooked.transpose()?;
            }
            V::examine(&gradients, &node)?;
            observe(&node, &state, &gradients);

            positions.clear();
            positions.extend(node.edges().iter().map(|edge| self.position(edge.as_ref()?)));
            needed.clear();
            needed.extend(positions.iter().map(Option::is_some));
            if !needed.contains(&true) {
                continue;
            }
            let Some(rule) = state.rule.map_err(|reason| V::refuse(reason, &node))? else {
                continue;
            };
            let total = match (node.edges(), &positions[..]) {
                ([Some(edge)], &[Some(at)]) => self.steps[at].gradients[edge.output].as_mut(),
                _ => None,
            };
            let results = match total.map(|total| rule.add_to(&node, &gradients, total)) {
                Some(Ok(true)) => Gradients::new(),
                Some(Err(error)) => return Err(error),
                _ => rule.apply(&node, gradients, &needed)?,
            };
            if !retain_graph {
                node.state.lock().rule = Err(Refusal::Freed);
            }
            drop(rule);
            for ((edge, position), result) in node.edges().iter().zip(&positions).zip(results) {
                if let (Some(edge), Some(position), Some(gradient)) = (edge, position, result) {
                    self.send(*position, edge, gradient)?;
                }
            }
        }
        Ok(())
    }
}
