//! The nodes between some variables and some outputs, in the order in which they can run.

use std::cell::OnceCell;
use std::sync::Arc;

use rushlight_autograd::{Gradients, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::modes::enable_grad;
use crate::tensor::{Derivative, Edge, Node, Slot, with_tracing};
use crate::{ErrorKind, Generator, Result, Tensor};

/// Each variable and each output of a node has a *place*, numbered in this order.
pub(crate) struct Tape {
    pub(super) variables: Vec<Edge>,
    pub(super) stages: Vec<Stage>,
    /// Each output, with its place if it depends on a variable.
    pub(super) outputs: Vec<(Tensor, Option<usize>)>,
    /// How often each place is read, by stages or as an output.
    pub(super) readers: Vec<usize>,
}

/// A node that depends on a variable.
pub(super) struct Stage {
    pub(super) node: Arc<Node>,
    /// The places of the inputs that do.
    pub(super) inputs: SmallVec<[Option<usize>; 2]>,
    /// The place of its first output.
    pub(super) first: usize,
    transpose: OnceCell<Result<Transpose>>,
}

/// A node's backward rule, recorded as a function of the gradients that arrive.
pub(super) struct Transpose {
    /// One for each output that is read, and its number.
    pub(super) seeds: Vec<(usize, Tensor)>,
    /// The gradient of each input that has one, and its number.
    pub(super) gradients: Vec<(usize, Tensor)>,
    /// Whether all that the rule gave was recorded. The rest is zero, but maybe only at this point.
    is_whole: bool,
}

impl Tape {
    /// The tape from `variables`, each the only output of its node, to `outputs`. Its order follows
    /// from the graph's shape alone.
    pub(crate) fn new(variables: &[&Tensor], outputs: &[&Tensor]) -> Self {
        let edge = |variable: &Tensor| variable.edge().expect("a variable requires a gradient");
        let variables: Vec<_> = variables.iter().map(|it| edge(it)).collect();
        let sequences = variables.iter().map(|edge| edge.node.sequence());
        let oldest = sequences.clone().min().unwrap_or(u64::MAX);
        // For each node that was visited, its first place if it has one.
        let mut places: FxHashMap<_, _> = sequences.zip((0..).map(Some)).collect();
        let (mut stages, mut readers) = (Vec::new(), vec![0; variables.len()]);
        let read = |edge: Option<&Edge>, places: &FxHashMap<_, _>, readers: &mut [usize]| {
            let first: &Option<usize> = places.get(&edge?.node.sequence())?;
            Some((*first)? + edge?.output).inspect(|&place| readers[place] += 1)
        };

        let ends: Vec<_> = outputs.iter().map(|output| output.edge()).collect();
        let mut pending: Vec<_> = ends.iter().flatten().map(|edge| (&edge.node, false)).collect();
        while let Some((node, has_inputs)) = pending.pop() {
            if node.sequence() < oldest || places.contains_key(&node.sequence()) {
                continue;
            }
            if !has_inputs {
                pending.push((node, true));
                pending.extend(node.edges().iter().rev().flatten().map(|edge| (&edge.node, false)));
                continue;
            }
            let inputs = node.edges().iter().map(|edge| read(edge.as_ref(), &places, &mut readers));
            let inputs: SmallVec<_> = inputs.collect();
            let first = inputs.iter().any(Option::is_some).then_some(readers.len());
            places.insert(node.sequence(), first);
            if let Some(first) = first {
                readers.resize(first + node.slots().len(), 0);
                stages.push(Stage {
                    node: node.clone(),
                    inputs,
                    first,
                    transpose: OnceCell::new(),
                });
            }
        }
        let placed = |(output, end): (&Tensor, &Option<Edge>)| {
            (output.clone(), read(end.as_ref(), &places, &mut readers))
        };
        let outputs = outputs.iter().copied().zip(&ends).map(placed).collect();
        Self { variables, stages, outputs, readers }
    }

    /// The recorded backward rule of `stage`.
    pub(super) fn transpose<'a>(&self, stage: &'a Stage) -> Result<&'a Transpose> {
        let record = || with_tracing(true, || enable_grad(|| stage.record_rule(&self.readers)));
        stage.transpose.get_or_init(record).as_ref().map_err(Clone::clone)
    }

    /// [`transpose`](Self::transpose), or nothing for a rule that can't be recorded as a whole.
    pub(super) fn transpose_if_any<'a>(&self, stage: &'a Stage) -> Result<Option<&'a Transpose>> {
        match self.transpose(stage) {
            Err(error) if error.kind() == ErrorKind::Autograd => Ok(None),
            result => result.map(|transpose| transpose.is_whole.then_some(transpose)),
        }
    }

    /// What each place holds.
    pub(super) fn slots(&self) -> impl Iterator<Item = &Slot> {
        let results = self.stages.iter().flat_map(|stage| stage.node.slots());
        self.variables.iter().map(Edge::slot).chain(results)
    }

    /// The precision of its coarsest dtype.
    pub(crate) fn epsilon(&self) -> f64 {
        self.slots().map(|slot| slot.dtype.epsilon()).fold(0., f64::max)
    }

    /// Whether tangents can go through all nodes.
    pub(crate) fn has_forward_mode(&self) -> Result<bool> {
        for stage in &self.stages {
            let has_rule = !matches!(stage.derivative(), None | Some(Derivative::Mixes(_)));
            if !has_rule && !stage.node.is_composite() && self.transpose_if_any(stage)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Stage {
    pub(super) fn derivative(&self) -> Option<&Derivative> {
        self.node.note().derivative.get()
    }

    pub(super) fn edge(&self, input: usize) -> &Edge {
        self.node.edges()[input].as_ref().expect("an input with a place has an edge")
    }

    /// The numbers and places of the inputs that have one.
    pub(super) fn placed_inputs(&self) -> impl Iterator<Item = (usize, usize)> {
        self.inputs.iter().enumerate().filter_map(|(input, place)| Some((input, (*place)?)))
    }

    fn record_rule(&self, readers: &[usize]) -> Result<Transpose> {
        let (mut seeds, mut arriving) = (Vec::new(), Gradients::new());
        for (output, slot) in self.node.slots().iter().enumerate() {
            arriving.push((readers[self.first + output] > 0).then(|| seed_for(slot)).transpose()?);
            seeds.extend(arriving[output].clone().map(|seed| (output, seed)));
        }
        let needed: Vec<_> = self.inputs.iter().map(Option::is_some).collect();
        let (mut gradients, mut is_whole) = (Vec::new(), true);
        for (input, gradient) in self.node.pull_back(arriving, &needed)?.into_iter().enumerate() {
            match gradient.filter(|_| needed[input]) {
                Some(gradient) if gradient.requires_grad() => {
                    gradients.push((input, laid_out(gradient, self.edge(input))?));
                }
                Some(_) => is_whole = false,
                None => {}
            }
        }
        Ok(Transpose { seeds, gradients, is_whole })
    }
}

/// A variable for a gradient. A rule that leaves the graph is told by a result other than zero, and
/// equal numbers would often give zero.
fn seed_for(slot: &Slot) -> Result<Tensor> {
    let shape = slot.stored_shape()?;
    let numbers = Generator::new(0).scope(|| Tensor::rand(shape, slot.dtype, slot.device))?;
    slot.holding(&numbers)?.to_variable()
}

/// `x` times the slope of the pointwise `node` by one `input`.
pub(super) fn slope_times(node: &Arc<Node>, input: usize, x: Tensor) -> Result<Option<Tensor>> {
    let needed: SmallVec<[_; 4]> = (0..node.edges().len()).map(|nth| nth == input).collect();
    Ok(node.pull_back(Gradients::from_iter([Some(x)]), &needed)?.swap_remove(input))
}

/// `tensor` with the dtype, layout and pattern of what `edge` points at.
pub(super) fn laid_out(tensor: Tensor, edge: &Edge) -> Result<Tensor> {
    let tensor = tensor.conform(edge)?;
    if edge.slot().pattern.is_some() { Ok(tensor) } else { tensor.to_dense() }
}
