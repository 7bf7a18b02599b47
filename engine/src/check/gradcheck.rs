//! The gradient checks that users call.

use rushlight_dense::ensure;

use super::checker::{Named, Restore, check, random_weights};
use super::{GradcheckOptions, Report, assert_close_with};
use crate::autograd::{self, pull_back};
use crate::nn::ParamStore;
use crate::tensor::Outputs;
use crate::{DType, Generator, Result, Tensor};

/// Checks the gradients of `f` at `inputs` against finite differences.
///
/// Inputs and outputs may have any layout: the variables of a sparse tensor are its stored
/// entries. Floats must be `F64`, and need not require a gradient; integers and bools are passed
/// on as they are. Every run of `f` draws the same random numbers.
///
/// An entry at which `f` is not smooth is no failure, but a [`Kink`](super::Kink) in the report.
/// The check fails if it finds nothing but kinks.
pub fn gradcheck<O: Outputs>(
    f: impl Fn(&[Tensor]) -> Result<O>,
    inputs: &[impl AsRef<Tensor>],
) -> Result<Report> {
    gradcheck_with(f, inputs, GradcheckOptions::new())
}

/// [`gradcheck`] with other tolerances, or in the fast mode.
pub fn gradcheck_with<O: Outputs>(
    f: impl Fn(&[Tensor]) -> Result<O>,
    inputs: &[impl AsRef<Tensor>],
    options: GradcheckOptions,
) -> Result<Report> {
    running("gradcheck", options, || {
        let (inputs, variables) = leaves_for(inputs)?;
        check(&repeatable(|| f(&inputs)), &variables, options)
    })
}

/// Checks the gradients of `f` for each parameter in `store` that is not frozen. The store must
/// be `F64`. Its parameters, buffers and collected gradients are afterwards as they were.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, check, nn::{self, Module}};
/// # rushlight::manual_seed(0);
/// let store = nn::ParamStore::new(DType::F64, Device::Cpu);
/// let layer = nn::Linear::new(&store.scope("layer"), 3, 2)?;
/// let x = Tensor::randn([4, 3], DType::F64, Device::Cpu)?;
/// assert_eq!(check::gradcheck_params(|| layer.forward(&x)?.tanh(), &store)?.checked(), 8);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn gradcheck_params<O: Outputs>(
    f: impl Fn() -> Result<O>,
    store: &ParamStore,
) -> Result<Report> {
    gradcheck_params_with(f, store, GradcheckOptions::new())
}

/// [`gradcheck_params`] with other tolerances, or in the fast mode.
pub fn gradcheck_params_with<O: Outputs>(
    f: impl Fn() -> Result<O>,
    store: &ParamStore,
    options: GradcheckOptions,
) -> Result<Report> {
    running("gradcheck_params", options, || {
        let trained = store.named_parameters().into_iter().filter(|(_, leaf)| leaf.requires_grad());
        let variables: Vec<_> =
            trained.map(|(name, leaf)| (format!("parameter {name}"), leaf)).collect();
        ensure!(!variables.is_empty(), Argument, "the store has no parameter that is not frozen");
        expect_f64(&variables, "build the model in a `ParamStore::new(DType::F64, device)`")?;
        let buffers = store.named_buffers();
        let stateless = || {
            let _restore = Restore::new(buffers.iter().map(|(_, buffer)| buffer));
            f()
        };
        check(&repeatable(stateless), &variables, options)
    })
}

/// Checks the second derivatives of `f`: the gradients of its backward pass, both for `inputs`
/// and for the gradients that arrive at its outputs. See [`gradcheck`] for the arguments.
pub fn gradgradcheck<O: Outputs>(
    f: impl Fn(&[Tensor]) -> Result<O>,
    inputs: &[impl AsRef<Tensor>],
) -> Result<Report> {
    gradgradcheck_with(f, inputs, GradcheckOptions::new())
}

/// [`gradgradcheck`] with other tolerances, or in the fast mode.
pub fn gradgradcheck_with<O: Outputs>(
    f: impl Fn(&[Tensor]) -> Result<O>,
    inputs: &[impl AsRef<Tensor>],
    options: GradcheckOptions,
) -> Result<Report> {
    running("gradgradcheck", options, || {
        let (inputs, variables) = leaves_for(inputs)?;
        let forward = repeatable(|| f(&inputs));
        let mut generator = Generator::new(!options.seed);
        let mut seeds = Vec::new();
        for (name, output) in forward()? {
            let weights = random_weights(output.stored_values()?.numel()?, &mut generator)?;
            let seed = output.with_stored_numbers(&weights)?.requires_grad_(true)?;
            seeds.push((format!("the gradient arriving at {name}"), seed));
        }
        let backward = |create_graph| gradients(&forward()?, &seeds, &variables, create_graph);

        // An op may have a fast backward, and another one that can be differentiated.
        for ((name, recorded), (_, plain)) in backward(true)?.iter().zip(&backward(false)?) {
            let agreement = assert_close_with(recorded, plain, options.tolerance.equal_nan(true));
            if let Err(error) = agreement {
                let details = error.message();
                rushlight_dense::bail!(Check, "{name} changes with `create_graph`: {details}");
            }
        }
        check(&|| backward(true), &[&variables[..], &seeds].concat(), options)
    })
}

fn running(
    name: &'static str,
    options: GradcheckOptions,
    body: impl FnOnce() -> Result<Report>,
) -> Result<Report> {
    options.validate().and_then(|()| autograd::enable_grad(body)).map_err(|error| error.in_op(name))
}

fn gradients(
    outputs: &[Named],
    seeds: &[Named],
    variables: &[Named],
    create_graph: bool,
) -> Result<Vec<Named>> {
    let roots = outputs.iter().zip(seeds).map(|((_, output), (_, seed))| (output, seed));
    let leaves: Vec<&Tensor> = variables.iter().map(|(_, leaf)| leaf).collect();
    let names = variables.iter().map(|(name, _)| format!("the gradient of {name}"));
    Ok(names.zip(pull_back(roots, &leaves, create_graph)?).collect())
}

/// The inputs with a new leaf for each float, and those leaves.
fn leaves_for(inputs: &[impl AsRef<Tensor>]) -> Result<(Vec<Tensor>, Vec<Named>)> {
    let inputs: Vec<Tensor> =
        inputs.iter().map(|input| input.as_ref().to_leaf(None, false)).collect::<Result<_>>()?;
    let variables = floats("input", inputs.clone())?;
    Ok((inputs, variables))
}

/// `f` with named outputs, and the same random numbers in every run.
fn repeatable<O: Outputs>(f: impl Fn() -> Result<O>) -> impl Fn() -> Result<Vec<Named>> {
    let generator = Generator::current();
    move || {
        // An output that is itself a variable must keep its values when the variable moves.
        let outputs = { generator }.scope(&f)?.into_tensors();
        floats("output", outputs.iter().map(Tensor::snapshot).collect())
    }
}

/// The floating-point tensors, each named `role` and its position.
fn floats(role: &str, tensors: Vec<Tensor>) -> Result<Vec<Named>> {
    let floats = tensors.into_iter().enumerate().filter(|(_, tensor)| tensor.dtype().is_float());
    let named: Vec<_> = floats.map(|(index, tensor)| (format!("{role} {index}"), tensor)).collect();
    ensure!(!named.is_empty(), DType, "no {role} is a float, so there is no gradient to check");
    expect_f64(&named, "convert it with `to_dtype(DType::F64)`")?;
    Ok(named)
}

fn expect_f64(tensors: &[Named], way_out: &str) -> Result<()> {
    for (name, tensor) in tensors {
        let dtype = tensor.dtype();
        ensure!(
            dtype == DType::F64,
            DType,
            "{name} is {dtype}, whose rounding errors drown finite differences; {way_out}"
        );
    }
    Ok(())
}
