//! Trains GraphSAGE (Hamilton et al. 2017) on sampled neighbourhoods to classify a graph's nodes.
//!
//! Built with the feature `mpi` and started by `mpirun`, the ranks share each batch.

use std::num::NonZeroUsize;

use clap::Parser;
use rushlight::distributed::World;
use rushlight::nn::{self, Dropout, Module, ParamStore, SageConv};
use rushlight::optim::Adam;
use rushlight::{DType, Result, Tensor, sample};
use rushlight_examples::{
    Dataset, Flags, Plan, fit, mean_over_seeds, on_all_ranks, train_on_batches,
};

const HIDDEN: usize = 64;
/// The neighbours drawn for each node in the first hop, and in the second.
const FANOUTS: [usize; 2] = [10, 10];

/// Trains a two-layer GraphSAGE network on mini-batches to classify a graph's nodes
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Passes over the training nodes
    #[arg(long, default_value_t = 50)]
    epochs: usize,
    /// The training nodes in one step, over all ranks
    #[arg(long, default_value = "64")]
    batch_size: NonZeroUsize,
}

fn train(world: &World, data: &Dataset, args: &Args) -> Result<f64> {
    let Dataset { adjacency, features, train, .. } = data;
    let store = ParamStore::new(DType::F32, adjacency.device());
    let conv1 = SageConv::new(&store.scope("conv1"), features.size(1)?, HIDDEN)?;
    let conv2 = SageConv::new(&store.scope("conv2"), HIDDEN, data.classes)?;
    let dropout = Dropout::new(&store, 0.5)?;
    world.broadcast_parameters(&store)?;
    world.fork_generator();
    let model = |x: &Tensor, blocks: &[Tensor]| {
        let hidden = conv1.forward(&dropout.forward(x)?, &blocks[0])?.relu()?;
        conv2.forward(&dropout.forward(&hidden)?, &blocks[1])
    };
    // Scoring needs no sampling: each layer takes the whole graph as its block.
    let on_whole_graph = || model(features, &[adjacency.clone(), adjacency.clone()]);

    let mut optimizer = Adam::new(store.parameters(), 0.01).weight_decay(5e-4);
    let loss_of = |chosen: &Tensor| {
        let batch = sample::neighbors(adjacency, &train.nodes.index_select(0, chosen)?, &FANOUTS)?;
        let logits = model(&features.index_select(0, batch.nodes())?, batch.blocks())?;
        nn::cross_entropy(&logits, &train.labels.index_select(0, chosen)?)
    };
    fit(data, &store, Plan::epochs(args.epochs), on_whole_graph, |_| {
        let order =
            world.broadcast(&Tensor::randperm(train.nodes.size(0)?, adjacency.device())?)?;
        let batches = order.split(args.batch_size.get(), 0)?;
        train_on_batches(world, &store, &mut optimizer, &batches, loss_of)
    })
}

fn run(world: &World, args: Args) -> Result<f64> {
    let data = args.flags.load_on(world)?;
    mean_over_seeds(&args.flags, || train(world, &data, &args))
}

fn main() -> Result<()> {
    let args = Args::parse();
    on_all_ranks(|world| run(world, args)).map(drop)
}

#[test]
fn splits_the_karate_club() {
    assert!(run(&World::single(), Args::parse_from(["sage"])).unwrap() > 0.85);
}
