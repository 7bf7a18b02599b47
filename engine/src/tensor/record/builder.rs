//! Records an op in the graph: for each input, what to save and how to get its gradient.

use std::sync::Arc;

use rushlight_autograd::{Edges, is_grad_enabled};
use rushlight_dense::Array;
use rushlight_sparse::circuit::Step;
use smallvec::SmallVec;

use super::rule::{Backward, Joint, JointFormula, Kind, PerInput, Save, Saved, Shortcut, Together};
use super::{Derivative, Edge, Node, Partial, Slot, scope};
use crate::tensor::Data;
use crate::{Result, Tensor};

/// The result of a primitive op, on its way into the graph.
///
/// ```text
/// Record::new(product)
///     .input(a, [b], |grad, [b]| grad.mul(b))
///     .input(b, [a], |grad, [a]| grad.mul(a))
///     .finish()
/// ```
///
/// A formula is written with differentiable ops, which gives higher orders. It must not capture a
/// tensor that requires a gradient: it lists those to be saved.
pub(crate) struct Record {
    data: Data,
    records: bool,
    edges: Edges<Tensor>,
    rule: PerInput,
}

impl Record {
    #[inline]
    pub(crate) fn new(data: impl Into<Data>) -> Self {
        let data = data.into();
        let records = is_grad_enabled() && data.dtype().is_float();
        Self { data, records, edges: Edges::new(), rule: PerInput::default() }
    }

    /// Adds the next input. Nothing is saved unless it needs a gradient.
    #[inline(always)]
    pub(crate) fn input<'a, const N: usize>(
        self,
        input: impl Into<Option<&'a Tensor>>,
        saves: [&dyn Save; N],
        formula: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        self.input_in_place(input, saves, move |gradient, saved| formula(&gradient, saved))
    }

    /// [`input`](Self::input) with a formula that takes the gradient over, and so can reuse its
    /// buffer if nothing else holds that.
    #[inline(always)]
    pub(crate) fn input_in_place<'a, const N: usize>(
        mut self,
        input: impl Into<Option<&'a Tensor>>,
        saves: [&dyn Save; N],
        formula: impl Fn(Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        if self.push_input(input.into()) {
            let formula = Box::new((self.save_each(saves), formula));
            self.rule.inputs.push(Some(formula));
        }
        self
    }

    /// Adds the edge of `input`. Returns whether it has one, and so is still to get its formula.
    fn push_input(&mut self, input: Option<&Tensor>) -> bool {
        let edge = input.filter(|_| self.records).and_then(Tensor::edge);
        let has_edge = edge.is_some();
        self.edges.push(edge);
        if !has_edge {
            self.rule.inputs.push(None);
        }
        has_edge
    }

    fn save_each<const N: usize>(&self, saves: [&dyn Save; N]) -> [Saved; N] {
        std::array::from_fn(|nth| self.save(saves[nth]))
    }

    fn save(&self, value: &dyn Save) -> Saved {
        let saved = value.save(&self.data);
        saved.data().stored().inspect(|values| values.expect_another_read());
        saved
    }

    /// Adds a faster way to the gradients of the first two inputs, for a pass that needs both and
    /// is not recorded. It gets what each of them saved.
    pub(crate) fn both_at_once(
        mut self,
        formula: impl Fn(&Tensor, [&[Tensor]; 2]) -> Result<[Tensor; 2]> + Send + Sync + 'static,
    ) -> Self {
        self.rule.shortcut = self.records.then(|| Shortcut::BothAtOnce(Box::new(formula)));
        self
    }

    /// For an op that selects a part of its only input: adds a faster way for a pass that has a
    /// gradient of that input already. `add` gets the output's gradient, and adds the input's to that
    /// one; of sparse gradients it gets the values. `select` is the op itself, for higher orders.
    pub(crate) fn adding_in_place(
        mut self,
        select: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
        add: impl Fn(&Array, &mut Array) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.rule.shortcut = self.records.then(|| Shortcut::AddInPlace(Arc::new((select, add))));
        self
    }

    /// The result, with a node if any input needs a gradient.
    pub(crate) fn finish(self) -> Result<Tensor> {
        let edge = self.edges.iter().any(Option::is_some).then(|| {
            let node = new_node(self.edges, Slot::of(&self.data), self.rule);
            Edge { node: Arc::new(node), output: 0 }
        });
        Ok(Tensor::with_edge(self.data, edge))
    }

    /// [`finish`](Self::finish) for an op that knows its derivative.
    #[inline]
    pub(crate) fn finish_as(self, derivative: impl FnOnce() -> Derivative) -> Result<Tensor> {
        let result = self.finish()?;
        result.annotate(derivative);
        Ok(result)
    }

    /// [`finish`](Self::finish) for the sum of two `terms`, or with `subtracts` their difference.
    #[inline]
    pub(crate) fn finish_sum(self, [a, b]: [&Tensor; 2], subtracts: bool) -> Result<Tensor> {
        self.finish().inspect(|sum| {
            sum.annotate(|| {
                let second = [Step::expand(b.shape(), sum.shape())].into_iter();
                let second = second.chain(subtracts.then_some(Step::Negate)).collect();
                Derivative::Partials(vec![Partial::added(a, sum.shape()), Partial::Moves(second)])
            });
        })
    }

    /// [`finish`](Self::finish) for an op that is [pointwise](Derivative::Pointwise).
    pub(crate) fn finish_pointwise(self) -> Result<Tensor> {
        self.finish_as(|| Derivative::Pointwise)
    }
}

#[inline(always)]
pub(super) fn new_node(edges: Edges<Tensor>, slot: Slot, rule: PerInput) -> Node {
    let name = scope::node_name().expect("a `Record` is finished inside `op`");
    let rule = Backward(Kind::PerInput(rule));
    Node::new(name, edges, SmallVec::from_buf([slot]), Some(rule), scope::note())
}

/// Records an op with several outputs, or one whose inputs' gradients share their work.
///
/// The node is called `name`, unless an [`op`](super::op()) around it has named it.
pub(crate) fn record_joint(
    name: &'static str,
    inputs: &[&Tensor],
    outputs: Vec<Data>,
    saves: (&[&Tensor], bool),
    formula: impl Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Vec<Tensor> {
    record_on_edges(name, edges_of(inputs), outputs, saves, Box::new(formula))
}

pub(super) fn edges_of(inputs: &[&Tensor]) -> Edges<Tensor> {
    inputs.iter().map(|input| input.edge()).collect()
}

/// [`record_joint`] for inputs of which only the edges are at hand.
pub(crate) fn record_on_edges(
    name: &'static str,
    edges: Edges<Tensor>,
    outputs: Vec<Data>,
    (saves, saves_outputs): (&[&Tensor], bool),
    formula: Box<JointFormula>,
) -> Vec<Tensor> {
    if !is_grad_enabled() || edges.iter().all(Option::is_none) {
        return outputs.into_iter().map(Tensor::constant).collect();
    }
    let saved = saves.iter().map(|tensor| Saved::Input(tensor.data().into_owned(), tensor.edge()));
    let kept = outputs.iter().enumerate().filter(|_| saves_outputs);
    let saved =
        saved.chain(kept.map(|(output, data)| Saved::Output(data.clone(), output))).collect();
    let rule = Backward(Kind::Together(Together { saved, formula }));
    let slots = outputs.iter().map(Slot::of).collect();
    let name = scope::node_name().unwrap_or(name);
    let node = Arc::new(Node::new(name, edges, slots, Some(rule), scope::note()));
    let restore = |(output, data)| Saved::Output(data, output).restore(&node);
    outputs.into_iter().enumerate().map(restore).collect()
}
