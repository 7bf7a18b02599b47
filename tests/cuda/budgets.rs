//! Whole training steps, held to a budget by the simulator's counts. They need
//! `CUDA_SIM_PROFILE=1`, and `--nocapture` prints them.

use rushlight::graph::Graph;
use rushlight::nn::{self, GatConv, GatConvOptions, GcnConv, LayerNorm, Linear, Module};
use rushlight::nn::{MultiheadAttention, ParamStore, SageConv};
use rushlight::optim::{Adam, Optimizer, clip_grad_norm};
use rushlight::{DType, Generator, Result, Tensor, sample, sparse};

use super::compare::GPU;
use super::counts::Counts;

const NODES: usize = 600;
const EDGES: usize = 6000;
const WIDTH: usize = 32;
const CLASSES: usize = 7;

/// Gives the loss of the step with this number.
type Model = Box<dyn Fn(usize) -> Result<Tensor>>;

struct Data {
    x: Tensor,
    labels: Tensor,
    /// One for each step.
    edge_lists: Vec<Tensor>,
}

/// Asserts that the third step takes at most these launches, reads, bytes and thousands of sectors.
fn assert_within(budget: [u64; 4], model: fn(&ParamStore, Data) -> Result<Model>) -> Result<()> {
    let counts = Generator::new(0).scope(|| {
        let edges = |_| Tensor::randint(0, NODES as i64, [2, EDGES], GPU);
        let data = Data {
            x: Tensor::randn([NODES, WIDTH], DType::F32, GPU)?,
            labels: Tensor::randint(0, CLASSES as i64, [NODES], GPU)?,
            edge_lists: (0..3).map(edges).collect::<Result<_>>()?,
        };
        let store = ParamStore::new(DType::F32, GPU);
        let loss = model(&store, data)?;
        let mut adam = Adam::new(store.parameters(), 0.01);
        let mut step = |number| {
            adam.zero_grad();
            loss(number)?.backward()?;
            clip_grad_norm(store.parameters(), 1.)?;
            adam.step()
        };
        (0..2).try_for_each(&mut step)?;
        Counts::of(|| step(2))
    })?;
    println!("{counts:?}");
    let Counts { launches, reads, bytes, sectors } = counts;
    assert!(sectors > 0, "the simulator counts sectors only with CUDA_SIM_PROFILE=1");
    let spent = [launches, reads, bytes, sectors.div_ceil(1000)];
    assert!(spent.iter().zip(budget).all(|(&spent, most)| spent <= most), "{spent:?}, {budget:?}");
    Ok(())
}

#[test]
#[ignore = "needs the simulator's counters"]
fn gcn() -> Result<()> {
    assert_within([30, 0, 0, 100], |store, Data { x, labels, edge_lists }| {
        let graph = Graph::new(&edge_lists[0], NODES)?;
        let first = GcnConv::new(&store.scope("first"), WIDTH, WIDTH)?;
        let second = GcnConv::new(&store.scope("second"), WIDTH, CLASSES)?;
        Ok(Box::new(move |_| {
            let hidden = first.forward(&x, &graph)?.relu()?.dropout(0.5, true)?;
            nn::cross_entropy(&second.forward(&hidden, &graph)?, &labels)
        }))
    })
}

#[test]
#[ignore = "needs the simulator's counters"]
fn gat() -> Result<()> {
    assert_within([60, 0, 0, 250], |store, Data { x, labels, edge_lists }| {
        let (graph, heads) = (Graph::new(&edge_lists[0], NODES)?, GatConvOptions::new().heads(4));
        let first = GatConv::new_with(&store.scope("first"), WIDTH, WIDTH / 4, heads)?;
        let second = GatConv::new(&store.scope("second"), WIDTH, CLASSES)?;
        Ok(Box::new(move |_| {
            let hidden = first.forward(&x, &graph)?.relu()?;
            nn::cross_entropy(&second.forward(&hidden, &graph)?, &labels)
        }))
    })
}

fn maps<const N: usize>(store: &ParamStore, sizes: [[usize; 2]; N]) -> Result<Vec<Linear>> {
    let map = |(nth, [from, to]): (usize, [usize; 2])| Linear::new(&store.scope(nth), from, to);
    sizes.into_iter().enumerate().map(map).collect()
}

#[test]
#[ignore = "needs the simulator's counters"]
fn gated_layer_from_plain_ops() -> Result<()> {
    assert_within([45, 0, 0, 450], |store, Data { x, labels, edge_lists }| {
        let (sources, targets) = (edge_lists[0].select(0, 0)?, edge_lists[0].select(0, 1)?);
        let maps = maps(store, [[WIDTH; 2], [WIDTH; 2], [WIDTH; 2], [WIDTH, CLASSES]])?;
        Ok(Box::new(move |_| {
            let at = |map: usize, ends: &Tensor| maps[map].forward(&x)?.index_select(0, ends);
            let gate = at(0, &targets)?.add(at(1, &sources)?)?.sigmoid()?;
            let hidden = x.index_add(0, &targets, &gate.mul(at(2, &sources)?)?)?;
            nn::cross_entropy(&maps[3].forward(&hidden)?, &labels)
        }))
    })
}

#[test]
#[ignore = "needs the simulator's counters"]
fn gcn_on_a_new_edge_list() -> Result<()> {
    assert_within([90, 3, 1024, 200], |store, Data { x, labels, edge_lists }| {
        let conv = GcnConv::new(store, WIDTH, CLASSES)?;
        Ok(Box::new(move |step| {
            let adjacency = sparse::from_edge_index(&edge_lists[step], None, [NODES, NODES])?;
            nn::cross_entropy(&conv.forward(&x, &nn::gcn_norm(&adjacency)?)?, &labels)
        }))
    })
}

#[test]
#[ignore = "needs the simulator's counters"]
fn sage_on_sampled_seeds() -> Result<()> {
    assert_within([120, 4, 1024, 80], |store, Data { x, labels, edge_lists }| {
        let adjacency = sparse::from_edge_index(&edge_lists[0], None, [NODES, NODES])?;
        let first = SageConv::new(&store.scope("first"), WIDTH, WIDTH)?;
        let second = SageConv::new(&store.scope("second"), WIDTH, CLASSES)?;
        let all = Tensor::arange(0, NODES, DType::I64, GPU)?;
        Ok(Box::new(move |step| {
            let seeds = all.narrow(0, 32 * step, 32)?;
            let batch = sample::neighbors(&adjacency, &seeds, &[5, 5])?;
            let (x, blocks) = (x.index_select(0, batch.nodes())?, batch.blocks());
            let logits = second.forward(&first.forward(&x, &blocks[0])?.relu()?, &blocks[1])?;
            nn::cross_entropy(&logits, &labels.index_select(0, &seeds)?)
        }))
    })
}

#[test]
#[ignore = "needs the simulator's counters"]
fn transformer_block() -> Result<()> {
    assert_within([70, 0, 0, 350], |store, Data { x, labels, .. }| {
        let (x, norm) =
            (x.reshape([60, 10, WIDTH])?, |name| LayerNorm::new(&store.scope(name), WIDTH));
        let attention = MultiheadAttention::new(&store.scope("attention"), WIDTH, 4)?;
        let norms = [norm("first")?, norm("second")?];
        let maps = maps(store, [[WIDTH, 4 * WIDTH], [4 * WIDTH, WIDTH], [WIDTH, CLASSES]])?;
        Ok(Box::new(move |_| {
            let x = norms[0].forward(&x.add(attention.forward(&x, &x, &x)?)?)?;
            let x = norms[1].forward(&x.add(maps[1].forward(&maps[0].forward(&x)?.gelu()?)?)?)?;
            nn::cross_entropy(&maps[2].forward(&x)?.flatten(0, 1)?, &labels)
        }))
    })
}
