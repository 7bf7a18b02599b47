//! Users' own ops.

use std::fmt;
use std::sync::Arc;

use rushlight_dense::{bail, ensure};

use crate::modes::user_code;
use crate::tensor::{
    Derivative, Edge, Joint, Outputs, Reads, Slot, anomaly, call, is_grad_enabled, record_joint,
    record_on_edges, tensors,
};
use crate::{Result, Tensor};

type Forward<O> = dyn Fn(&[Tensor]) -> Result<O> + Send + Sync;
type Rule = dyn Fn(&Context<'_>) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// An op with a forward and a backward of your own, over any number of dense or sparse tensors.
///
/// A backward that is written with tensor ops can be differentiated again. If it reads a tensor's
/// numbers, a derivative by that tensor is an error; `detach` it first to make them constants.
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
    backward: Arc<Rule>,
    jvp: Option<Arc<Rule>>,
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
            backward: shared(backward),
            jvp: None,
            saves_inputs: true,
            saves_outputs: true,
            is_once_differentiable: false,
        }
    }

    /// Gives the op a rule for forward mode, which returns a tangent in the shape of each output
    /// from the inputs' [`Context::tangent`]s. Without one, its backward is transposed, and must be
    /// written with tensor ops.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, autograd::CustomOp, check::{self, GradcheckOptions}};
    /// let exp = CustomOp::new("Exp", |x| x[0].exp(), |on| Ok([on.grad(0)?.mul(on.output(0)?)?]))
    ///     .jvp(|on| Ok([on.tangent(0)?.mul(on.output(0)?)?]));
    /// let x = Tensor::new([1f64, -2.], Device::Cpu)?;
    /// check::gradcheck_with(|x| exp.apply(x), &[&x], GradcheckOptions::new().forward(true))?;
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    pub fn jvp<G: IntoIterator<Item: Into<Option<Tensor>>>>(
        self,
        rule: impl Fn(&Context<'_>) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        Self { jvp: Some(shared(rule)), ..self }
    }

    /// Whether the graph keeps the inputs for [`Context::input`], as it does by default.
    pub fn save_inputs(self, saves_inputs: bool) -> Self {
        Self { saves_inputs, ..self }
    }

    /// Whether the graph keeps the outputs for [`Context::output`], as it does by default.
    pub fn save_outputs(self, saves_outputs: bool) -> Self {
        Self { saves_outputs, ..self }
    }

    /// Makes `create_graph` an error. Use it for a backward that works on detached tensors.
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
            anomaly::check_made(&outputs, &inputs)?;
            let results = record_joint(self.name, &inputs, data, saves, rule);
            if let (Some(jvp), Some(result)) =
                (&self.jvp, results.iter().find(|it| it.requires_grad()))
            {
                result.annotate(|| self.derivative(jvp.clone(), &inputs, outputs));
            }
            Ok(O::from_tensors(results))
        })
    }

    fn derivative(&self, jvp: Arc<Rule>, inputs: &[&Tensor], outputs: Vec<Tensor>) -> Derivative {
        let inputs: Vec<_> = inputs.iter().map(|input| input.snapshot()).collect();
        let Self { name, is_once_differentiable, .. } = *self;
        Derivative::Custom(Box::new(move |node, tangents| {
            check_recordable(is_once_differentiable)?;
            let given = |(tangent, input): (&Option<Tensor>, &Tensor)| {
                tracked(&tangent.clone().map_or_else(|| input.slot().filled(0.), Ok)?)
            };
            let needed = &tangents.iter().map(Option::is_some).collect::<Vec<_>>();
            let tangents = tangents.iter().zip(&inputs).map(given).collect::<Result<Vec<_>>>()?;
            let recorded = |(output, value): (usize, &Tensor)| {
                let edge = value.dtype().is_float().then(|| Edge { node: node.clone(), output });
                Tensor::with_edge(value.data().into_owned(), edge)
            };
            let outputs: Vec<_> = outputs.iter().enumerate().map(recorded).collect();
            let wanted: Vec<_> = outputs.iter().map(Tensor::requires_grad).collect();
            let (inputs, outputs) = (Some(&inputs[..]), Some(&outputs[..]));
            let context = Context { inputs, outputs, gradients: &[], tangents: &tangents, needed };
            context.run(&*jvp, [name, "jvp", "tangent", "output"], node.slots(), &wanted)
        }))
    }

    fn rule(&self, slots: Vec<Slot>) -> impl Fn(Joint<'_>) -> Result<Vec<Option<Tensor>>> + use<O> {
        let Self { name, saves_inputs, saves_outputs, is_once_differentiable, .. } = *self;
        let backward = self.backward.clone();
        move |Joint { gradients, saved, needed, .. }| {
            check_recordable(is_once_differentiable)?;
            let (inputs, outputs) = saved.split_at(if saves_inputs { slots.len() } else { 0 });
            let (inputs, outputs) =
                (saves_inputs.then_some(inputs), saves_outputs.then_some(outputs));
            let gradients = &gradients.iter().map(tracked).collect::<Result<Vec<_>>>()?;
            let context = Context { inputs, outputs, gradients, tangents: &[], needed };
            context.run(&*backward, [name, "backward", "gradient", "input"], &slots, needed)
        }
    }
}

fn shared<G: IntoIterator<Item: Into<Option<Tensor>>>>(
    rule: impl Fn(&Context<'_>) -> Result<G> + Send + Sync + 'static,
) -> Arc<Rule> {
    Arc::new(move |context| Ok(rule(context)?.into_iter().map(Into::into).collect()))
}

fn check_recordable(is_once_differentiable: bool) -> Result<()> {
    ensure!(
        !is_once_differentiable || !is_grad_enabled(),
        Autograd,
        "the op is `once_differentiable`, so `create_graph` can't go through it, nor can forward \
         mode without a `jvp` rule"
    );
    Ok(())
}

/// What a rule gets for `given`. While that is recorded, a result that isn't tracked then was not
/// computed from it.
fn tracked(given: &Tensor) -> Result<Tensor> {
    let is_tracked = is_grad_enabled() && given.dtype().is_float();
    if is_tracked { given.clone().requires_grad_(true) } else { Ok(given.clone()) }
}

impl<O> fmt::Debug for CustomOp<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomOp").field("name", &self.name).finish_non_exhaustive()
    }
}

/// What the backward and the forward-mode rule of a [`CustomOp`] work from.
#[derive(Debug)]
pub struct Context<'a> {
    inputs: Option<&'a [Tensor]>,
    outputs: Option<&'a [Tensor]>,
    gradients: &'a [Tensor],
    tangents: &'a [Tensor],
    needed: &'a [bool],
}

impl Context<'_> {
    /// The gradient of an output, in its layout; zeros if nothing used it.
    pub fn grad(&self, output: usize) -> Result<&Tensor> {
        ensure!(self.tangents.is_empty(), Autograd, "a `jvp` rule gets no gradient; use `tangent`");
        pick("output", Some(self.gradients), output)
    }

    /// In a [`jvp`](CustomOp::jvp) rule, the tangent of an input, in its layout; zeros if it has none.
    pub fn tangent(&self, input: usize) -> Result<&Tensor> {
        ensure!(self.gradients.is_empty(), Autograd, "a backward gets no tangent; use `grad`");
        pick("input", Some(self.tangents), input)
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

    /// Runs a user's rule, which gives a `result` for each `role`, and keeps those that are `wanted`.
    fn run(
        &self,
        rule: &Rule,
        [op, name, result, role]: [&'static str; 4],
        slots: &[Slot],
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let reads = is_grad_enabled().then(Reads::default);
        let run = || user_code(|| format!("its {name}"), || rule(self));
        let results = Reads::scope(reads.clone(), run)?;
        let reads = reads.map_or_else(Vec::new, Reads::into_edges);
        ensure!(
            results.len() == slots.len(),
            Autograd,
            "its {name} returned {} {result}s for {} {role}s; use `None` for an {role} without one",
            results.len(),
            slots.len()
        );
        let accept = |(index, given): (usize, Option<Tensor>)| {
            let what = format!("the {result} of {role} {index}");
            let given = given.filter(|_| wanted[index]);
            if let Some(given) = given.as_ref().filter(|_| is_grad_enabled()) {
                ensure!(
                    given.requires_grad()
                        || reads.is_empty() && !given.ne(0)?.any_all()?.item::<bool>()?,
                    Autograd,
                    "its {name} computed {what} outside tensor ops, so `create_graph` can't go \
                     through it, nor can forward mode without a `jvp` rule"
                );
            }
            let given = given.map(|given| slots[index].accept(&what, given)).transpose()?;
            Ok(given.map(|given| guarded([op, name], given, &reads)))
        };
        results.into_iter().enumerate().map(accept).collect()
    }
}

/// The `result` of a rule, with an error in place of its derivative by anything that the rule has read.
fn guarded([op, rule]: [&'static str; 2], result: Tensor, reads: &[Edge]) -> Tensor {
    if reads.is_empty() {
        return result;
    }
    let pass_on = move |Joint { gradients, needed, .. }: Joint<'_>| {
        ensure!(
            !needed[1..].contains(&true),
            Autograd,
            "its {rule} read a tensor's numbers and so computed in part outside tensor ops, which \
             can't be differentiated; use tensor ops, or `detach` that tensor if it is a constant there"
        );
        let passed = |nth| (nth == 0 && needed[0]).then(|| gradients[0].clone());
        Ok((0..needed.len()).map(passed).collect())
    };
    let edges = [result.edge()].into_iter().chain(reads.iter().cloned().map(Some)).collect();
    let data = vec![result.data().into_owned()];
    record_on_edges(op, edges, data, (&[], false), Box::new(pass_on)).remove(0)
}

fn pick<'a>(role: &str, tensors: Option<&'a [Tensor]>, index: usize) -> Result<&'a Tensor> {
    let Some(tensors) = tensors else {
        bail!(Autograd, "{role} {index} was not kept, because of `save_{role}s(false)`");
    };
    ensure!(index < tensors.len(), Index, "there is no {role} {index} among {}", tensors.len());
    Ok(&tensors[index])
}
