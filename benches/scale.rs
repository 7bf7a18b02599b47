//! How time grows with the graph, and memory with the steps.

use rushlight::nn::{self, ParamStore, SageConv};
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
