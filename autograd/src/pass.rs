//! The backward pass.
//!
//! A node runs once all its consumers have. Of those that are ready, the one that became so last
//! goes first, and of a node's inputs the one nearest to the leaves, which frees gradients early.
//! That order, and so the order of every sum, follows from the graph's shape alone. It doesn't
//! matter when, or on which threads, the nodes were recorded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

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

/// The nodes from sequence `oldest` on below `roots`, latest first. It stops at those before `first`.
fn reach<V: Value>(roots: &[(Edge<V>, V)], oldest: u64, first: u64) -> Vec<&Arc<Node<V>>> {
    let mut frontier: BTreeMap<u64, &Arc<Node<V>>> =
        roots.iter().map(|(root, _)| (root.node.sequence(), &root.node)).collect();
    let (mut reached, mut next) = (Vec::new(), None);
    while let Some(node) = next.take().or_else(|| frontier.pop_last().map(|(_, node)| node))
        && node.sequence() >= oldest
    {
        for Edge { node: input, .. } in
            node.edges().iter().flatten().filter(|_| node.sequence() >= first)
        {
            // Most ops take the result of the one before, which needs no detour through the map.
            if input.sequence() + 1 == node.sequence() && !frontier.contains_key(&input.sequence())
            {
                next = Some(input);
            } else {
                frontier.insert(input.sequence(), input);
            }
        }
        reached.push(node);
    }
    reached
}

/// For each edge of a node, the step that it leads to, if the pass goes there.
type Positions = SmallVec<[Option<usize>; 2]>;

struct Step<V: Value> {
    node: Arc<Node<V>>,
    inputs: Positions,
    /// The edges to it whose nodes have not run yet.
    waiting: usize,
    gradients: Gradients<V>,
}

struct Pass<V: Value> {
    /// Oldest first; `None` once a step has run.
    steps: Vec<Option<Step<V>>>,
    sequences: Vec<u64>,
    /// Nodes with a lower sequence only collect their gradients.
    first: u64,
    /// The steps that wait for nothing: those of the running op, and the others. Each has its
    /// node's height and its position, and the last is next.
    ready: [Vec<(usize, usize)>; 2],
    /// For the running node, which inputs need a gradient.
    needed: Vec<bool>,
}

impl<V: Value> Pass<V> {
    /// Finds the nodes between `roots` and the sorted `targets`, or all nodes below `roots`.
    fn plan(roots: &[(Edge<V>, V)], targets: Option<&[u64]>, first: u64) -> Result<Self, V::Error> {
        let oldest = targets.and_then(|targets| targets.first().copied()).unwrap_or(0);
        let reached = reach(roots, oldest, first);
        let (steps, sequences) =
            (Vec::with_capacity(reached.len()), Vec::with_capacity(reached.len()));
        let mut pass = Self { steps, sequences, first, ready: Default::default(), needed: vec![] };
        for node in reached.into_iter().rev() {
            let sequence = node.sequence();
            let mut inputs = Positions::new();
            for edge in if sequence >= first { node.edges() } else { &[] } {
                inputs.push(edge.as_ref().and_then(|edge| pass.position(edge)));
            }
            let runs =
                sequence >= first && (targets.is_none() || inputs.iter().any(Option::is_some));
            if runs {
                let refusal = node.state.lock().rule.as_ref().err().copied();
                refusal.map_or(Ok(()), |reason| Err(V::refuse(reason, node)))?;
            }
            if runs || targets.is_some_and(|targets| targets.binary_search(&sequence).is_ok()) {
                inputs.iter().flatten().for_each(|&input| pass.step(input).waiting += 1);
                let gradients = smallvec![None; node.slots().len()];
                pass.steps.push(Some(Step { node: node.clone(), inputs, waiting: 0, gradients }));
                pass.sequences.push(sequence);
            }
        }
        Ok(pass)
    }

    fn position(&self, edge: &Edge<V>) -> Option<usize> {
        let sequence = edge.node.sequence();
        // Most ops take the result of the one before.
        if *self.sequences.last()? == sequence {
            return Some(self.sequences.len() - 1);
        }
        self.sequences.binary_search(&sequence).ok()
    }

    fn step(&mut self, position: usize) -> &mut Step<V> {
        self.steps[position].as_mut().expect("a node runs after its consumers")
    }

    fn send(&mut self, position: usize, edge: &Edge<V>, gradient: V) -> Result<(), V::Error> {
        let gradient = gradient.conform(edge)?;
        let total = &mut self.step(position).gradients[edge.output];
        *total = Some(match total.take() {
            Some(earlier) => earlier.accumulate(gradient)?,
            None => gradient,
        });
        Ok(())
    }

    /// Tells `inputs` that their `consumer` has run, or that their seeds have arrived.
    fn release(&mut self, consumer: Option<&Node<V>>, inputs: &Positions) {
        let before = self.ready.each_ref().map(Vec::len);
        for &position in inputs.iter().flatten() {
            let Step { node, waiting, .. } = self.step(position);
            *waiting -= 1;
            if *waiting == 0 {
                let is_other_op = !consumer.is_some_and(|consumer| V::are_one_op(consumer, node));
                let height = node.height;
                self.ready[usize::from(is_other_op)].push((height, position));
            }
        }
        for (stack, before) in self.ready.iter_mut().zip(before) {
            if stack.len() > before + 1 {
                stack[before..].sort_by_key(|&(height, _)| Reverse(height));
            }
        }
    }

    /// Runs the steps, showing `observe` each node's complete gradients.
    fn run(
        mut self,
        roots: Vec<(Edge<V>, V)>,
        retain_graph: bool,
        mut observe: impl FnMut(&Node<V>, &State<V>, &Gradients<V>),
    ) -> Result<(), V::Error> {
        let seeded: Positions = roots.iter().map(|(root, _)| self.position(root)).collect();
        for ((root, seed), &position) in roots.into_iter().zip(&seeded) {
            if let Some(position) = position {
                self.step(position).waiting += 1;
                self.send(position, &root, seed)?;
            }
        }
        self.release(None, &seeded);
        while let Some((_, position)) = self.ready.iter_mut().find_map(Vec::pop) {
            let Step { node, inputs, gradients, .. } =
                self.steps[position].take().expect("a step is ready once");
            if gradients.iter().any(Option::is_some) {
                self.run_node(&node, &inputs, gradients, retain_graph, &mut observe)?;
            }
            self.release(Some(&node), &inputs);
        }
        Ok(())
    }

    fn run_node(
        &mut self,
        node: &Arc<Node<V>>,
        inputs: &Positions,
        mut gradients: Gradients<V>,
        retain_graph: bool,
        observe: &mut impl FnMut(&Node<V>, &State<V>, &Gradients<V>),
    ) -> Result<(), V::Error> {
        // A copy, so that no lock is held while users' hooks and rules run.
        let state = node.state.lock().clone();
        if node.sequence() < self.first {
            observe(node, &state, &gradients);
            return Ok(());
        }
        for (output, hook) in state.observers.iter().flat_map(|observers| &observers.hooks) {
            let edge = Edge { node: node.clone(), output: *output };
            let hooked = gradients[*output].take().map(|old| hook(old)?.conform(&edge));
            gradients[*output] = hooked.transpose()?;
        }
        V::examine(&gradients, node)?;
        observe(node, &state, &gradients);

        self.needed.clear();
        self.needed.extend(inputs.iter().map(Option::is_some));
        if !self.needed.contains(&true) {
            return Ok(());
        }
        let Some(rule) = state.rule.map_err(|reason| V::refuse(reason, node))? else {
            return Ok(());
        };
        let total = match (node.edges(), &inputs[..]) {
            ([Some(edge)], &[Some(at)]) => self.step(at).gradients[edge.output].as_mut(),
            _ => None,
        };
        let results = match total.map(|total| rule.add_to(node, &gradients, total)) {
            Some(Ok(true)) => Gradients::new(),
            Some(Err(error)) => return Err(error),
            _ => rule.apply(node, gradients, &self.needed)?,
        };
        if !retain_graph {
            node.state.lock().rule = Err(Refusal::Freed);
        }
        drop(rule);
        for ((edge, position), result) in node.edges().iter().zip(inputs).zip(results) {
            if let (Some(edge), Some(position), Some(gradient)) = (edge, position, result) {
                self.send(*position, edge, gradient)?;
            }
        }
        Ok(())
    }
}
