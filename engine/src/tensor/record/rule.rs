//! What a node keeps for the backward pass, and how it runs its formulas.

use std::sync::Arc;

use rushlight_autograd::{Gradients, Rule, is_grad_enabled};
use rushlight_dense::Array;
use smallvec::SmallVec;

use super::{Edge, Node, Slot, anomaly, is_tracing, record_on_edges, scope};
use crate::tensor::{Data, Sparse};
use crate::{Result, Tensor};

/// A recorded pass adds a gradient in place if the total has this many times its numbers. A larger
/// one may be padded without being stored.
const SMALL_PART: usize = 32;

/// A tensor's value and edge at one moment. It holds no handle, so it can't form a cycle or see a
/// leaf change.
pub(crate) enum Saved {
    Input(Data, Option<Edge>),
    /// An edge to the node itself would be a cycle, so it is rebuilt when the rule runs.
    Output(Data, usize),
}

impl Saved {
    pub(super) fn restore(&self, node: &Arc<Node>) -> Tensor {
        match self {
            Self::Input(data, edge) => Tensor::with_edge(data.clone(), edge.clone()),
            Self::Output(data, output) => {
                let edge =
                    data.dtype().is_float().then(|| Edge { node: node.clone(), output: *output });
                Tensor::with_edge(data.clone(), edge)
            }
        }
    }

    pub(super) fn data(&self) -> &Data {
        let (Self::Input(data, _) | Self::Output(data, _)) = self;
        data
    }

    fn bytes(&self) -> usize {
        self.data().stored_bytes()
    }
}

/// Something that a rule may ask for: a tensor, or `&Output`.
pub(crate) trait Save {
    fn save(&self, output: &Data) -> Saved;
}

impl Save for Tensor {
    fn save(&self, _: &Data) -> Saved {
        Saved::Input(self.data().into_owned(), self.edge())
    }
}

/// Stands for the op's own result among what a rule saves.
pub(crate) struct Output;

impl Save for Output {
    fn save(&self, output: &Data) -> Saved {
        Saved::Output(output.clone(), 0)
    }
}

/// The way to one input's gradient. One that saves and captures nothing takes no memory.
pub(super) trait Formula: Send + Sync {
    fn saved(&self) -> &[Saved];
    fn apply(&self, gradient: Tensor, node: &Arc<Node>) -> Result<Tensor>;
}

impl<F, const N: usize> Formula for ([Saved; N], F)
where
    F: Fn(Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync,
{
    fn saved(&self) -> &[Saved] {
        &self.0
    }

    fn apply(&self, gradient: Tensor, node: &Arc<Node>) -> Result<Tensor> {
        self.1(gradient, &restore_each(&self.0, node))
    }
}

/// Apart from [`Formula::apply`], so that it is compiled for each count and not for each formula.
fn restore_each<const N: usize>(saved: &[Saved; N], node: &Arc<Node>) -> [Tensor; N] {
    std::array::from_fn(|nth| saved[nth].restore(node))
}

/// An input's formula, if it needs a gradient.
pub(super) type Input = Option<Box<dyn Formula>>;

type BothAtOnce = dyn Fn(&Tensor, [&[Tensor]; 2]) -> Result<[Tensor; 2]> + Send + Sync;

/// The part of its input that an op selects.
pub(super) trait Selection: Send + Sync {
    /// The same part of another tensor.
    fn of(&self, whole: &Tensor) -> Result<Tensor>;
    fn add(&self, part: &Array, whole: &mut Array) -> Result<()>;
}

impl<S, A> Selection for (S, A)
where
    S: Fn(&Tensor) -> Result<Tensor> + Send + Sync,
    A: Fn(&Array, &mut Array) -> Result<()> + Send + Sync,
{
    fn of(&self, whole: &Tensor) -> Result<Tensor> {
        self.0(whole)
    }

    fn add(&self, part: &Array, whole: &mut Array) -> Result<()> {
        self.1(part, whole)
    }
}

/// A faster way than the formulas.
pub(super) enum Shortcut {
    BothAtOnce(Box<BothAtOnce>),
    AddInPlace(Arc<dyn Selection>),
}

/// The rule of a node.
pub struct Backward(pub(super) Kind);

pub(super) enum Kind {
    PerInput(PerInput),
    Together(Together),
}

impl Backward {
    fn as_rule(&self) -> &dyn Rule<Tensor> {
        match &self.0 {
            Kind::PerInput(rule) => rule,
            Kind::Together(rule) => rule,
        }
    }
}

impl Rule<Tensor> for Backward {
    #[inline]
    fn apply(
        &self,
        node: &Arc<Node>,
        gradients: Gradients<Tensor>,
        needed: &[bool],
    ) -> Result<Gradients<Tensor>> {
        self.as_rule().apply(node, gradients, needed)
    }

    fn add_to(
        &self,
        node: &Arc<Node>,
        gradients: &Gradients<Tensor>,
        total: &mut Tensor,
    ) -> Result<bool> {
        self.as_rule().add_to(node, gradients, total)
    }

    fn saved_bytes(&self) -> usize {
        self.as_rule().saved_bytes()
    }
}

#[derive(Default)]
pub(super) struct PerInput {
    pub(super) inputs: SmallVec<[Input; 2]>,
    pub(super) shortcut: Option<Shortcut>,
}

fn restore_all(saved: &[Saved], node: &Arc<Node>) -> SmallVec<[Tensor; 3]> {
    saved.iter().map(|saved| saved.restore(node)).collect()
}

/// The numbers of the gradient `total`, if it has the form of `slot` and may change in place.
fn writable_values<'a>(total: &'a mut Tensor, slot: &Slot) -> Option<&'a mut Array> {
    if let Some(deferred) = total.data().stored().filter(|values| !values.saves_memory()) {
        deferred.array().ok()?;
    }
    if slot.pattern.is_none() {
        return total.writable_array();
    }
    total.own_sparse()?.values.writable()
}

/// Records `sum` as a whole plus a part that was added at `selection`.
fn record_sum(sum: Data, terms: [Option<Edge>; 2], selection: Arc<dyn Selection>) -> Tensor {
    let formula = Box::new(move |joint: Joint<'_>| {
        let whole = &joint.gradients[0];
        let part = joint.needed[1].then(|| selection.of(whole)).transpose()?;
        Ok(vec![Some(whole.clone()), part])
    });
    record_on_edges("AddBackward0", terms.into(), vec![sum], (&[], false), formula).remove(0)
}

impl Rule<Tensor> for PerInput {
    fn apply(
        &self,
        node: &Arc<Node>,
        mut gradients: Gradients<Tensor>,
        needed: &[bool],
    ) -> Result<Gradients<Tensor>> {
        backward_of(node, || {
            let (mut results, mut gradient) = (Gradients::new(), gradients[0].take());
            if let (Some(Shortcut::BothAtOnce(shortcut)), Some(gradient)) =
                (&self.shortcut, &gradient)
                && let [Some(first), Some(second), ..] = &self.inputs[..]
                && needed.starts_with(&[true; 2])
                && !is_grad_enabled()
            {
                let saved = [first, second].map(|formula| restore_all(formula.saved(), node));
                results.extend(shortcut(gradient, [&saved[0], &saved[1]])?.map(Some));
            }
            // The last formula gets the only handle, so that it may write in place.
            let last = needed.iter().rposition(|&is_needed| is_needed);
            if let Some(shared) =
                gradient.as_ref().filter(|_| needed[..last.unwrap_or(0)].contains(&true))
            {
                shared.data().stored().inspect(|values| values.expect_another_read());
            }
            for (nth, input) in self.inputs.iter().enumerate().skip(results.len()) {
                let Some(formula) = input.as_ref().filter(|_| needed[nth]) else {
                    results.push(None);
                    continue;
                };
                let gradient = if Some(nth) == last { gradient.take() } else { gradient.clone() };
                results.push(gradient.map(|gradient| formula.apply(gradient, node)).transpose()?);
            }
            Ok(results)
        })
    }

    fn add_to(
        &self,
        node: &Arc<Node>,
        gradients: &Gradients<Tensor>,
        total: &mut Tensor,
    ) -> Result<bool> {
        let (Some(Shortcut::AddInPlace(selection)), Some(gradient), [Some(input)]) =
            (&self.shortcut, &gradients[0], node.edges())
        else {
            return Ok(false);
        };
        let add = |total: &mut Array| {
            let values =
                gradient.as_sparse().map_or_else(|| gradient.array(), |it| it.values.array())?;
            backward_of(node, || selection.add(&values, total).map(|()| Gradients::new()))
        };
        if anomaly::is_detecting() {
            return Ok(false);
        }
        if !is_grad_enabled() {
            return Ok(writable_values(total, input.slot()).map(add).transpose()?.is_some());
        }
        // Only forms and sizes decide here, so that fusion has no say in the graph or its sums' order.
        let numel = |x: &Tensor| x.data().stored().map_or(0, |values| values.numel());
        let is_small = (1..=numel(total) / SMALL_PART).contains(&numel(gradient));
        if !is_small || is_tracing() || total.is_sparse() != input.slot().pattern.is_some() {
            return Ok(false);
        }
        let (earlier, mut sum) = (total.edge(), total.data().into_owned());
        let (Data::Dense(values) | Data::Sparse(Sparse { values, .. })) = &mut sum else {
            return Ok(false);
        };
        // The old handle would keep the numbers shared.
        *total = gradient.clone();
        let values = values.array_mut()?;
        if !values.is_writable() {
            *values = values.copy()?;
        }
        add(values)?;
        let terms = [earlier, gradient.edge()];
        *total = scope::in_backward_of(node, || Ok(record_sum(sum, terms, selection.clone())))?;
        Ok(true)
    }

    fn saved_bytes(&self) -> usize {
        let saved = self.inputs.iter().flatten().flat_map(|formula| formula.saved());
        saved.map(Saved::bytes).sum()
    }
}

/// What the formula of [`record_joint`](super::record_joint) works from.
pub(crate) struct Joint<'a> {
    /// One for each output; zeros where none arrived.
    pub(crate) gradients: &'a [Tensor],
    /// For which outputs a gradient arrived.
    pub(crate) arrived: &'a [bool],
    /// The tensors that were listed to be saved, then the outputs if those were.
    pub(crate) saved: &'a [Tensor],
    /// Which inputs need a gradient.
    pub(crate) needed: &'a [bool],
}

pub(crate) type JointFormula = dyn Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// One formula for the gradients of all inputs.
pub(super) struct Together {
    pub(super) saved: Vec<Saved>,
    pub(super) formula: Box<JointFormula>,
}

impl Rule<Tensor> for Together {
    fn apply(
        &self,
        node: &Arc<Node>,
        gradients: Gradients<Tensor>,
        needed: &[bool],
    ) -> Result<Gradients<Tensor>> {
        backward_of(node, || {
            let arrived: &SmallVec<[bool; 8]> = &gradients.iter().map(Option::is_some).collect();
            let gradients = gradients.into_iter().zip(node.slots());
            let gradients =
                gradients.map(|(gradient, slot)| gradient.map_or_else(|| slot.filled(0.), Ok));
            let gradients = &gradients.collect::<Result<Vec<_>>>()?;
            let saved = &restore_all(&self.saved, node);
            Ok((self.formula)(Joint { gradients, arrived, saved, needed })?.into())
        })
    }

    fn saved_bytes(&self) -> usize {
        self.saved.iter().map(Saved::bytes).sum()
    }
}

/// Runs the rule of `node`, and in anomaly mode checks what it gives.
#[inline]
fn backward_of(
    node: &Node,
    body: impl FnOnce() -> Result<Gradients<Tensor>>,
) -> Result<Gradients<Tensor>> {
    scope::in_backward_of(node, || {
        let gradients = body()?;
        anomaly::check_computed(&gradients, node)?;
        Ok(gradients)
    })
}
