//! How time grows with the graph, and memory with the steps.

use std::time::Instant;

use rushlight::graph::Graph;
use rushlight::nn::{self, Gatv2Conv, Gatv2ConvOptions, ParamStore, SageConv};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Device, Result, Tensor, sparse};

use crate::case::{Case, Work};
use crate::inputs::{Workload, normal};
use crate::{kernels, machine, training};

const CPU: Device = Device::Cpu;

pub fn cases() -> Vec<Case> {
    let graphs = [Workload::arxiv("arxiv-sized", 1), Workload::arxiv("ten times that", 10)];
    let epoch: kernels::Make = |graph| training::gcn_inputs(graph, &[256, 256]);
    let gcn = (training::gcn_work(), epoch);
    let mut cases = Vec::new();
    for (work, make) in kernels::conversions().into_iter().chain([gcn]) {
        for graph in graphs.clone() {
            cases.push(Work { peer: None, ..work.clone() }.on(graph.name, move || make(&graph)));
        }
    }
    cases
}

/// Trains two GATv2 layers of 4 heads of 32, where one array of edges by width would take 10 GB.
pub fn print_attention() -> Result<()> {
    let (nodes, edges, memory) = (1_000_000, 20_000_000, machine::PeakMemory::start());
    rushlight::manual_seed(0);
    let graph = Graph::new(&Tensor::randint(0, nodes as i64, [2, edges], CPU)?, nodes)?;
    let (x, labels) = (normal([nodes, 128])?, Tensor::randint(0, 128, [nodes], CPU)?);
    let store = ParamStore::new(DType::F32, CPU);
    let layer =
        |name| Gatv2Conv::new_with(&store.scope(name), 128, 32, Gatv2ConvOptions::new().heads(4));
    let (first, second) = (layer("first")?, layer("second")?);
    let mut optimizer = Adam::new(store.parameters(), training::RATE);
    println!(
        "\n| GATv2 step | Loss | Seconds | Peak GB, inputs included |\n| ---: | ---: | ---: | ---: |"
    );
    for step in 1..=2 {
        let start = Instant::now();
        let loss = nn::cross_entropy(
            &second.forward(&first.forward(&x, &graph)?.elu(1.)?, &graph)?,
            &labels,
        )?;
        optimizer.backward_step(&loss)?;
        let (loss, seconds) = (loss.item::<f64>()?, start.elapsed().as_secs_f64());
        println!("| {step} | {loss:.3} | {seconds:.1} | {:.2} |", memory.growth() / 1e9);
    }
    Ok(())
}

/// Trains on blocks whose sizes and patterns change with every step.
pub fn print_memory_over_time() -> Result<()> {
    let _emptied = machine::PeakMemory::start();
    let store = ParamStore::new(DType::F32, CPU);
    let (layer, features) = (SageConv::new(&store, 64, 16)?, normal([60_000, 64])?);
    let mut optimizer = Adam::new(store.parameters(), training::RATE);
    println!("\n| Steps | Most resident MB since the row above |\n| ---: | ---: |");
    let mut most = 0f64;
    for step in 1..=1000 {
        let targets = Tensor::randint(1000, 10_000, (), CPU)?.item::<i64>()?;
        let (sources, edges) = (6 * targets, 10 * targets as usize);
        let [from, to] = [sources, targets].map(|size| Tensor::randint(0, size, [edges], CPU));
        let block =
            sparse::from_edge_index(&Tensor::stack(&[from?, to?], 0)?, None, [targets, sources])?;
        let x = features.i(&Tensor::randint(0, 60_000, [sources], CPU)?)?;
        let labels = Tensor::randint(0, 16, [targets], CPU)?;
        optimizer.backward_step(&nn::cross_entropy(&layer.forward(&x, &block)?, &labels)?)?;
        most = most.max(machine::resident_bytes(std::process::id()));
        if step % 250 == 0 {
            println!("| {step} | {:.0} |", std::mem::take(&mut most) / 1e6);
        }
    }
    Ok(())
}
