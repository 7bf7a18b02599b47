//! Nodes, and the edges between them.

use std::mem::take;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::release::release;
use crate::{Refusal, Value};

static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);

/// The number of nodes that exist in this process.
pub fn live_nodes() -> usize {
    LIVE.load(Relaxed)
}

/// Above the [sequence](Node::sequence) of every node so far, and at most that of the next one.
pub fn next_sequence() -> u64 {
    NEXT_SEQUENCE.load(Relaxed)
}

/// One gradient for each input or output of a node. `None` stands for zero.
pub type Gradients<V> = SmallVec<[Option<V>; 2]>;

/// One edge for each input of a node. `None` where the input needs no gradient.
pub type Edges<V> = SmallVec<[Option<Edge<V>>; 2]>;

/// Sees a gradient once it is complete, and returns the one to go on with.
pub type Hook<V> = Arc<dyn Fn(V) -> Result<V, <V as Value>::Error> + Send + Sync>;

/// Turns the gradients of a node's outputs into those of its inputs.
pub trait Rule<V: Value>: Send + Sync {
    /// Computes the gradient of each input that is `needed`.
    fn apply(
        &self,
        node: &Arc<Node<V>>,
        gradients: Gradients<V>,
        needed: &[bool],
    ) -> Result<Gradients<V>, V::Error>;

    /// For a node with one input: adds that input's gradient to the `total` that it has so far, if
    /// the rule has a faster way to do so. Returns whether it had.
    fn add_to(&self, _: &Arc<Node<V>>, _: &Gradients<V>, _total: &mut V) -> Result<bool, V::Error> {
        Ok(false)
    }

    /// The size of the values that the rule keeps alive.
    fn saved_bytes(&self) -> usize;
}

/// Collects the gradients that [`backward`](crate::backward) finds for one slot.
pub trait Sink<V: Value>: Send + Sync {
    /// Takes the gradient of one pass.
    fn receive(&self, gradient: V) -> Result<(), V::Error>;
}

/// Points at one output of a node.
#[derive(Clone)]
pub struct Edge<V: Value> {
    /// The node that made the value.
    pub node: Arc<Node<V>>,
    /// Which of its outputs the value is.
    pub output: usize,
}

impl<V: Value> Edge<V> {
    /// The description of the output.
    pub fn slot(&self) -> &V::Slot {
        &self.node.slots[self.output]
    }

    /// Sends this output's gradients to `sink`, for as long as that lives.
    ///
    /// The reference is weak because a gradient's own graph may lead back to this node.
    pub fn add_sink(&self, sink: Weak<dyn Sink<V>>) {
        self.node.state.lock().observers().sinks.push((self.output, sink));
    }

    /// Runs `hook` on this output's gradient, after the hooks added before it.
    pub fn add_hook(&self, hook: Hook<V>) {
        self.node.state.lock().observers().hooks.push((self.output, hook));
    }
}

#[derive(Clone)]
pub(crate) struct Observers<V: Value> {
    pub(crate) hooks: Vec<(usize, Hook<V>)>,
    pub(crate) sinks: Vec<(usize, Weak<dyn Sink<V>>)>,
}

/// What changes over a node's life.
#[derive(Clone)]
pub(crate) struct State<V: Value> {
    /// `Ok(None)` for a leaf.
    pub(crate) rule: Result<Option<Arc<dyn Rule<V>>>, Refusal>,
    pub(crate) observers: Option<Box<Observers<V>>>,
}

impl<V: Value> State<V> {
    fn observers(&mut self) -> &mut Observers<V> {
        self.observers.get_or_insert_with(|| Box::new(Observers { hooks: vec![], sinks: vec![] }))
    }
}

/// One recorded op, or one leaf.
pub struct Node<V: Value> {
    name: &'static str,
    sequence: u64,
    /// The length of the longest path to a leaf.
    pub(crate) height: usize,
    edges: Edges<V>,
    shown_edges: Option<Box<Edges<V>>>,
    slots: SmallVec<[V::Slot; 1]>,
    note: V::Note,
    pub(crate) state: Mutex<State<V>>,
}

impl<V: Value> Node<V> {
    /// A node with an input for each edge and an output for each slot. A leaf has no rule.
    pub fn new(
        name: &'static str,
        edges: Edges<V>,
        slots: SmallVec<[V::Slot; 1]>,
        rule: Option<Arc<dyn Rule<V>>>,
        note: V::Note,
    ) -> Self {
        LIVE.fetch_add(1, Relaxed);
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        let state = Mutex::new(State { rule: Ok(rule), observers: None });
        let height = edges.iter().flatten().map(|edge| edge.node.height + 1).max().unwrap_or(0);
        Self { name, sequence, height, edges, shown_edges: None, slots, note, state }
    }

    /// Makes this node the face of a composite op whose inputs are `edges`.
    ///
    /// The pass still runs the nodes in between, so a composite has gradients of any order.
    pub fn showing(mut self, edges: Edges<V>) -> Self {
        self.shown_edges = Some(Box::new(edges));
        self
    }

    /// PyTorch's name for the node.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Unique, and larger than that of every node that this one leads to.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The edges that the pass follows.
    pub fn edges(&self) -> &[Option<Edge<V>>] {
        &self.edges
    }

    /// The edges that a user sees: they skip the inside of a composite op.
    pub fn shown_edges(&self) -> &[Option<Edge<V>>] {
        self.shown_edges.as_deref().unwrap_or(&self.edges)
    }

    /// Whether this node is the face of a composite op, and passes its gradient on as it is.
    pub fn is_face(&self) -> bool {
        self.shown_edges.is_some()
    }

    /// Runs the rule outside any pass, and keeps it.
    pub fn pull_back(
        self: &Arc<Self>,
        gradients: Gradients<V>,
        needed: &[bool],
    ) -> Result<Gradients<V>, V::Error> {
        let rule = self.state.lock().rule.clone().map_err(|reason| V::refuse(reason, self))?;
        rule.map_or(Ok(Gradients::new()), |rule| rule.apply(self, gradients, needed))
    }

    /// The descriptions of the outputs.
    pub fn slots(&self) -> &[V::Slot] {
        &self.slots
    }

    /// What the node remembers about the call that made it.
    pub fn note(&self) -> &V::Note {
        &self.note
    }

    /// Whether the node ends the graph.
    pub fn is_leaf(&self) -> bool {
        self.edges.is_empty()
    }

    /// The size of the values that the node keeps alive.
    pub fn saved_bytes(&self) -> usize {
        match &self.state.lock().rule {
            Ok(Some(rule)) => rule.saved_bytes(),
            _ => 0,
        }
    }

    /// Hands this leaf's hooks and sinks to `successor`. Later passes that reach it are refused.
    pub fn retire(&self, successor: &Self) {
        let retired = State { rule: Err(Refusal::Retired), observers: None };
        let state = std::mem::replace(&mut *self.state.lock(), retired);
        successor.state.lock().observers = state.observers;
    }

    /// Removes `hook` from this node.
    pub fn remove_hook(&self, hook: &Hook<V>) {
        self.state.lock().observers().hooks.retain(|(_, other)| !Arc::ptr_eq(other, hook));
    }
}

impl<V: Value> Drop for Node<V> {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Relaxed);
        let rule = std::mem::replace(&mut self.state.get_mut().rule, Ok(None));
        release((rule, self.shown_edges.take(), take(&mut self.edges)));
    }
}
