//! Nodes, and the edges between them.

use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard, RwLock};
use smallvec::SmallVec;

use crate::release::release;
use crate::{Refusal, Value};

static NEXT_SEQUENCE: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// The number of nodes that exist in this process.
pub fn live_nodes() -> usize {
    let dropped = DROPPED.load(Relaxed);
    next_sequence().saturating_sub(dropped) as usize
}

/// Above the [sequence](Node::sequence) of every node so far, and at most that of the next one.
#[inline]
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
pub trait Rule<V: Value>: Send + Sync + 'static {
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
        self.node.observers().sinks.push((self.output, sink));
    }

    /// Runs `hook` on this output's gradient, after the hooks added before it.
    pub fn add_hook(&self, hook: Hook<V>) {
        self.node.observers().hooks.push((self.output, hook));
    }
}

#[derive(Clone)]
pub(crate) struct Observers<V: Value> {
    pub(crate) hooks: Vec<(usize, Hook<V>)>,
    pub(crate) sinks: Vec<(usize, Weak<dyn Sink<V>>)>,
}

impl<V: Value> Default for Observers<V> {
    fn default() -> Self {
        Self { hooks: Vec::new(), sinks: Vec::new() }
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
    /// `None` for a leaf. No one waits for this lock: the pass that writes is freeing the rule.
    rule: RwLock<Option<V::Rule>>,
    /// Whether a pass has freed the rule, or the leaf has retired.
    is_spent: AtomicBool,
    observers: OnceLock<Box<Mutex<Observers<V>>>>,
}

impl<V: Value> Node<V> {
    /// A node with an input for each edge and an output for each slot. A leaf has no rule.
    #[inline(always)]
    pub fn new(
        name: &'static str,
        edges: Edges<V>,
        slots: SmallVec<[V::Slot; 1]>,
        rule: Option<V::Rule>,
        note: V::Note,
    ) -> Self {
        let sequence = NEXT_SEQUENCE.fetch_add(1, Relaxed);
        let (rule, is_spent, observers) = (RwLock::new(rule), false.into(), OnceLock::new());
        let height = edges.iter().flatten().map(|edge| edge.node.height + 1).max().unwrap_or(0);
        Self {
            name,
            sequence,
            height,
            edges,
            shown_edges: None,
            slots,
            note,
            rule,
            is_spent,
            observers,
        }
    }

    /// Makes this node stand for a composite op whose inputs are `edges`.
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

    /// Whether this node stands for a composite op, and passes its gradient on as it is.
    pub fn is_composite(&self) -> bool {
        self.shown_edges.is_some()
    }

    /// Runs the rule outside any pass, and keeps it.
    pub fn pull_back(
        self: &Arc<Self>,
        gradients: Gradients<V>,
        needed: &[bool],
    ) -> Result<Gradients<V>, V::Error> {
        self.run_rule(true, |rule| rule.apply(self, gradients, needed))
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
        self.with_rule(Rule::saved_bytes).unwrap_or(0)
    }

    /// Why no pass can go through the node any more, if none can.
    pub fn refusal(&self) -> Option<Refusal> {
        let reason = if self.is_leaf() { Refusal::Retired } else { Refusal::Freed };
        self.is_spent.load(Relaxed).then_some(reason)
    }

    /// Shows `look` the rule of a node that is not a leaf.
    fn with_rule<R>(&self, look: impl FnOnce(&V::Rule) -> R) -> Result<R, Refusal> {
        let rule = self.rule.try_read().filter(|_| self.refusal().is_none());
        rule.as_deref().and_then(Option::as_ref).map(look).ok_or(Refusal::Freed)
    }

    /// Runs `body` on the rule. Unless that fails or it `retains`, the rule is then freed.
    #[inline]
    pub(crate) fn run_rule<R>(
        &self,
        retains: bool,
        body: impl FnOnce(&V::Rule) -> Result<R, V::Error>,
    ) -> Result<R, V::Error> {
        // If another pass is running the rule, it goes with the node.
        let mut own = if retains { None } else { self.rule.try_write() };
        let shared = if own.is_none() { self.rule.try_read() } else { None };
        let rule = own.as_deref().or(shared.as_deref()).and_then(Option::as_ref);
        let Some(rule) = rule.filter(|_| self.refusal().is_none()) else {
            return Err(V::refuse(Refusal::Freed, self));
        };
        let result = body(rule)?;
        if !retains {
            self.is_spent.store(true, Relaxed);
        }
        if let Some(rule) = &mut own {
            **rule = None;
        }
        Ok(result)
    }

    fn observers(&self) -> MutexGuard<'_, Observers<V>> {
        self.observers.get_or_init(Box::default).lock()
    }

    /// A copy of the hooks and sinks, so that no lock is held while they run.
    pub(crate) fn present_observers(&self) -> Option<Observers<V>> {
        self.observers.get().map(|observers| observers.lock().clone())
    }

    /// Hands this leaf's hooks and sinks to `successor`. Later passes that reach it are refused.
    pub fn retire(&self, successor: &Self) {
        self.is_spent.store(true, Relaxed);
        *successor.observers() = take(&mut *self.observers());
    }

    /// Removes `hook` from this node.
    pub fn remove_hook(&self, hook: &Hook<V>) {
        self.observers().hooks.retain(|(_, other)| !Arc::ptr_eq(other, hook));
    }
}

impl<V: Value> Drop for Node<V> {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
        release((self.rule.get_mut().take(), self.shown_edges.take(), take(&mut self.edges)));
    }
}
