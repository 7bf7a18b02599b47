//! Programs as a user writes them from plain ops, with nothing that names fusion.

use std::rc::Rc;

use rushlight::sparse::Reduce;
use rushlight::{DType, Device, Layout, Result, Tensor};

use crate::case::{Case, Inputs, Mode, Prepare, Step, Work, named};
use crate::inputs::{Workload, normal};

pub const WORK: &str = "Plain ops";

const CPU: Device = Device::Cpu;
const WIDTH: usize = 48;
const HEADS: usize = 4;

/// Edges, and the tensors that are differentiated.
struct Operands {
    sources: Tensor,
    targets: Tensor,
    leaves: Inputs,
}

impl Operands {
    fn at_sources(&self, name: &str) -> Result<Tensor> {
        self.leaves[name].index_select(0, &self.sources)
    }

    fn at_targets(&self, name: &str) -> Result<Tensor> {
        self.leaves[name].index_select(0, &self.targets)
    }

    /// Zeros with a row like those of `messages` for each node.
    fn zeros(&self, messages: &Tensor) -> Result<Tensor> {
        let shape = [&self.leaves["x"].shape()[..1], &messages.shape()[1..]].concat();
        Tensor::zeros(shape, messages.dtype(), messages.device())
    }

    fn sum(&self, messages: &Tensor) -> Result<Tensor> {
        self.zeros(messages)?.index_add(0, &self.targets, messages)
    }

    fn max(&self, messages: &Tensor) -> Result<Tensor> {
        let index = self.targets.unsqueeze(1)?.expand(messages.shape())?;
        self.zeros(messages)?.scatter_reduce_with(0, &index, messages, Reduce::Max, false)
    }
}

fn weighted(on: &Operands) -> Result<Tensor> {
    on.sum(&on.at_sources("x")?.mul(on.leaves["weight"].unsqueeze(1)?)?)
}

fn gated(on: &Operands) -> Result<Tensor> {
    let gate = on.at_targets("key")?.add(on.at_sources("query")?)?.sigmoid()?;
    on.sum(&gate.mul(on.at_sources("x")?)?)
}

fn attention(on: &Operands) -> Result<Tensor> {
    let by_head = |rows: Tensor| rows.reshape((-1, HEADS, WIDTH / HEADS));
    let (values, keys) = (by_head(on.at_sources("x")?)?, by_head(on.at_targets("key")?)?);
    let vector = on.leaves["vector"].reshape((HEADS, -1))?;
    let scores = values.add(keys)?.leaky_relu(0.2)?.mul(vector)?.sum(-1)?;
    let powers = scores.sub(on.max(&scores.detach())?.index_select(0, &on.targets)?)?.exp()?;
    let shares = powers.div(on.sum(&powers)?.index_select(0, &on.targets)?)?;
    on.sum(&values.mul(shares.unsqueeze(-1)?)?)
}

fn maximum(on: &Operands) -> Result<Tensor> {
    let source = on.at_sources("x")?;
    on.max(&source.sub(on.at_targets("key")?)?.mul(&source)?)
}

fn radial(on: &Operands) -> Result<Tensor> {
    let offset = on.at_sources("position")?.sub(on.at_targets("position")?)?;
    let distance = offset.square()?.sum_keepdim(1)?.add(1e-6)?.sqrt()?;
    let filter = distance.sub(&on.leaves["vector"])?.square()?.mul(-0.5)?.exp()?;
    on.sum(&filter.mul(on.at_sources("x")?)?)
}

fn link(on: &Operands) -> Result<Tensor> {
    on.at_sources("x")?.mul(&on.leaves["vector"])?.mul(on.at_targets("x")?)?.sum(1)
}

fn norm_and_gelu(on: &Operands) -> Result<Tensor> {
    let x = &on.leaves["x"];
    let scale = x.square()?.mean_keepdim(-1)?.add(1e-6)?.rsqrt()?;
    let h = x.mul(scale)?.mul(&on.leaves["vector"])?;
    let inner = h.square()?.mul(&h)?.mul(0.044715)?.add(&h)?.mul(0.797_884_560_8)?;
    h.mul(0.5)?.mul(inner.tanh()?.add(1)?)
}

/// Differentiates the squared sum of `program`, and gives the gradient of `x`.
fn differentiate(inputs: &Inputs, program: fn(&Operands) -> Result<Tensor>) -> Result<Step> {
    let floats = inputs.iter().filter(|(_, tensor)| tensor.dtype().is_float());
    let leaves = floats.map(|(name, x)| Ok((name.clone(), x.clone().requires_grad_(true)?)));
    let [sources, targets] = ["sources", "targets"].map(|name| inputs[name].clone());
    let operands = Operands { sources, targets, leaves: leaves.collect::<Result<_>>()? };
    Ok(Box::new(move || {
        operands.leaves.values().for_each(Tensor::zero_grad);
        program(&operands)?.square()?.sum_all()?.backward()?;
        Ok(operands.leaves["x"].grad().expect("every program reads x"))
    }))
}

/// `x`, the edges, and the `others` that a program reads.
fn inputs(edges: &Tensor, nodes: usize, others: &[&str]) -> Result<Inputs> {
    let [sources, targets] = [0, 1].map(|end| edges.i(end));
    let mut inputs =
        named([("sources", sources?), ("targets", targets?), ("x", normal([nodes, WIDTH])?)]);
    for &name in others {
        let shape = match name {
            "weight" => vec![edges.shape()[1]],
            "vector" => vec![WIDTH],
            "position" => vec![nodes, 3],
            _ => vec![nodes, WIDTH],
        };
        inputs.insert(name.into(), Tensor::randn(shape, DType::F32, CPU)?);
    }
    Ok(inputs)
}

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    const NODES: usize = 50_000;
    let programs: [(_, &[&str], Prepare); 6] = [
        ("weighted", &["weight"], |inputs| differentiate(inputs, weighted)),
        ("gated", &["key", "query"], |inputs| differentiate(inputs, gated)),
        ("attention", &["key", "vector"], |inputs| differentiate(inputs, attention)),
        ("maximum", &["key"], |inputs| differentiate(inputs, maximum)),
        ("radial", &["position", "vector"], |inputs| differentiate(inputs, radial)),
        ("link", &["vector"], |inputs| differentiate(inputs, link)),
    ];
    let random = |len, others: &'static [&str]| {
        move || inputs(&Tensor::randint(0, NODES as i64, [2, len], CPU)?, NODES, others)
    };
    let mut cases = Vec::new();
    for (name, others, prepare) in programs {
        let work = Work::new(WORK, name, Mode::Steady, prepare);
        cases.push(work.on(format!("{name}, random edges"), random(800_000, others)));
        if let Some(graph) = workloads.iter().find(|workload| workload.name == "Slashdot").cloned()
        {
            cases.push(work.on(format!("{name}, Slashdot"), move || {
                let matrix = graph.data()?.matrix.to_layout(Layout::Coo)?;
                inputs(&matrix.indices()?, matrix.shape()[0], others)
            }));
        }
    }
    let work = Work::new(WORK, "norm_and_gelu", Mode::Steady, |inputs| {
        differentiate(inputs, norm_and_gelu)
    });
    cases.push(work.on("RMS norm and GELU", random(0, &["vector"])));
    cases
}
