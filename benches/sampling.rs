//! Making graphs for a step: sampled neighbourhoods, and the nearest neighbours of points.

use std::rc::Rc;

use rushlight::graph::{self, Graph};
use rushlight::sample::{self, NeighborSampler};
use rushlight::{DType, Device, Layout, Result, Step as Every, Tensor};

use crate::case::{Case, Inputs, Mode, Step, Work, named};
use crate::inputs::{Workload, normal};

const CPU: Device = Device::Cpu;
const SEEDS: usize = 1024;
const FANOUTS: [usize; 3] = [15, 10, 5];
const NEAREST: usize = 16;

pub fn cases(workloads: &[Rc<Workload>]) -> Vec<Case> {
    let work = Work::new("Neighbour sampling", "neighbors", Mode::Steady, neighbors);
    let names = ["arxiv-sized", "dense-ish", "com-DBLP", "Slashdot"];
    let mut cases = Vec::new();
    for graph in workloads.iter().filter(|graph| names.contains(&graph.name)).cloned() {
        cases.push(work.on(graph.name, move || seeded(&graph, 0)));
    }
    let graph = workloads[0].clone();
    cases.push(work.on("arxiv-sized, with 128 features", move || seeded(&graph, 128)));

    let work = Work { peer: None, ..Work::new("Half of a hub's edges", "", Mode::Steady, hub) };
    for degree in [100_000i64, 1_000_000] {
        let inputs = move || Ok(named([("sources", Tensor::arange(0, degree, DType::I64, CPU)?)]));
        cases.push(work.on(format!("degree {degree}"), inputs));
    }

    let work = Work::new("16 nearest neighbours", "knn", Mode::Steady, knn);
    for (points, width) in [(100_000, 3), (1_000_000, 3), (10_000, 64)] {
        let inputs = move || Ok(named([("points", normal([points, width])?)]));
        cases.push(work.on(format!("{points} points of width {width}"), inputs));
    }
    cases
}

/// Draws differ between the sides, so each batch has the same seeds, and what is compared is how
/// many edges lead to each.
fn seeded(workload: &Workload, features: usize) -> Result<Inputs> {
    let matrix = workload.data()?.matrix.to_layout(Layout::Csr)?;
    let (graph, nodes) = (Graph::from_adjacency(&matrix)?, matrix.size(0)?);
    let seeds = Tensor::randperm(nodes, CPU)?.i(..SEEDS)?;
    let first_hop = graph.in_degrees()?.i(&seeds)?.clamp_max(FANOUTS[0])?.sum_all()?;
    Ok(named([
        ("edge_index", graph.edge_index()?),
        ("x", normal([nodes, features])?),
        ("seeds", seeds.repeat([2000])?),
        ("first_hop", first_hop),
    ]))
}

/// The loader is asked again at once, so working ahead hides none of its time.
fn neighbors(inputs: &Inputs) -> Result<Step> {
    let (x, first_hop) = (&inputs["x"], inputs["first_hop"].item::<i64>()?);
    let graph = Graph::new(&inputs["edge_index"], x.size(0)?)?;
    let sampler = NeighborSampler::new(&graph, &FANOUTS)?.with_features(x)?;
    let mut loader = sampler.node_batches(&inputs["seeds"], SEEDS)?;
    Ok(Box::new(move || {
        let batch = loader.next().expect("the seeds outlast the timing")?;
        batch.graph().edge_index()?.i((1, ..first_hop))?.to_dtype(DType::F64)
    }))
}

fn hub(inputs: &Inputs) -> Result<Step> {
    let (sources, targets) = (&inputs["sources"], inputs["sources"].zeros_like()?);
    let (degree, seed) = (sources.size(0)?, targets.i(..1)?);
    let star = Graph::new(&Tensor::stack(&[sources, &targets], 0)?, degree)?.adjacency()?;
    Ok(Box::new(move || Ok(sample::neighbors(&star, &seed, &[degree / 2])?.nodes().clone())))
}

/// Gives each point's distance to its last neighbour.
fn knn(inputs: &Inputs) -> Result<Step> {
    let points = inputs["points"].clone();
    Ok(Box::new(move || {
        let edge_index = graph::knn(&points, NEAREST, None)?.edge_index()?;
        let last = edge_index.i((0, Every(NEAREST - 1.., NEAREST)))?;
        points.i(&last)?.sub(&points)?.norm(2., 1)
    }))
}
