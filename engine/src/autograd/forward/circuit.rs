//! Lays a tape out as a circuit, which says where its numbers go.

use std::sync::Arc;

use rushlight_dense::shape;
use rushlight_sparse::circuit::{Circuit, Link, Step};

use super::Tape;
use super::tape::{Stage, slope_times};
use crate::tensor::{Derivative, Node, Partial, Slot};
use crate::{Result, Tensor};

/// How many backward rules, one inside another, are looked into. A rule that is made of its own op,
/// as that of a solve is, runs this often before it counts as dense.
const RULE_DEPTH: usize = 2;

/// The circuit of a tape, and where the factors of its links come from.
pub(crate) struct Wiring {
    pub(crate) circuit: Circuit,
    /// For each link, its node and the number of its input.
    origins: Vec<(Arc<Node>, usize)>,
}

fn size_of(slot: &Slot) -> Result<usize> {
    shape::count(&slot.stored_shape()?)
}

impl Wiring {
    /// That of a tape with one variable and one output.
    pub(crate) fn new(tape: &Tape) -> Result<Self> {
        let mut wiring = Self::of_stages(tape, RULE_DEPTH)?;
        let (output, place) = &tape.outputs[0];
        wiring.circuit.output =
            place.map_or_else(|| wiring.add_place(size_of(&output.slot())), Ok)?;
        Ok(wiring)
    }

    /// The factors of a link, as a vector.
    pub(crate) fn factors(&self, link: usize) -> Result<Tensor> {
        let (node, input) = &self.origins[link];
        let factors = match node.note().derivative.get() {
            Some(Derivative::Partials(partials)) => match &partials[*input] {
                Partial::Linear { factors: Some(factors), .. } => factors()?,
                _ => unreachable!("only a link with factors scales"),
            },
            _ => {
                let slot = &node.slots()[0];
                slope_times(node, *input, slot.filled(1.)?)?.map_or_else(|| slot.filled(0.), Ok)?
            }
        };
        let shape = self.circuit.links[link].steps.iter().find_map(|step| match step {
            Step::Scale(shape) | Step::Mask(shape) => Some(shape),
            _ => None,
        });
        let shape = shape.expect("a link with factors scales");
        factors.expand_to(shape)?.view_as(&[shape.iter().product()])
    }

    /// The places of the tape, and the links of its stages. A node that knows no derivative is
    /// seen through its backward rule, to this `depth`, and is dense beyond.
    fn of_stages(tape: &Tape, depth: usize) -> Result<Self> {
        let sizes = tape.slots().map(size_of).collect::<Result<_>>()?;
        let mut wiring = Self { circuit: Circuit { sizes, ..Circuit::default() }, origins: vec![] };
        for stage in &tape.stages {
            let is_known = !matches!(stage.derivative(), None | Some(Derivative::Custom(_)));
            if is_known || stage.node.is_composite() {
                wiring.add_known(stage)?;
            } else if !(depth > 0 && wiring.add_transposed(tape, stage, depth - 1)?) {
                wiring.add_dense(stage)?;
            }
        }
        Ok(wiring)
    }

    fn add_place(&mut self, size: Result<usize>) -> Result<usize> {
        self.circuit.sizes.push(size?);
        Ok(self.circuit.sizes.len() - 1)
    }

    fn add_link(&mut self, mut link: Link, node: &Arc<Node>, input: usize) {
        link.steps.retain(|step| !step.is_identity());
        self.circuit.links.push(link);
        self.origins.push((node.clone(), input));
    }

    fn add_known(&mut self, stage: &Stage) -> Result<()> {
        let (shape, mut joined) = (&stage.node.slots()[0].shape, (0, 0));
        for (input, from) in stage.placed_inputs() {
            let (steps, is_exact) = match stage.derivative() {
                None | Some(Derivative::Custom(_)) => (Vec::new(), true),
                Some(Derivative::Zero) => continue,
                Some(Derivative::Split(dim)) => {
                    self.add_split(stage, from, *dim);
                    continue;
                }
                Some(kind @ (Derivative::Pointwise | Derivative::Choice)) => {
                    let scale =
                        if matches!(kind, Derivative::Choice) { Step::Mask } else { Step::Scale };
                    let broadcast = Step::expand(&stage.edge(input).slot().shape, shape);
                    (vec![broadcast, scale(shape.clone())], true)
                }
                Some(Derivative::Mixes(groups)) => {
                    let [own, result] =
                        [stage.edge(input).slot(), &stage.node.slots()[0]].map(Slot::stored_shape);
                    let groups = &groups[input];
                    (vec![Step::sum_to(&own?, groups), Step::expand(groups, &result?)], false)
                }
                Some(Derivative::Join(dim, lens)) => {
                    joined = (input, joined.1 + lens[joined.0..input].iter().sum::<usize>());
                    (vec![Step::narrow(shape, *dim, joined.1, lens[input]).t()], true)
                }
                Some(Derivative::Partials(partials)) => match &partials[input] {
                    Partial::Moves(steps) => (steps.clone(), true),
                    Partial::Linear { steps, factors, .. } => (steps()?, factors.is_some()),
                },
            };
            self.add_link(Link { from, to: stage.first, steps, is_exact }, &stage.node, input);
        }
        Ok(())
    }

    fn add_split(&mut self, stage: &Stage, from: usize, dim: usize) {
        let (whole, mut start) = (&stage.edge(0).slot().shape, 0);
        for (to, part) in (stage.first..).zip(stage.node.slots()) {
            let steps = vec![Step::narrow(whole, dim, start, part.shape[dim])];
            self.add_link(Link { from, to, steps, is_exact: true }, &stage.node, 0);
            start += part.shape[dim];
        }
    }

    /// Adds the circuit of the node's backward rule, run the other way, if that can be recorded.
    fn add_transposed(&mut self, tape: &Tape, stage: &Stage, depth: usize) -> Result<bool> {
        let Some(transpose) = tape.transpose_if_any(stage)? else { return Ok(false) };
        let [seeds, gradients] = [&transpose.seeds, &transpose.gradients]
            .map(|list| list.iter().map(|(_, tensor)| tensor).collect::<Vec<_>>());
        let rule = Tape::new(&seeds, &gradients);
        let Self { circuit, origins } = Self::of_stages(&rule, depth)?;
        let (node, offset) = (&stage.node, self.circuit.sizes.len());
        let plain = |from, to| Link { from, to, steps: Vec::new(), is_exact: true };

        self.circuit.sizes.extend(circuit.sizes);
        for (&(input, _), (_, place)) in transpose.gradients.iter().zip(&rule.outputs) {
            if let (Some(from), Some(to)) = (stage.inputs[input], place) {
                self.add_link(plain(from, offset + to), node, input);
            }
        }
        for (link, (node, input)) in circuit.links.into_iter().zip(origins).rev() {
            let link = Link { from: offset + link.from, to: offset + link.to, ..link };
            self.add_link(link.t(), &node, input);
        }
        for (place, (output, _)) in transpose.seeds.iter().enumerate() {
            self.add_link(plain(offset + place, stage.first + output), node, 0);
        }
        Ok(true)
    }

    /// Lets every output number depend on every input number.
    fn add_dense(&mut self, stage: &Stage) -> Result<()> {
        let hub = self.add_place(Ok(1))?;
        let outputs = (stage.first..).take(stage.node.slots().len()).map(|to| (hub, to));
        for (from, to) in stage.placed_inputs().map(|(_, from)| (from, hub)).chain(outputs) {
            let [read, written] = [from, to].map(|place| self.circuit.sizes[place]);
            let steps = vec![Step::sum_to(&[read], &[1]), Step::expand(&[1], &[written])];
            self.add_link(Link { from, to, steps, is_exact: false }, &stage.node, 0);
        }
        Ok(())
    }
}
