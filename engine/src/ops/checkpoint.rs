//! Activation checkpointing: computing part of a graph again instead of keeping it.

use rushlight_autograd::{grad_since, next_sequence};
use rushlight_dense::ensure;
use rustc_hash::FxHashSet;

use crate::modes::{enable_grad, user_code};
use crate::tensor::walk::{exits, identity};
use crate::tensor::{
    Edge, Joint, Journal, Outputs, call, is_grad_enabled, is_tracing, record_on_edges, tensors,
    with_tracing,
};
use crate::{Generator, Result, Tensor};

/// `f(inputs)`, recorded as one node that keeps only the inputs and the outputs. Backward runs `f`
/// again, with the same random numbers.
///
/// Gradients, of any order, also reach the parameters and other tensors that `f` captures. If the
/// second run gives other outputs, as after an optimizer step, backward is an error. Running
/// statistics, and whatever else `f` changes with `set_data`, change in the first run alone; the
/// second sees them as the first did.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let w = Tensor::new(0f32, Device::Cpu)?.requires_grad_(true)?;
/// let captured = w.clone();
/// let x = Tensor::new([1f32, 2.], Device::Cpu)?;
/// let y = autograd::checkpoint(move |inputs| inputs[0].mul(&captured)?.tanh(), &[&x])?;
/// y.sum_all()?.backward()?;
/// assert_eq!(w.grad().unwrap().item::<f32>()?, 3.);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn checkpoint<O: Outputs>(
    f: impl Fn(&[Tensor]) -> Result<O> + Send + Sync + 'static,
    inputs: &[impl AsRef<Tensor>],
) -> Result<O> {
    // In a trace some ops take their composite form, which rounds differently.
    let traces = is_tracing();
    let run = move |inputs: &[Tensor]| -> Result<Run> {
        let (first, body) = (next_sequence(), || with_tracing(traces, || f(inputs)));
        let outputs = user_code(|| "its closure".into(), body)?.into_tensors();
        Ok(Run { exits: exits(first, &outputs), first, outputs })
    };
    call("checkpoint", || {
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ref().snapshot()).collect();
        let journal = Journal::new();
        let (generator, first_run) =
            Generator::noting_start(|| Journal::scope(Some(journal.clone()), || run(&inputs)));
        let Run { exits, mut outputs, .. } = first_run?;
        let recorded = outputs.iter().filter(|output| output.requires_grad());
        let data = recorded.map(|output| output.data().into_owned()).collect();
        let (edges, count) = (exits.iter().cloned().map(Some).collect(), inputs.len());

        let rule = move |joint: Joint<'_>| {
            let (inputs, outputs) = joint.saved.split_at(count);
            let again = || enable_grad(|| { generator }.scope(|| run(inputs)));
            Journal::scope(Some(journal.replay()), again)?.pull_back(outputs, &exits, joint)
        };
        let results = record_on_edges(
            "CheckpointBackward",
            edges,
            data,
            (&tensors(&inputs), true),
            Box::new(rule),
        );
        for (output, result) in outputs.iter_mut().filter(|old| old.requires_grad()).zip(results) {
            *output = result;
        }
        Ok(O::from_tensors(outputs))
    })
}

/// One recorded run of the closure.
struct Run {
    /// The sequence at which it began.
    first: u64,
    outputs: Vec<Tensor>,
    /// The inputs and captured tensors that get a gradient from it.
    exits: Vec<Edge>,
}

impl Run {
    /// The gradient for each of `exits` that is `needed`, if this run gave the `expected` outputs.
    fn pull_back(
        self,
        expected: &[Tensor],
        exits: &[Edge],
        Joint { gradients, arrived, needed, .. }: Joint<'_>,
    ) -> Result<Vec<Option<Tensor>>> {
        let outputs: Vec<_> = self.outputs.into_iter().filter(Tensor::requires_grad).collect();
        // A leaf that the closure makes for itself is a new one in each run.
        let known: FxHashSet<_> = exits.iter().map(identity).collect();
        let is_known =
            |exit: &Edge| exit.node.sequence() >= self.first || known.contains(&identity(exit));
        let mut repeats = outputs.len() == expected.len() && self.exits.iter().all(is_known);
        for (output, expected) in outputs.iter().zip(expected) {
            repeats = repeats && have_equal_numbers(output, expected)?;
        }
        ensure!(
            repeats,
            Autograd,
            "the closure did not repeat its forward run; a tensor that it captures, or the \
             training mode, has changed since. Run backward before such a change"
        );

        let roots = outputs.into_iter().filter_map(|output| output.edge());
        let roots = roots.zip(gradients.iter().cloned()).zip(arrived);
        let roots = roots.filter_map(|(root, arrived)| arrived.then_some(root)).collect();
        let wanted = exits.iter().zip(needed).filter(|(_, needed)| **needed);
        let targets: Vec<Edge> = wanted.map(|(exit, _)| exit.clone()).collect();
        let mut found = grad_since(self.first, roots, &targets, is_grad_enabled())?.into_iter();
        Ok(needed.iter().map(|&needed| if needed { found.next()? } else { None }).collect())
    }
}

/// The engine is deterministic, so a true repetition is exact. NaN counts as equal to NaN.
fn have_equal_numbers(a: &Tensor, b: &Tensor) -> Result<bool> {
    if a.shape() != b.shape() || !a.slot().has_entries_of(&b.slot())? {
        return Ok(false);
    }
    let (a, b) = (a.detach().stored_values()?, b.detach().stored_values()?);
    let both_nan = a.isnan()?.logical_and(&b.isnan()?)?;
    a.eq(&b)?.logical_or(&both_nan)?.all_all()?.item()
}
