//! Starting a backward pass.

use rushlight_autograd::{is_grad_enabled, with_grad_enabled};
use rushlight_dense::{ensure, error};

use crate::tensor::{Edge, anomaly, call, tensors};
use crate::{Result, Tensor};

/// The options of [`Tensor::backward_with`] and [`grad_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackwardOptions {
    seeds: Vec<Tensor>,
    retain_graph: Option<bool>,
    create_graph: bool,
    allow_unused: bool,
}

impl BackwardOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The gradient of the next output, in its shape. Give one for each output, unless all have a
    /// single element.
    pub fn gradient(mut self, gradient: &Tensor) -> Self {
        self.seeds.push(gradient.clone());
        self
    }

    /// Keeps the graph for another pass. The default is the value of `create_graph`.
    pub fn retain_graph(self, retain_graph: bool) -> Self {
        Self { retain_graph: Some(retain_graph), ..self }
    }

    /// Records the pass itself, so that the gradients can be differentiated.
    pub fn create_graph(self, create_graph: bool) -> Self {
        Self { create_graph, ..self }
    }

    /// Gives zeros, and no error, for an input that the outputs don't depend on.
    pub fn allow_unused(self, allow_unused: bool) -> Self {
        Self { allow_unused, ..self }
    }

    fn run<R>(
        &self,
        outputs: &[&Tensor],
        pass: impl FnOnce(Vec<(Edge, Tensor)>, bool) -> Result<R>,
    ) -> Result<R> {
        let (seeds, count) = (self.seeds.len(), outputs.len());
        ensure!(
            seeds == 0 || seeds == count,
            Argument,
            "got {seeds} gradients for {count} outputs"
        );
        let roots =
            outputs.iter().enumerate().map(|(index, output)| root(output, self.seeds.get(index)));
        let mut roots = roots.collect::<Result<Vec<_>>>()?;
        if !self.create_graph {
            roots.iter_mut().for_each(|(_, seed)| *seed = seed.detach());
        }
        with_grad_enabled(self.create_graph, || {
            anomaly::as_backward(|| pass(roots, self.retain_graph.unwrap_or(self.create_graph)))
        })
    }
}

fn root(output: &Tensor, seed: Option<&Tensor>) -> Result<(Edge, Tensor)> {
    let edge = output.edge().ok_or_else(|| {
        let cause = match rayon::current_thread_index() {
            Some(_) if !is_grad_enabled() => {
                ". This rayon task is under `no_grad`, which may be that of a task that waits on \
                 the same thread; `Tasks::run` or `enable_grad` gives it a mode of its own"
            }
            _ => "",
        };
        error!(
            Autograd,
            "the output does not require a gradient: nothing that it came from has \
             `requires_grad_(true)`, or it was detached or made under `no_grad`{cause}"
        )
    })?;
    let Some(seed) = seed else {
        ensure!(
            output.shape().iter().all(|&size| size == 1),
            Autograd,
            "an output of shape {:?} needs a gradient from `BackwardOptions::gradient`; or reduce it \
             to one element first",
            output.shape()
        );
        let seed = edge.slot().filled(1.)?;
        return Ok((edge, seed));
    };
    edge.slot().check_shape("the gradient", seed)?;
    output.device().expect_same(seed.device())?;
    // Only an embedding's rule may send a sparse gradient to a dense tensor.
    let seed = if output.is_sparse() { seed.clone() } else { seed.to_dense()? };
    Ok((edge, seed))
}

impl Tensor {
    /// Adds the gradient of this one-element tensor to the [`grad`](Self::grad) of each leaf that
    /// it depends on, and frees the graph. If it fails, no gradient has changed.
    #[track_caller]
    pub fn backward(&self) -> Result<()> {
        self.backward_with(BackwardOptions::new())
    }

    /// [`backward`](Self::backward) with the output's gradient, or keeping or recording the graph.
    #[track_caller]
    pub fn backward_with(&self, options: BackwardOptions) -> Result<()> {
        call("backward", || options.run(&[self], rushlight_autograd::backward))
    }
}

/// The gradient of the sum of `outputs` for each of `inputs`. No leaf's `grad` changes.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd::{self, BackwardOptions}};
/// let x = Tensor::new(3f64, Device::Cpu)?.requires_grad_(true)?;
/// let options = BackwardOptions::new().create_graph(true);
/// let slope = autograd::grad_with(&[x.pow(3)?], &[&x], options)?;
/// let curvature = autograd::grad(&slope, &[&x])?;
/// assert_eq!((slope[0].item::<f64>()?, curvature[0].item::<f64>()?), (27., 18.));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn grad(outputs: &[impl AsRef<Tensor>], inputs: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
    grad_with(outputs, inputs, BackwardOptions::new())
}

/// [`grad`] with the outputs' gradients, or keeping or recording the graph.
#[track_caller]
pub fn grad_with(
    outputs: &[impl AsRef<Tensor>],
    inputs: &[impl AsRef<Tensor>],
    options: BackwardOptions,
) -> Result<Vec<Tensor>> {
    let allow_unused = options.allow_unused;
    let gradients = grad_allow_unused(outputs, inputs, options)?;
    let or_zeros = |(index, gradient): (usize, Option<Tensor>)| match (
        gradient,
        inputs[index].as_ref().edge(),
    ) {
        (Some(gradient), _) => Ok(gradient),
        (None, Some(edge)) if allow_unused => edge.slot().filled(0.),
        _ => Err(error!(
            Autograd,
            "the outputs don't depend on input {index}; `allow_unused(true)` gives zeros for it"
        )
        .in_op("grad")),
    };
    gradients.into_iter().enumerate().map(or_zeros).collect()
}

/// The gradient for each of `inputs` of `outputs` times `seeds`, with zeros where there is none.
/// The graph stays, since it may reach results that others still use.
pub(crate) fn pull_back<'a>(
    outputs_and_seeds: impl IntoIterator<Item = (&'a Tensor, &'a Tensor)>,
    inputs: &[impl AsRef<Tensor>],
    create_graph: bool,
) -> Result<Vec<Tensor>> {
    let recorded = outputs_and_seeds.into_iter().filter(|(output, _)| output.requires_grad());
    let (outputs, seeds): (Vec<_>, _) =
        recorded.map(|(output, seed)| (output, seed.clone())).unzip();
    let options =
        BackwardOptions { seeds, retain_graph: Some(true), create_graph, allow_unused: true };
    let gradients = grad_with(&outputs, inputs, options)?;
    // An embedding's gradient is sparse though its table is dense.
    let laid_out = |(gradient, input): (Tensor, &Tensor)| match input.is_sparse() {
        true => Ok(gradient),
        false => gradient.to_dense(),
    };
    gradients.into_iter().zip(tensors(inputs)).map(laid_out).collect()
}

/// [`grad_with`] that gives `None` for an input that the outputs don't depend on.
#[track_caller]
pub fn grad_allow_unused(
    outputs: &[impl AsRef<Tensor>],
    inputs: &[impl AsRef<Tensor>],
    options: BackwardOptions,
) -> Result<Vec<Option<Tensor>>> {
    let pass = |roots, retain_graph| {
        let targets = inputs.iter().enumerate().map(|(index, input)| {
            let missing = || error!(Autograd, "input {index} does not require a gradient");
            input.as_ref().edge().ok_or_else(missing)
        });
        rushlight_autograd::grad(roots, &targets.collect::<Result<Vec<_>>>()?, retain_graph)
    };
    call("grad", || options.run(&tensors(outputs), pass))
}
