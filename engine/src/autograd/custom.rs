//! Users' own ops.

use std::fmt;
use std::sync::Arc;

use rushlight_dense::{bail, ensure};

use super::record::Joint;
use super::scope::user_code;
use super::{Outputs, Slot, call, is_grad_enabled, record_joint};
use crate::args::tensors;
use crate::{Result, Tensor};

type Forward<O> = dyn Fn(&[Tensor]) -> Result<O> + Send + Sync;
type Backward = dyn Fn(&Context<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// An op with a forward and a backward of your own, over any number of dense or sparse tensors.
///
/// A backward that is written with tensor ops can be differentiated again.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd::CustomOp, check};
/// let cube = CustomOp::new(
///     "Cube",
///     |inputs| inputs[0].pow(3),
///     |context| Ok([context.grad(0)?.mul(context.input(0)?.square()?.mul(3)?)?]),
/// );
/// let x = Tensor::new([1f64, -2.], Device::Cpu)?.requires_grad_(true)?;
/// assert_eq!(cube.apply(&[&x])?.grad_fn().unwrap().name(), "Cube");
/// check::gradcheck(|inputs| cube.apply(inputs), &[&x])?;
/// check::gradgradcheck(|inputs| cube.apply(inputs), &[&x])?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct CustomOp<O = Tensor> {
    name: &'static str,
    forward: Arc<Forward<O>>,
    backward: Arc<Backward>,
    saves_inputs: bool,
    saves_outputs: bool,
    is_once_differentiable: bool,
}

impl<O: Outputs> CustomOp<O> {
    /// An op whose errors and nodes are called `name`.
    ///
    /// `forward` gets detached inputs. `backward` returns a gradient in the shape of each input: an
    /// array or `Vec` of tensors, or of options in which `None` is zero. Any layout will do; the
    /// gradient of a sparse input is read at its stored entries.
    pub fn new<G: IntoIterator<Item: Into<Option<Tensor>>>>(
        name: &'static str,
        forward: impl Fn(&[Tensor]) -> Result<O> + Send + Sync + 'static,
        backward: impl Fn(&Context<'_>) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            forward: Arc::new(forward),
            backward: Arc::new(move |context| {
                Ok(backward(context)?.into_iter().map(Into::into).collect())
            }),
            saves_inputs: true,
            saves_outputs: true,
            is_once_differentiable: false,
        }
    }

    /// Whether the graph keeps the inputs for [`Context::input`], as it does by default.
    pub fn save_inputs(self, saves_inputs: bool) -> Self {
        Self { saves_inputs, ..self }
    }

    /// Whether the graph keeps the outputs for [`Context::output`], as it does by default.
    pub fn save_outputs(self, saves_outputs: bool) -> Self {
        Self { saves_outputs, ..self }
    }

    /// Makes `create_graph` an error. Use it for a backward that computes in part outside tensor ops.
    /// One that does so altogether is refused by itself.
    pub fn once_differentiable(self) -> Self {
        Self { is_once_differentiable: true, ..self }
    }

    /// Runs the op, and records it as one node.
    #[track_caller]
    pub fn apply(&self, inputs: &[impl AsRef<Tensor>]) -> Result<O> {
        call(self.name, || {
            let inputs = tensors(inputs);
            let detached: Vec<Tensor> = inputs.iter().map(|input| input.detach()).collect();
            let outputs = user_code(|| "its forward".into(), || (self.forward)(&detached))?;
            let outputs = outputs.into_tensors();
            if let Some(index) = outputs.iter().position(Tensor::requires_grad) {
                bail!(
                    Autograd,
                    "output {index} comes from a tensor that requires a gradient but is no input, \
                     and so would get none; pass it as an input, or `detach` it"
                );
            }
            let data = outputs.iter().map(|output| output.data().into_owned()).collect();
            let saves = (if self.saves_inputs { &inputs[..] } else { &[] }, self.saves_outputs);
            let rule = self.rule(detached.iter().map(Tensor::slot).collect());
            Ok(O::from_tensors(record_joint(self.name, &inputs, data, saves, rule)))
        })
    }

    fn rule(&self, slots: Vec<Slot>) -> impl Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + use<O> {
        let Self { saves_inputs, saves_outputs, is_once_differentiable, .. } = *self;
        let backward = self.backward.clone();
        move |Joint { gradients, saved, needed, .. }| {
            ensure!(
                !is_once_differentiable || !is_grad_enabled(),
                Autograd,
                "the op is `once_differentiable`, so `create_graph` can't go through it"
            );
            let (inputs, outputs) = saved.split_at(if saves_inputs { slots.len() } else { 0 });
            let (inputs, outputs) =
                (saves_inputs.then_some(inputs), saves_outputs.then_some(outputs));
            // In a recorded pass, a result that isn't tracked then was not computed from them.
            let tracked = |gradient: &Tensor| match is_grad_enabled() && gradient.dtype().is_float()
            {
                true => gradient.clone().requires_grad_(true),
                false => Ok(gradient.clone()),
            };
            let gradients = &gradients.iter().map(tracked).collect::<Result<Vec<_>>>()?;
            let context = Context { inputs, outputs, gradients, needed };
            let results = user_code(|| "its backward".into(), || backward(&context))?;
            ensure!(
                results.len() == slots.len(),
                Autograd,
                "its backward returned {} gradients for {} inputs; use `None` for an input without one",
                results.len(),
                slots.len()
            );
            let accept = |(index, gradient): (usize, Option<Tensor>)| {
                let what = format!("the gradient of input {index}");
                let gradient = gradient.filter(|_| needed[index]);
                if let Some(gradient) = gradient.as_ref().filter(|_| is_grad_enabled()) {
                    ensure!(
                        gradient.requires_grad() || !gradient.ne(0)?.any_all()?.item::<bool>()?,
                        Autograd,
                        "its backward computed {what} outside tensor ops, so `create_graph` can't \
                         go through it"
                    );
                }
                gradient.map(|gradient| slots[index].accept(&what, gradient)).transpose()
            };
            results.into_iter().enumerate().map(accept).collect()
        }
    }
}

impl<O> fmt::Debug for CustomOp<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomOp").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What the backward of a [`CustomOp`] works from.
#[derive(Debug)]
pub struct Context<'a> {
    inputs: Option<&'a [Tensor]>,
    outputs: Option<&'a [Tensor]>,
    gradients: &'a [Tensor],
    needed: &'a [bool],
}

impl Context<'_> {
    /// The gradient of an output, in its layout; zeros if nothing used it.
    pub fn grad(&self, output: usize) -> Result<&Tensor> {
        pick("output", Some(self.gradients), output)
    }

    /// An input, with the values that forward saw.
    pub fn input(&self, index: usize) -> Result<&Tensor> {
        pick("input", self.inputs, index)
    }

    /// An output. To keep anything else from forward, return it as one more output.
    pub fn output(&self, index: usize) -> Result<&Tensor> {
        pick("output", self.outputs, index)
    }

    /// Whether this pass will use the gradient of an input.
    pub fn needs_grad(&self, input: usize) -> bool {
        self.needed.get(input) == Some(&true)
    }
}

fn pick<'a>(role: &str, tensors: Option<&'a [Tensor]>, index: usize) -> Result<&'a Tensor> {
    let Some(tensors) = tensors else {
        bail!(Autograd, "{role} {index} was not kept, because of `save_{role}s(false)`");
    };
    ensure!(index < tensors.len(), Index, "there is no {role} {index} among {}", tensors.len());
    Ok(&tensors[index])
}
