//! Sampling and attention on the GPU's graphs.

use rushlight::autograd::{BackwardOptions, grad_with};
use rushlight::graph::Graph;
use rushlight::nn::{self, EmbeddingOptions, GatConvOptions, GatWeights};
use rushlight::sample::{self, ALL, NeighborSampler, SamplerOptions};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Generator, Layout, Result, Tensor};

use super::compare::*;
use super::counts::Counts;
use crate::common::flat;

const NODES: usize = 80;

/// Node 0 is a hub at both ends of its edges, and the last nodes have none.
fn edge_index() -> Tensor {
    let (ends, hub) = (positions(1000, NODES - 5).reshape([2, 500]).unwrap(), |row: usize| {
        let pair = |nth| [0, 1].map(|end| if end == row { 0 } else { scramble(nth, 70) as i64 });
        Tensor::new(Vec::from_iter((0..600).map(pair)), Device::Cpu).unwrap().t().unwrap()
    });
    Tensor::cat(&[ends, hub(0), hub(1)], 1).unwrap()
}

fn joined(parts: &[&Tensor]) -> Result<Tensor> {
    let flat = |x: &&Tensor| x.to_dense()?.flatten_all()?.to_dtype(DType::F64);
    Tensor::cat(&parts.iter().map(flat).collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn messages_cross_a_union_of_graphs() {
    let (x, weights) = (whole(&[2 * NODES, 3], DType::F64), whole(&[1700], DType::F64));
    for how in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min] {
        assert_near([&edge_index(), &weights, &x], |[edges, weights, x]| {
            let graph = Graph::new(&edges, NODES)?.with_edge_attr(&weights)?;
            // The second call finds the loops of a graph that the first has made.
            let looped = graph.add_remaining_self_loops()?.add_remaining_self_loops_with(2.)?;
            let both = Graph::disjoint_union(&[&graph, &looped])?;
            joined(&[&both.propagate(&x, how)?, &both.edge_index()?])
        });
    }
}

#[test]
fn both_devices_draw_the_same_neighbours() {
    let seeds = Tensor::new([3i64, 0, 79, 3, 41], Device::Cpu).unwrap();
    for fanouts in [[4, 3], [ALL, 2], [200, 0]] {
        for (replace, weighted) in [(false, false), (true, false), (false, true), (true, true)] {
            assert_same([&edge_index(), &seeds], |[edges, seeds]| {
                let weights = edges.sum(0)?.to_dtype(DType::F32)?;
                let graph = Graph::new(&edges, NODES)?.with_edge_attr(&weights)?;
                let options = SamplerOptions::new().replace(replace).weighted(weighted);
                let sampler = NeighborSampler::new_with(&graph, &fanouts, options)?;
                let batch = Generator::new(1).scope(|| sampler.sample(&seeds))?;
                joined(&[batch.nodes(), batch.edges(), &batch.graph().edge_index()?])
            });
        }
        assert_same([&edge_index(), &seeds], |[edges, seeds]| {
            let adjacency = sparse::from_edge_index(&edges, None, [NODES; 2])?;
            let batch =
                Generator::new(1).scope(|| sample::neighbors(&adjacency, &seeds, &fanouts))?;
            joined(&[batch.nodes(), &batch.blocks()[0], &batch.blocks()[1]])
        });
    }
    assert_same([&edge_index(), &seeds], |[edges, seeds]| {
        let part = Graph::new(&edges, NODES)?.k_hop_subgraph(&seeds.narrow(0, 2, 3)?, 1)?;
        joined(&[part.nodes(), part.edges(), part.mapping(), &part.graph().edge_index()?])
    });
}

#[test]
fn attention_in_one_op_has_the_cpus_values_and_gradients_of_two_orders() -> Result<()> {
    let cases = [
        (3, 4, 0., true, DType::F64),
        (2, 5, 0.4, false, DType::F64),
        (4, 8, 0.4, true, DType::F32),
    ];
    for (heads, width, dropout, loops, dtype) in cases {
        let results = |device| {
            let graph = Graph::new(&edge_index().to_device(device)?, NODES)?;
            let leaf = |shape: &[usize]| {
                Tensor::randn(shape, dtype, device)?.mul(0.5)?.requires_grad_(true)
            };
            let (x, lin) = (leaf(&[NODES, 6])?, leaf(&[heads * width, 6])?);
            let (from, to, bias) =
                (leaf(&[1, heads, width])?, leaf(&[1, heads, width])?, leaf(&[heads * width])?);
            let options = GatConvOptions::new().dropout(dropout).add_self_loops(loops);
            let y = nn::gat_conv_with(
                &x,
                &graph,
                &GatWeights::new(&lin, &from, &to).bias(&bias),
                options,
            )?;
            let (loss, leaves) = (y.sin()?.sum_all()?, [&x, &lin, &from, &to, &bias]);
            let first = grad_with(&[&loss], &leaves, BackwardOptions::new().retain_graph(true))?;
            let again = grad_with(&[&loss], &leaves, BackwardOptions::new().create_graph(true))?;
            let second = grad_with(
                &[joined(&Vec::from_iter(&again))?.sin()?.sum_all()?],
                &leaves,
                BackwardOptions::new(),
            )?;
            joined(&Vec::from_iter([&y].into_iter().chain(&first).chain(&second)))
                .map(|all| flat(&all))
        };
        let [got, expected] =
            [GPU, Device::Cpu].map(|device| Generator::new(2).scope(|| results(device)));
        let slack = if dtype == DType::F64 { 1e-10 } else { 2e-3 };
        approx::assert_relative_eq!(
            &got?[..],
            &expected?[..],
            epsilon = slack,
            max_relative = slack
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs the simulator's counters"]
fn padding_and_sparse_extremes_copy_nothing_in_a_steady_step() -> Result<()> {
    let edges = edge_index().to_device(GPU)?;
    let table = whole(&[NODES, 4], DType::F32).to_device(GPU)?.requires_grad_(true)?;
    let a = sparse::from_edge_index(&edges, None, [NODES; 2])?.to_layout(Layout::Csr)?;
    let step = || {
        let rows = nn::embedding_with(&edges, &table, EmbeddingOptions::new().padding_idx(0))?;
        let scaled = a.mul(rows.sum_all()?)?;
        sparse::reduce(&scaled, 1, Reduce::Max)?.sum_all()?.backward()?;
        GPU.synchronize()
    };
    step()?;
    assert_eq!(Counts::of(step)?.bytes, 0);
    assert_eq!(flat(&table.grad().unwrap())[..4], [0.; 4]);
    Ok(())
}
