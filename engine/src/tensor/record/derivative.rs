//! What an op says about its derivative, beyond its backward rule.
//!
//! Ops are asked only while a closure is traced, so ordinary recording pays nothing for it. All of
//! this is about a tensor's *stored numbers*: its elements, or the coalesced values of a sparse one.

use std::cell::Cell;
use std::sync::{Arc, OnceLock};

use rushlight_autograd::{release, with_flag};
use rushlight_dense::Dims;
use rushlight_sparse::circuit::Step;

use super::Node;
use crate::{Result, Tensor};

thread_local! {
    static TRACING: Cell<bool> = const { Cell::new(false) };
}

/// Whether the nodes that this thread records are to know their [`Derivative`].
#[inline]
pub(crate) fn is_tracing() -> bool {
    TRACING.get()
}

/// Runs `body` with tracing switched on or off for this thread.
pub(crate) fn with_tracing<R>(traces: bool, body: impl FnOnce() -> R) -> R {
    with_flag(&TRACING, traces, body)
}

/// The tangents of a node's outputs from those of its inputs, each in its tensor's layout.
type JointRule = dyn Fn(&Arc<Node>, &[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

type LinearMap = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

/// How a node's outputs follow its inputs.
pub(crate) enum Derivative {
    /// They don't, but for jumps.
    Zero,
    /// Each element follows those that broadcast to it. The backward formulas multiply by a slope,
    /// so they serve forward too.
    Pointwise,
    /// Pointwise, and where the slope is zero the input is not read, so a NaN there is dropped.
    Choice,
    /// The inputs, of these lengths, are put one after another along a dimension.
    Join(usize, Vec<usize>),
    /// The outputs are the one input's runs along a dimension.
    Split(usize),
    /// The sum of a part for each input.
    Partials(Vec<Partial>),
    /// The only output's numbers follow all of an input's that lie in the same group. For each input
    /// this has the shape of the groups, which broadcasts to both. Tangents come from the backward rule.
    Mixes(Vec<Dims>),
    /// A user's rule. The pattern comes from the backward rule.
    Custom(Box<JointRule>),
}

/// How the only output follows one input.
pub(crate) enum Partial {
    /// By these steps alone, which have no factors.
    Moves(Vec<Step>),
    /// By a rule, whose entries some steps cover.
    Linear {
        rule: Box<LinearMap>,
        steps: Box<dyn Fn() -> Result<Vec<Step>> + Send + Sync>,
        /// The factors of the one [`Step::Scale`], which make the steps the rule itself.
        factors: Option<Box<dyn Fn() -> Result<Tensor> + Send + Sync>>,
    },
}

impl Derivative {
    /// That of an op that only moves the numbers of its one input.
    pub(crate) fn moves(steps: impl IntoIterator<Item = Step>) -> Self {
        Self::Partials(vec![Partial::Moves(steps.into_iter().collect())])
    }
}

impl Partial {
    /// That of a `term` that is broadcast to `shape` and added.
    pub(crate) fn added(term: &Tensor, shape: &[usize]) -> Self {
        Self::Moves(vec![Step::expand(term.shape(), shape)])
    }

    /// A `rule` from the input's tangent to the output's, and `steps` that reach all of its entries
    /// at any point. The closures may hold snapshots of the op's inputs.
    pub(crate) fn linear(
        rule: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
        steps: impl Fn() -> Result<Vec<Step>> + Send + Sync + 'static,
    ) -> Self {
        Self::Linear { rule: Box::new(rule), steps: Box::new(steps), factors: None }
    }

    /// [`linear`](Self::linear) with steps that are the rule itself, given their `factors`.
    pub(crate) fn weighted(
        rule: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
        steps: impl Fn() -> Result<Vec<Step>> + Send + Sync + 'static,
        factors: impl Fn() -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let factors: Box<dyn Fn() -> _ + Send + Sync> = Box::new(factors);
        Self::Linear { rule: Box::new(rule), steps: Box::new(steps), factors: Some(factors) }
    }
}

/// A node's place for its [`Derivative`].
#[derive(Default)]
pub(crate) struct Annotation(OnceLock<Box<Derivative>>);

impl Annotation {
    pub(crate) fn get(&self) -> Option<&Derivative> {
        self.0.get().map(Box::as_ref)
    }

    fn set(&self, derivative: Derivative) {
        self.0.get_or_init(|| Box::new(derivative));
    }
}

impl Drop for Annotation {
    #[inline]
    fn drop(&mut self) {
        // Its snapshots lead on down the graph.
        if let Some(derivative) = self.0.take() {
            release(derivative);
        }
    }
}

impl Tensor {
    /// Tells the node that was just recorded for this tensor its derivative, if that is wanted.
    #[inline]
    pub(crate) fn annotate(&self, derivative: impl FnOnce() -> Derivative) {
        if let Some(node) = self.node_to_annotate() {
            node.note().derivative.set(derivative());
        }
    }

    fn node_to_annotate(&self) -> Option<Arc<Node>> {
        let node = is_tracing().then(|| self.edge())??.node;
        node.note().derivative.get().is_none().then_some(node)
    }
}
