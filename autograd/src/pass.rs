//! The backward pass.
//!
//! A node runs once all its consumers have. Of those that are ready, the one that became so last
//! goes first, and of a node's inputs the one nearest to the leaves, which frees gradients early.
//! That order, and so the order of every sum, follows from the graph's shape alone. It doesn't
//! matter when, or on which threads, the nodes were recorded.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::node::Observers;
use crate::plan::{Link, Plan, Step};
use crate::{Edge, Gradients, Node, Rule, Sink, Value};

/// Sends the gradients of `roots` to every sink below them.
///
/// Sinks hear nothing until all rules have run, so a rule that fails changes no gradient.
pub fn backward<V: Value>(roots: Vec<(Edge<V>, V)>, retain_graph: bool) -> Result<(), V::Error> {
    let mut deliveries: Vec<(Arc<dyn Sink<V>>, V)> = Vec::new();
    run(roots, None, 0, retain_graph, &mut |_, observers, gradients| {
        for (output, sink) in observers.iter().flat_map(|observers| &observers.sinks) {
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
    run(roots, Some(&sequences), first, retain_graph, &mut |node, _, gradients| {
        if let Some(found) = wanted.get_mut(&node.sequence()) {
            *found = Some(gradients.clone());
        }
    })?;
    let found = |target: &Edge<V>| wanted[&target.node.sequence()].as_ref()?[target.output].clone();
    Ok(targets.iter().map(found).collect())
}

/// Sees each node's complete gradients.
type Observe<'a, V> = &'a mut dyn FnMut(&Node<V>, Option<&Observers<V>>, &Gradients<V>);

/// Runs the nodes between `roots` and the sorted `targets`, or all nodes below `roots`.
fn run<V: Value>(
    roots: Vec<(Edge<V>, V)>,
    targets: Option<&[u64]>,
    first: u64,
    retain_graph: bool,
    observe: Observe<'_, V>,
) -> Result<(), V::Error> {
    let (roots, seeds): (Vec<_>, Vec<_>) = roots.into_iter().unzip();
    let Plan { steps, links, slots } = Plan::new(&roots, targets, first)?;
    let (totals, ready) = (vec![None; slots], Default::default());
    let mut pass = Pass { steps, totals, ready, needed: Vec::new(), first, retain_graph, observe };
    let seeded = &links[..roots.len()];
    pass.send(roots.iter().map(Some), seeded, &mut seeds.into_iter().map(Some).collect())?;
    pass.release(None, seeded);
    while let Some((_, position)) = pass.ready[0].pop().or_else(|| pass.ready[1].pop()) {
        let Step { node, ref inputs, first_slot, .. } = pass.steps[position];
        let (inputs, mut gradients) = (&links[inputs.clone()], Gradients::new());
        for total in &mut pass.totals[first_slot..][..node.slots().len()] {
            gradients.push(total.take());
        }
        if gradients.iter().any(Option::is_some) {
            pass.run_node(node, inputs, gradients)?;
        }
        pass.release(Some(node), inputs);
    }
    Ok(())
}

struct Pass<'graph, 'a, V: Value> {
    steps: Vec<Step<'graph, V>>,
    /// For each slot of each step, the sum of the gradients that have arrived.
    totals: Vec<Option<V>>,
    /// The steps that wait for nothing: those of the running op, and the others. Each has its
    /// node's height and its position, and the last is next.
    ready: [Vec<(usize, usize)>; 2],
    /// For the running node, which inputs need a gradient.
    needed: Vec<bool>,
    /// Nodes with a lower sequence only collect their gradients.
    first: u64,
    retain_graph: bool,
    observe: Observe<'a, V>,
}

impl<'graph, V: Value> Pass<'graph, '_, V> {
    /// Adds each of the `gradients` to the total at the end of its edge, if the pass goes there.
    #[inline]
    fn send(
        &mut self,
        edges: impl Iterator<Item = Option<&'graph Edge<V>>>,
        links: &[Link],
        gradients: &mut Gradients<V>,
    ) -> Result<(), V::Error> {
        for ((edge, &link), gradient) in edges.zip(links).zip(gradients) {
            if let (Some(edge), Some(position), Some(gradient)) = (edge, link, gradient.take()) {
                let gradient = gradient.conform(edge)?;
                let total = &mut self.totals[self.steps[position].first_slot + edge.output];
                *total = Some(match total.take() {
                    Some(earlier) => earlier.accumulate(gradient)?,
                    None => gradient,
                });
            }
        }
        Ok(())
    }

    /// Tells `inputs` that their `consumer` has run, or that their seeds have arrived.
    #[inline]
    fn release(&mut self, consumer: Option<&Node<V>>, inputs: &[Link]) {
        let before = self.ready.each_ref().map(Vec::len);
        for &position in inputs.iter().flatten() {
            let Step { node, waiting, .. } = &mut self.steps[position];
            *waiting -= 1;
            if *waiting == 0 {
                let is_other_op = !consumer.is_some_and(|consumer| V::are_one_op(consumer, node));
                self.ready[usize::from(is_other_op)].push((node.height, position));
            }
        }
        for (stack, before) in self.ready.iter_mut().zip(before) {
            if stack.len() > before + 1 {
                stack[before..].sort_by_key(|&(height, _)| Reverse(height));
            }
        }
    }

    #[inline]
    fn run_node(
        &mut self,
        node: &'graph Arc<Node<V>>,
        inputs: &[Link],
        mut gradients: Gradients<V>,
    ) -> Result<(), V::Error> {
        let observers = node.present_observers();
        if node.sequence() >= self.first {
            for (output, hook) in observers.iter().flat_map(|observers| &observers.hooks) {
                let edge = Edge { node: node.clone(), output: *output };
                let hooked = gradients[*output].take().map(|old| hook(old)?.conform(&edge));
                gradients[*output] = hooked.transpose()?;
            }
            V::examine(&gradients, node)?;
        }
        (self.observe)(node, observers.as_ref(), &gradients);
        if inputs.iter().all(Option::is_none) {
            return Ok(());
        }

        self.needed.clear();
        inputs.iter().for_each(|input| self.needed.push(input.is_some()));
        let total = match (node.edges(), inputs) {
            ([Some(edge)], &[Some(at)]) => {
                self.totals[self.steps[at].first_slot + edge.output].as_mut()
            }
            _ => None,
        };
        let mut results = node.run_rule(self.retain_graph, |rule| {
            match total.map_or(Ok(false), |total| rule.add_to(node, &gradients, total))? {
                true => Ok(Gradients::new()),
                false => rule.apply(node, gradients, &self.needed),
            }
        })?;
        self.send(node.edges().iter().map(Option::as_ref), inputs, &mut results)
    }
}
