//! Records an op in the graph: for each input, what to save and how to get its gradient.

use std::sync::Arc;

use rushlight_autograd::{Edges, Gradients, Rule, is_grad_enabled};
use rushlight_dense::Array;
use smallvec::{SmallVec, smallvec};

use super::{Edge, Node, Slot, anomaly, scope};
use crate::tensor::Data;
use crate::{Result, Tensor};

/// A tensor's value and edge at one moment. It holds no handle, so it can't form a cycle or see a
/// leaf change.
pub(crate) enum Saved {
    Input(Data, Option<Edge>),
    /// An edge to the node itself would be a cycle, so it is rebuilt when the rule runs.
    Output(Data, usize),
}

impl Saved {
    fn restore(&self, node: &Arc<Node>) -> Tensor {
        match self {
            Self::Input(data, edge) => Tensor::with_edge(data.clone(), edge.clone()),
            Self::Output(data, output) => {
                let edge =
                    data.dtype().is_float().then(|| Edge { node: node.clone(), output: *output });
                Tensor::with_edge(data.clone(), edge)
            }
        }
    }

    fn data(&self) -> &Data {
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
trait Formula: Send + Sync {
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
        self.1(gradient, &std::array::from_fn(|nth| self.0[nth].restore(node)))
    }
}

/// An input's formula, if it needs a gradient.
type Input = Option<Box<dyn Formula>>;

type BothAtOnce = dyn Fn(&Tensor, [&[Tensor]; 2]) -> Result<[Tensor; 2]> + Send + Sync;
type AddInPlace = dyn Fn(&Array, &mut Array) -> Result<()> + Send + Sync;

/// A faster way than the formulas, for a pass that is not recorded.
enum Shortcut {
    BothAtOnce(Box<BothAtOnce>),
    AddInPlace(Box<AddInPlace>),
}

/// The rule of a node.
pub struct Backward(Kind);

enum Kind {
    PerInput(PerInput),
    Together(Box<dyn Rule<Tensor>>),
}

impl Backward {
    fn as_rule(&self) -> &dyn Rule<Tensor> {
        match &self.0 {
            Kind::PerInput(rule) => rule,
            Kind::Together(rule) => &**rule,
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
struct PerInput {
    inputs: SmallVec<[Input; 2]>,
    shortcut: Option<Shortcut>,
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

impl Rule<Tensor> for PerInput {
    fn apply(
        &self,
        node: &Arc<Node>,
        mut gradients: Gradients<Tensor>,
        needed: &[bool],
    ) -> Result<Gradients<Tensor>> {
        scope::backward_of(node, || {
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
        if let (Some(Shortcut::AddInPlace(add)), Some(gradient)) = (&self.shortcut, &gradients[0])
            && !is_grad_enabled()
            && !anomaly::is_detecting()
            && let [Some(input)] = node.edges()
            && let Some(total) = writable_values(total, input.slot())
        {
            let values =
                gradient.as_sparse().map_or_else(|| gradient.array(), |it| it.values.array())?;
            scope::backward_of(node, || add(&values, total).map(|()| Gradients::new()))?;
            return Ok(true);
        }
        Ok(false)
    }

    fn saved_bytes(&self) -> usize {
        let saved = self.inputs.iter().flatten().flat_map(|formula| formula.saved());
        saved.map(Saved::bytes).sum()
    }
}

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
        let edge = input.into().filter(|_| self.records).and_then(Tensor::edge);
        let formula = edge.is_some().then(|| -> Box<dyn Formula> {
            Box::new((std::array::from_fn(|nth| self.save(saves[nth])), formula))
        });
        self.push(edge, formula);
        self
    }

    fn save(&self, value: &dyn Save) -> Saved {
        let saved = value.save(&self.data);
        saved.data().stored().inspect(|values| values.expect_another_read());
        saved
    }

    fn push(&mut self, edge: Option<Edge>, formula: Input) {
        self.edges.push(edge);
        self.rule.inputs.push(formula);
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

    /// Adds a faster way for a pass that is not recorded and has a gradient of the only input
    /// already. It gets the output's gradient, and adds the input's to that one. Of a sparse
    /// gradient it gets the values.
    pub(crate) fn adding_in_place(
        mut self,
        formula: impl Fn(&Array, &mut Array) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.rule.shortcut = self.records.then(|| Shortcut::AddInPlace(Box::new(formula)));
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
}

#[inline(always)]
fn new_node(edges: Edges<Tensor>, slot: Slot, rule: PerInput) -> Node {
    let name = scope::node_name().expect("a `Record` is finished inside `op`");
    let rule = Backward(Kind::PerInput(rule));
    Node::new(name, edges, SmallVec::from_buf([slot]), Some(rule), scope::note())
}

/// A node on top of the composite `result` that passes its gradient on to `edge`, and shows
/// `inputs` as its own.
pub(super) fn record_face(result: &Tensor, edge: Edge, inputs: &[&Tensor]) -> Tensor {
    let slot = edge.slot().clone();
    let pass_on: Input = Some(Box::new(([], |gradient, _: &[Tensor; 0]| Ok(gradient))));
    let rule = PerInput { inputs: smallvec![pass_on], shortcut: None };
    let node = new_node(smallvec![Some(edge)], slot, rule);
    let node = node.showing(inputs.iter().map(|input| input.edge()).collect());
    Tensor::with_edge(result.data().into_owned(), Some(Edge { node: Arc::new(node), output: 0 }))
}

/// What the formula of [`record_joint`] works from.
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

struct Together<F> {
    saved: Vec<Saved>,
    formula: F,
}

impl<F> Rule<Tensor> for Together<F>
where
    F: Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
{
    fn apply(
        &self,
        node: &Arc<Node>,
        gradients: Gradients<Tensor>,
        needed: &[bool],
    ) -> Result<Gradients<Tensor>> {
        scope::backward_of(node, || {
            let arrived: SmallVec<[bool; 8]> = gradients.iter().map(Option::is_some).collect();
            let gradients = gradients.into_iter().zip(node.slots());
            let gradients =
                gradients.map(|(gradient, slot)| gradient.map_or_else(|| slot.filled(0.), Ok));
            let gradients = gradients.collect::<Result<Vec<_>>>()?;
            let saved: Vec<_> = self.saved.iter().map(|saved| saved.restore(node)).collect();
            Ok((self.formula)(Joint {
                gradients: &gradients,
                arrived: &arrived,
                saved: &saved,
                needed,
            })?
            .into())
        })
    }

    fn saved_bytes(&self) -> usize {
        self.saved.iter().map(Saved::bytes).sum()
    }
}

/// Records an op with several outputs, or one whose inputs' gradients share their work.
///
/// The node is called `name`, unless an [`op`](super::op) around it has named it.
pub(crate) fn record_joint(
    name: &'static str,
    inputs: &[&Tensor],
    outputs: Vec<Data>,
    saves: (&[&Tensor], bool),
    formula: impl Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Vec<Tensor> {
    record_on_edges(
        name,
        inputs.iter().map(|input| input.edge()).collect(),
        outputs,
        saves,
        formula,
    )
}

/// [`record_joint`] for inputs of which only the edges are at hand.
pub(super) fn record_on_edges(
    name: &'static str,
    edges: Edges<Tensor>,
    outputs: Vec<Data>,
    (saves, saves_outputs): (&[&Tensor], bool),
    formula: impl Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Vec<Tensor> {
    if !is_grad_enabled() || edges.iter().all(Option::is_none) {
        return outputs.into_iter().map(Tensor::constant).collect();
    }
    let saved = saves.iter().map(|tensor| Saved::Input(tensor.data().into_owned(), tensor.edge()));
    let kept = outputs.iter().enumerate().filter(|_| saves_outputs);
    let saved =
        saved.chain(kept.map(|(output, data)| Saved::Output(data.clone(), output))).collect();
    let rule = Backward(Kind::Together(Box::new(Together { saved, formula })));
    let slots = outputs.iter().map(Slot::of).collect();
    let name = scope::node_name().unwrap_or(name);
    let node = Arc::new(Node::new(name, edges, slots, Some(rule), scope::note()));
    let restore = |(output, data)| Saved::Output(data, output).restore(&node);
    outputs.into_iter().enumerate().map(restore).collect()
}
