//! Compares layers with what `record.py` saw in PyTorch and PyG.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rushlight::nn::{Module, ParamStore};
use rushlight::{DType, Result, Tensor, check};
use serde::Deserialize;

use super::new_store;
use crate::common::{device, flat};

/// A kind of number, a shape and the elements.
#[derive(Deserialize)]
struct Recorded(String, Vec<usize>, Vec<f64>);

#[derive(Deserialize)]
struct Case {
    inputs: Vec<Recorded>,
    state: BTreeMap<String, Recorded>,
    output: Recorded,
    node: Option<String>,
    gradients: BTreeMap<String, Recorded>,
    buffers: BTreeMap<String, Recorded>,
}

#[derive(Deserialize)]
struct Fixtures {
    cases: BTreeMap<String, Case>,
    starts: BTreeMap<String, BTreeMap<String, [f64; 3]>>,
}

static FIXTURES: LazyLock<Fixtures> = LazyLock::new(|| {
    let [mut all, others @ ..] = [
        include_str!("torch.json"),
        include_str!("pyg.json"),
        include_str!("cells.json"),
        include_str!("edges.json"),
    ]
    .map(|text| serde_json::from_str::<Fixtures>(text).unwrap());
    for other in others {
        all.cases.extend(other.cases);
        all.starts.extend(other.starts);
    }
    all
});

impl Recorded {
    fn tensor(&self) -> Result<Tensor> {
        let dtype = match self.0.as_str() {
            "bool" => DType::Bool,
            "int" => DType::I64,
            _ => DType::F64,
        };
        Tensor::from_slice(&self.2, &self.1, device())?.to_dtype(dtype)
    }

    fn assert_is(&self, what: &str, actual: &Tensor) {
        assert_eq!(actual.shape(), self.1, "{what}");
        let actual = flat(actual);
        let close =
            approx::relative_eq!(actual[..], self.2[..], epsilon = 1e-10, max_relative = 1e-9);
        assert!(close, "{what}: got {actual:?}, expected {:?}", self.2);
    }
}

/// How far a case is checked.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The output, its node's name, all gradients and buffers, and second derivatives.
    Whole,
    /// No second derivatives, because the inputs lie on a kink.
    FirstOrder,
    /// Neither those nor the name, for another way to compute the recorded numbers.
    Numbers,
}

/// Loads the weights of the case `name` into the layer from `build`, and compares what `run` gives.
pub fn compare<L>(
    name: &str,
    depth: Depth,
    build: impl FnOnce(&ParamStore) -> Result<L>,
    run: impl Fn(&L, &[Tensor]) -> Result<Tensor>,
) {
    let (case, store) = (&FIXTURES.cases[name], new_store());
    let checked = || -> Result<()> {
        let layer = build(&store)?;
        let state = case.state.iter().map(|(name, values)| Ok((name.clone(), values.tensor()?)));
        store.load_state_dict(&state.collect::<Result<_>>()?)?;
        let input = |input: &Recorded| input.tensor()?.requires_grad_(input.0 == "float");
        let inputs = case.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;

        let output = run(&layer, &inputs)?;
        case.output.assert_is(name, &output);
        if let Some(node) = case.node.as_ref().filter(|_| depth != Depth::Numbers) {
            assert_eq!(output.grad_fn().unwrap().name(), node, "{name}");
        }
        let seed = Tensor::arange(0, output.numel()?, DType::F64, device())?.cos()?;
        output.mul(seed.reshape(output.shape())?)?.sum_all()?.backward()?;

        let numbered = inputs.iter().enumerate().map(|(at, input)| (at.to_string(), input.clone()));
        let leaves = numbered.chain(store.named_parameters());
        let gradients: BTreeMap<_, _> =
            leaves.filter_map(|(key, x)| Some((key, x.grad()?))).collect();
        assert!(gradients.keys().eq(case.gradients.keys()), "{name}: {:?}", gradients.keys());
        for (key, expected) in &case.gradients {
            expected.assert_is(&format!("{name}, gradient of {key}"), &gradients[key]);
        }
        for (key, expected) in &case.buffers {
            expected.assert_is(&format!("{name}, buffer {key}"), &store.get(key)?);
        }
        if depth == Depth::Whole && inputs.iter().any(Tensor::requires_grad) {
            check::gradgradcheck(|inputs| run(&layer, inputs), &inputs)?;
        }
        Ok(())
    };
    checked().unwrap_or_else(|error| panic!("{name}: {error}"));
}

/// [`compare`] for a module.
pub fn module<M: Module>(name: &str, build: impl FnOnce(&ParamStore) -> Result<M>) {
    compare(name, Depth::Whole, build, |layer, inputs| layer.forward(&inputs[0]));
}

/// [`compare`] for a function.
pub fn function(name: &str, depth: Depth, run: impl Fn(&[Tensor]) -> Result<Tensor>) {
    compare(name, depth, |_| Ok(()), |(), inputs| run(inputs));
}

/// Compares the distribution of each parameter, of 400 numbers or more, of a new layer.
pub fn starts_like<L>(name: &str, build: impl FnOnce(&ParamStore) -> Result<L>) {
    rushlight::manual_seed(0);
    let store = new_store();
    build(&store).unwrap();
    assert!(store.state_dict().keys().eq(FIXTURES.starts[name].keys()), "{name}");
    for (key, &[mean, std, peak]) in &FIXTURES.starts[name] {
        let values = store.get(key).unwrap();
        let [own_mean, own_std, own_peak] =
            [values.mean_all(), values.std_all(), values.norm_all(f64::INFINITY)]
                .map(|statistic| statistic.unwrap().item::<f64>().unwrap());
        assert!((own_mean - mean).abs() <= 0.25 * std, "{name} {key}: mean {own_mean}, not {mean}");
        assert!((own_std - std).abs() <= 0.12 * std, "{name} {key}: spread {own_std}, not {std}");
        assert!(
            (own_peak - peak).abs() <= 0.02 * peak,
            "{name} {key}: peak {own_peak}, not {peak}"
        );
    }
}
