//! Derivatives of a closure at a point.
//!
//! The results can be differentiated if an input or a captured tensor requires a gradient.

use rushlight_autograd::{next_sequence, with_grad_enabled};
use rushlight_dense::{ensure, shape};

use super::{Tape, pull_back};
use crate::modes::{enable_grad, user_code};
use crate::tensor::walk::exits;
use crate::tensor::{Outputs, call, is_grad_enabled, op, tensors, with_tracing};
use crate::{Result, Tensor};

/// One recorded run of a closure.
pub(super) struct Traced {
    /// The inputs, each with a node of its own, so that derivatives for them are partial ones.
    pub(super) variables: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
    /// Whether a graph outside wants gradients from the results.
    pub(super) is_recorded: bool,
}

impl Traced {
    pub(super) fn new<O: Outputs>(
        f: impl FnOnce(&[Tensor]) -> Result<O>,
        inputs: &[&Tensor],
        vectors: &[&Tensor],
    ) -> Result<Self> {
        let (records, first) = (is_grad_enabled(), next_sequence());
        enable_grad(|| {
            let variable = |input: &&Tensor| match input.requires_grad() {
                true => op("alias", "AliasBackward0", &[input], || Ok(input.snapshot())),
                false => input.to_variable(),
            };
            let variables = inputs.iter().map(variable).collect::<Result<Vec<_>>>()?;
            let outputs = user_code(|| "its closure".into(), || f(&variables))?.into_tensors();
            let is_wanted = vectors.iter().any(|vector| vector.requires_grad())
                || exits(first, &outputs).iter().any(|exit| exit.node.sequence() < first);
            Ok(Self { variables, outputs, is_recorded: records && is_wanted })
        })
    }

    fn results<O: Outputs>(&self, tensors: &[Tensor]) -> O {
        let kept = if self.is_recorded { Tensor::clone } else { Tensor::detach };
        O::from_tensors(tensors.iter().map(kept).collect())
    }
}

/// Fails unless the `output` of a user's closure has one element.
pub(super) fn check_single(output: &Tensor) -> Result<()> {
    let shape = output.shape();
    let is_single = shape.iter().all(|&size| size == 1);
    ensure!(is_single, Shape, "the closure must return one element, got shape {shape:?}");
    Ok(())
}

fn check_vectors(inputs: &[&Tensor], vectors: &[&Tensor]) -> Result<()> {
    let (given, count) = (vectors.len(), inputs.len());
    ensure!(given == count, Argument, "got {given} vectors for {count} inputs");
    for (index, (input, vector)) in inputs.iter().zip(vectors).enumerate() {
        input.slot().check_shape(&format!("vector {index}"), vector)?;
        input.device().expect_same(vector.device())?;
    }
    Ok(())
}

/// For each input, the derivative of every number of `f(inputs)` by every number of that input.
///
/// Each is dense, with the output's shape followed by the input's. A sparse tensor counts with the
/// shape of its [`values`](Tensor::values). It takes one backward pass for each output number.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let x = Tensor::new([1f64, 3.], Device::Cpu)?;
/// let jacobians = autograd::jacobian(|inputs| inputs[0].square(), &[&x])?;
/// assert_eq!(jacobians[0].to_vec::<f64>()?, [2., 0., 0., 6.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn jacobian(
    f: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    inputs: &[impl AsRef<Tensor>],
) -> Result<Vec<Tensor>> {
    call("jacobian", || {
        let Traced { variables, outputs, is_recorded } = Traced::new(f, &tensors(inputs), &[])?;
        let output = enable_grad(|| outputs[0].stored_values())?;
        let count = output.numel()?;
        let mut shapes = Vec::new();
        for variable in &variables {
            shapes.push(shape::join(&[output.shape(), variable.stored_values()?.shape()]));
            // A Jacobian that can't be held fails now, and not after hours.
            Tensor::zeros(&shapes[shapes.len() - 1], variable.dtype(), variable.device())?;
        }
        let positions = Tensor::arange(0, count, crate::DType::I64, output.device())?;
        let mut rows = vec![Vec::new(); variables.len()];
        for position in 0..count {
            let seed = positions.eq(position)?.to_dtype(output.dtype())?.view_as(output.shape())?;
            let gradients = pull_back([(&output, &seed)], &variables, is_recorded)?;
            for (rows, gradient) in rows.iter_mut().zip(gradients) {
                rows.push(gradient.stored_values()?);
            }
        }
        let join = |((rows, shape), variable): ((Vec<Tensor>, _), &Tensor)| match count {
            0 => Tensor::zeros(shape, variable.dtype(), variable.device()),
            _ => Tensor::stack(&rows, 0)?.reshape(shape),
        };
        rows.into_iter().zip(shapes).zip(&variables).map(join).collect()
    })
}

/// `f(inputs)`, and its derivative in the direction of `vectors`, one for each input.
///
/// This is forward mode: one sweep over the graph that `f` records. A derivative has the layout of
/// its output, and the vector of a sparse input is read at that one's stored entries.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let (x, v) = (Tensor::new([1f64, 2.], Device::Cpu)?, Tensor::new([1f64, 10.], Device::Cpu)?);
/// let (_, slope) = autograd::jvp(|inputs| inputs[0].pow(3), &[&x], &[&v])?;
/// assert_eq!(slope.to_vec::<f64>()?, [3., 120.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn jvp<O: Outputs>(
    f: impl FnOnce(&[Tensor]) -> Result<O>,
    inputs: &[impl AsRef<Tensor>],
    vectors: &[impl AsRef<Tensor>],
) -> Result<(O, O)> {
    call("jvp", || {
        let (inputs, vectors) = (tensors(inputs), tensors(vectors));
        check_vectors(&inputs, &vectors)?;
        let traced = with_tracing(true, || Traced::new(f, &inputs, &vectors))?;
        for (index, output) in traced.outputs.iter().enumerate() {
            let dtype = output.dtype();
            ensure!(dtype.is_float(), DType, "output {index} is {dtype}, which has no derivative");
        }
        let tape = Tape::new(&tensors(&traced.variables), &tensors(&traced.outputs));
        let tangents: Vec<_> = vectors.into_iter().map(Some).collect();
        let products = with_grad_enabled(traced.is_recorded, || tape.push_forward(&tangents))?;
        Ok((traced.results(&traced.outputs), traced.results(&products)))
    })
}

/// The one-element `f(inputs)`, and its Hessian times `vectors`, as one tensor for each input.
///
/// ```
/// # use rushlight::{Device, Tensor, autograd};
/// let (x, v) = (Tensor::new([1f64, 2.], Device::Cpu)?, Tensor::new([1f64, 10.], Device::Cpu)?);
/// let (_, products) = autograd::hvp(|inputs| inputs[0].pow(3)?.sum_all(), &[&x], &[&v])?;
/// assert_eq!(products[0].to_vec::<f64>()?, [6., 120.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn hvp(
    f: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    inputs: &[impl AsRef<Tensor>],
    vectors: &[impl AsRef<Tensor>],
) -> Result<(Tensor, Vec<Tensor>)> {
    call("hvp", || {
        let (inputs, vectors) = (tensors(inputs), tensors(vectors));
        check_vectors(&inputs, &vectors)?;
        let traced = Traced::new(f, &inputs, &vectors)?;
        let (output, variables) = (&traced.outputs[0], &traced.variables);
        check_single(output)?;
        let one = output.slot().filled(1.)?;
        let gradients = enable_grad(|| pull_back([(output, &one)], variables, true))?;
        let products = pull_back(gradients.iter().zip(vectors), variables, traced.is_recorded)?;
        Ok((traced.results(&traced.outputs), products))
    })
}
