//! Forward mode: one sweep of tangents over a tape.

use rushlight_autograd::is_grad_enabled;
use rushlight_dense::shape;
use rushlight_sparse::circuit::{Selection, Step};

use super::Tape;
use super::tape::{Stage, laid_out, slope_times};
use crate::autograd::pull_back;
use crate::tensor::{Derivative, Edge, Partial, Slot};
use crate::{Result, Tensor};

/// The stored numbers of a tangent. `None` stands for zero.
type Tangent = Option<Tensor>;

impl Tape {
    /// The tangent of each output, in its layout, for a tangent of each variable in any layout.
    /// They are recorded if grad mode is on.
    pub(crate) fn push_forward(&self, tangents: &[Option<&Tensor>]) -> Result<Vec<Tensor>> {
        let (mut places, mut readers) = (Vec::new(), self.readers.clone());
        for (tangent, edge) in tangents.iter().zip(&self.variables) {
            places.push(tangent.map(|it| laid_out(it.snapshot(), edge)?.numbers()).transpose()?);
        }
        places.resize(readers.len(), None);
        for stage in &self.stages {
            let mut read = |place: usize| {
                readers[place] -= 1;
                if readers[place] == 0 { places[place].take() } else { places[place].clone() }
            };
            let inputs: Vec<_> = stage.inputs.iter().map(|it| it.and_then(&mut read)).collect();
            if inputs.iter().any(Option::is_some) {
                let outputs = self.run(stage, inputs).map_err(|it| it.in_op(stage.node.name()))?;
                for (place, tangent) in (stage.first..).zip(outputs) {
                    places[place] = tangent;
                }
            }
        }
        let result = |(output, place): &(Tensor, Option<usize>)| match place
            .and_then(|place| places[place].as_ref())
        {
            Some(numbers) => output.slot().holding(numbers),
            None => output.slot().filled(0.),
        };
        self.outputs.iter().map(result).collect()
    }

    fn run(&self, stage: &Stage, mut inputs: Vec<Tangent>) -> Result<Vec<Tangent>> {
        let slot = &stage.node.slots()[0];
        let total = match stage.derivative() {
            None if stage.node.is_composite() => inputs.swap_remove(0),
            None | Some(Derivative::Mixes(_)) => return self.run_transposed(stage, &inputs),
            Some(Derivative::Custom(rule)) => {
                let outputs = rule(&stage.node, &stage.in_layouts(&inputs)?)?.into_iter();
                let numbers = |(output, tangent): (usize, Option<Tensor>)| {
                    let edge = Edge { node: stage.node.clone(), output };
                    tangent.map(|tangent| laid_out(tangent, &edge)?.numbers()).transpose()
                };
                return outputs.enumerate().map(numbers).collect();
            }
            Some(Derivative::Split(dim)) => {
                let Some(whole) = &inputs[0] else { return Ok(Vec::new()) };
                let lens: Vec<_> = stage.node.slots().iter().map(|it| it.shape[*dim]).collect();
                return Ok(whole.split_with_sizes(&lens, *dim)?.into_iter().map(Some).collect());
            }
            Some(Derivative::Zero) => None,
            Some(Derivative::Pointwise | Derivative::Choice) => {
                sum_over(inputs, |input, tangent| {
                    slope_times(
                        &stage.node,
                        input,
                        tangent.to_dtype(slot.dtype)?.expand_to(&slot.shape)?,
                    )
                })?
            }
            Some(Derivative::Join(dim, lens)) => {
                let part = |(tangent, &len): (Tangent, &usize)| {
                    let shape = shape::resized(&slot.shape, *dim, len);
                    tangent.map_or_else(|| Slot { shape, ..slot.clone() }.filled(0.), Ok)
                };
                let parts = inputs.into_iter().zip(lens).map(part);
                Some(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, *dim)?)
            }
            Some(Derivative::Partials(partials)) => {
                let shape = slot.stored_shape()?;
                sum_over(inputs, |input, tangent| {
                    let part = match &partials[input] {
                        Partial::Moves(steps) => steps.iter().try_fold(tangent, moved)?,
                        Partial::Linear { rule, .. } => rule(&tangent)?,
                    };
                    part.view_as(&shape).map(Some)
                })?
            }
        };
        let fitted = |total: Tensor| total.to_dtype(slot.dtype)?.to_device(slot.device);
        Ok(vec![total.map(fitted).transpose()?])
    }

    /// The backward rule is linear in its seeds, so its own gradient by them is the forward rule.
    fn run_transposed(&self, stage: &Stage, inputs: &[Tangent]) -> Result<Vec<Tangent>> {
        let (transpose, inputs) = (self.transpose(stage)?, stage.in_layouts(inputs)?);
        let roots = transpose.gradients.iter();
        let roots =
            roots.filter_map(|(input, gradient)| Some((gradient, inputs[*input].as_ref()?)));
        let seeds: Vec<_> = transpose.seeds.iter().map(|(_, seed)| seed).collect();
        let (found, mut outputs) =
            (pull_back(roots, &seeds, is_grad_enabled())?, vec![None; stage.node.slots().len()]);
        for ((output, _), tangent) in transpose.seeds.iter().zip(found) {
            outputs[*output] = Some(tangent.numbers()?);
        }
        Ok(outputs)
    }
}

impl Stage {
    fn in_layouts(&self, inputs: &[Tangent]) -> Result<Vec<Option<Tensor>>> {
        let holding = |(input, numbers): (usize, &Tangent)| {
            numbers.as_ref().map(|numbers| self.edge(input).slot().holding(numbers)).transpose()
        };
        inputs.iter().enumerate().map(holding).collect()
    }
}

/// The sum of the `part` of each input that has a tangent.
fn sum_over(
    inputs: Vec<Tangent>,
    part: impl Fn(usize, Tensor) -> Result<Tangent>,
) -> Result<Tangent> {
    let mut total: Tangent = None;
    for (input, tangent) in inputs.into_iter().enumerate() {
        if let Some(part) = tangent.map(|tangent| part(input, tangent)).transpose()?.flatten() {
            total = Some(total.map_or(Ok(part.clone()), |total| total.add(&part))?);
        }
    }
    Ok(total)
}

/// `x` after a step without factors.
fn moved(x: Tensor, step: &Step) -> Result<Tensor> {
    match step {
        _ if step.is_identity() => Ok(x),
        Step::Gather(pick) => {
            let x = x.view_as(&pick.source)?;
            match &pick.selection {
                Selection::Narrow(dim, start) => x.narrow(*dim, *start, pick.target[*dim]),
                Selection::Permute(order) => x.permuted(order),
                Selection::Expand => x.expand_to(&pick.target),
                Selection::Listed(dim, map) => x.gather_by(map, *dim),
            }
        }
        Step::Sum(pick) => {
            let x = x.view_as(&pick.target)?;
            match &pick.selection {
                Selection::Narrow(dim, start) => x.padded(*dim, *start, pick.source[*dim]),
                Selection::Permute(order) => x.permuted(&shape::inverse(order)),
                Selection::Expand => x.sum_to(&pick.source),
                Selection::Listed(dim, map) => x.sum_by(map, *dim),
            }
        }
        Step::Negate => x.neg(),
        Step::Scale(_) | Step::Mask(_) => unreachable!("a move has no factors"),
    }
}
