//! Whole training steps: forward, backward and Adam.

use std::rc::Rc;

use rushlight::nn::{self, GatConv, GatConvOptions, GcnConv, Linear, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Layout, Result, Tensor};

use crate::case::{Case, Inputs, Mode, Step, Work, named};
use crate::inputs::{Workload, csr, csr_arrays, normal};
use crate::rivals;

const CPU: Device = Device::Cpu;
const HEADS: usize = 8;
pub const RATE: f64 = 0.01;
pub const DECAY: f64 = 5e-4;

/// Gives the loss. Its parameters are in the store that it was built with.
pub type Model = Box<dyn Fn() -> Result<Tensor>>;
type Build = fn(&ParamStore, &Inputs) -> Result<Model>;

pub fn gcn_work() -> Work {
    Work::new("GCN epoch", "gcn", Mode::Training, |inputs| train(inputs, gcn))
}

pub fn gcn_inputs(graph: &Workload, hidden: &[i64]) -> Result<Inputs> {
    with_weights(nodes(graph, hidden, 0.5)?, gcn)
}

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    let training = |name, peer, prepare| Work::new(name, peer, Mode::Training, prepare);
    let find = |name: &str| workloads.iter().find(|workload| workload.name == name).cloned();
    let graphs: [(_, &[i64]); 3] =
        [("Cora", &[16]), ("Coauthor Physics", &[64]), ("arxiv-sized", &[256, 256])];
    let graphs = || graphs.into_iter().filter_map(|(name, hidden)| Some((find(name)?, hidden)));

    let mut cases = Vec::new();
    for (graph, hidden) in graphs() {
        let input = format!("{}, hidden {hidden:?}", graph.name);
        cases.push(gcn_work().on(input, move || gcn_inputs(&graph, hidden)));
    }
    let work = training("GAT epoch", "gat", |inputs| train(inputs, gat));
    for (graph, _) in graphs() {
        cases.push(work.on(graph.name, move || with_weights(nodes(&graph, &[8], 0.6)?, gat)));
    }
    if let Some(ratings) = find("Gowalla") {
        let work = training("LightGCN step", "lightgcn", |inputs| train(inputs, lightgcn));
        cases.push(work.on("Gowalla", move || with_weights(triples(&ratings)?, lightgcn)));
    }
    let beside_candle = |work, prepare| Work { rival: Some(("candle", prepare)), ..work };
    let work = training("Dense MLP step", "mlp", |inputs| train(inputs, mlp));
    cases.push(beside_candle(work, rivals::candle_mlp).on("784-1024-1024-10, batch 256", || {
        let labels = Tensor::randint(0, 10, [256], CPU)?;
        with_weights(named([("x", normal([256, 784])?), ("labels", labels)]), mlp)
    }));
    let work = Work::new("1,000 adds with backward", "adds", Mode::Steady, adds);
    let alone = Work { name: "1,000 adds, beside PyTorch", ..work.clone() };
    for work in [beside_candle(work, rivals::candle_adds), alone] {
        cases.push(work.on("4 elements", || Ok(named([("x", normal([4])?)]))));
    }
    cases
}

/// `inputs` and the model's first weights, so that both sides start from the same ones.
pub fn with_weights(mut inputs: Inputs, build: Build) -> Result<Inputs> {
    let store = ParamStore::new(DType::F32, CPU);
    drop(build(&store, &inputs)?);
    inputs.extend(
        store.state_dict().into_iter().map(|(name, weight)| (format!("weights.{name}"), weight)),
    );
    Ok(inputs)
}

pub fn train(inputs: &Inputs, build: Build) -> Result<Step> {
    let store = ParamStore::new(DType::F32, inputs["labels"].device());
    let model = build(&store, inputs)?;
    let weights = inputs.iter().filter_map(|(name, weight)| {
        Some((name.strip_prefix("weights.")?.to_owned(), weight.clone()))
    });
    store.load_state_dict(&weights.collect())?;
    let mut optimizer = Adam::new(store.parameters(), RATE).weight_decay(DECAY);
    Ok(Box::new(move || {
        let loss = model()?;
        optimizer.backward_step(&loss)?;
        Ok(loss)
    }))
}

/// A graph, its features, and the labels of every twentieth node.
fn nodes(graph: &Workload, hidden: &[i64], dropout: f64) -> Result<Inputs> {
    let data = graph.data()?;
    let (features, labels) = data.nodes.as_ref().expect("a graph with labels");
    let train = Tensor::arange_step(0, labels.shape()[0], 20, DType::I64, CPU)?;
    let sizes =
        [&[features.shape()[1] as i64], hidden, &[labels.amax_all()?.item::<i64>()? + 1]].concat();
    let mut inputs = csr_arrays("a", &nn::gcn_norm(&data.matrix.to_dtype(DType::F32)?)?)?;
    inputs.extend(match features.is_sparse() {
        true => csr_arrays("x", &features.to_dtype(DType::F32)?.normalize(1., 1)?)?,
        false => named([("x", features.clone())]),
    });
    let (sizes, dropout) = (Tensor::new(sizes, CPU)?, Tensor::new(dropout, CPU)?);
    inputs.extend(named([
        ("labels", labels.i(&train)?),
        ("train", train),
        ("sizes", sizes),
        ("dropout", dropout),
    ]));
    Ok(inputs)
}

/// Dropout before each layer, and `activation` between them.
fn classifier<L: 'static>(
    inputs: &Inputs,
    layers: Vec<L>,
    forward: fn(&L, &Tensor, &Tensor) -> Result<Tensor>,
    activation: fn(&Tensor) -> Result<Tensor>,
) -> Result<Model> {
    let (a, x) =
        (csr(inputs, "a")?, inputs.get("x").cloned().map_or_else(|| csr(inputs, "x"), Ok)?);
    let (train, labels, dropout) =
        (inputs["train"].clone(), inputs["labels"].clone(), inputs["dropout"].item()?);
    Ok(Box::new(move || {
        let mut hidden = forward(&layers[0], &x.dropout(dropout, true)?, &a)?;
        for layer in &layers[1..] {
            hidden = activation(&hidden)?;
            hidden = hidden.dropout(dropout, true)?;
            hidden = forward(layer, &hidden, &a)?;
        }
        nn::cross_entropy(&hidden.index_select(0, &train)?, &labels)
    }))
}

fn sizes(inputs: &Inputs) -> Result<Vec<usize>> {
    Ok(inputs["sizes"].to_vec::<i64>()?.into_iter().map(|size| size as usize).collect())
}

fn gcn(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let sizes = sizes(inputs)?;
    let layers = sizes
        .windows(2)
        .enumerate()
        .map(|(index, pair)| GcnConv::new(&store.scope(index), pair[0], pair[1]));
    classifier(inputs, layers.collect::<Result<_>>()?, GcnConv::forward, Tensor::relu)
}

fn gat(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let (sizes, options) =
        (sizes(inputs)?, GatConvOptions::new().dropout(inputs["dropout"].item()?));
    let first =
        GatConv::new_with(&store.scope(0), sizes[0], sizes[1], options.clone().heads(HEADS))?;
    let second = GatConv::new_with(&store.scope(1), HEADS * sizes[1], sizes[2], options)?;
    classifier(inputs, vec![first, second], |layer, x, a| layer.forward(x, a), |x| x.elu(1.))
}

/// The normalised graph of users and items, and a batch of a user, an item and a random item each.
fn triples(ratings: &Workload) -> Result<Inputs> {
    let ratings = ratings.data()?.matrix.to_dtype(DType::F32)?.to_layout(Layout::Coo)?;
    let (users, nodes) = (ratings.shape()[0] as i64, ratings.shape().iter().sum::<usize>());
    let pairs = ratings.indices()?.add(Tensor::new([[0], [users]], CPU)?)?;
    let graph = sparse::to_undirected(
        &sparse::from_edge_index(&pairs, None, [nodes, nodes])?,
        Reduce::Max,
    )?;
    let scale = graph.sum(1)?.clamp_min(1)?.rsqrt()?;
    let mut inputs = csr_arrays("a", &graph.mul(&scale)?.mul(scale.unsqueeze(1)?)?)?;

    let chosen = pairs.index_select(1, &Tensor::randint(0, ratings.nnz()? as i64, [2048], CPU)?)?;
    inputs.insert(
        "labels".into(),
        Tensor::cat(&[chosen, Tensor::randint(users, nodes as i64, [1, 2048], CPU)?], 0)?,
    );
    Ok(inputs)
}

fn lightgcn(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let (a, batch) = (csr(inputs, "a")?, inputs["labels"].clone());
    let embedding = store.parameter_from(
        "embedding",
        &normal([a.shape()[0], 64])?.mul(0.1)?.to_device(a.device())?,
    )?;
    Ok(Box::new(move || {
        let (mut layer, mut total) = (embedding.clone(), embedding.i(&batch)?);
        for _ in 0..3 {
            layer = a.matmul(&layer)?;
            total = total.add(layer.i(&batch)?)?;
        }
        let mean = total.div(4)?;
        mean.i(0)?.mul(mean.i(2)?.sub(mean.i(1)?)?)?.sum(1)?.softplus()?.mean_all()
    }))
}

fn mlp(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let layers = [784, 1024, 1024, 10]
        .windows(2)
        .enumerate()
        .map(|(index, pair)| Linear::new(&store.scope(index), pair[0], pair[1]));
    let (layers, x, labels) =
        (layers.collect::<Result<Vec<_>>>()?, inputs["x"].clone(), inputs["labels"].clone());
    Ok(Box::new(move || {
        let hidden = layers[1].forward(&layers[0].forward(&x)?.relu()?)?.relu()?;
        nn::cross_entropy(&layers[2].forward(&hidden)?, &labels)
    }))
}

fn adds(inputs: &Inputs) -> Result<Step> {
    let x = inputs["x"].clone().requires_grad_(true)?;
    Ok(Box::new(move || {
        x.zero_grad();
        (0..1000).try_fold(x.clone(), |sum, _| sum.add(&x))?.sum_all()?.backward()?;
        Ok(x.grad().expect("x is in the graph"))
    }))
}
