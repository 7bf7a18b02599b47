//! Trains a graph convolutional network (Kipf and Welling 2017) to classify a graph's nodes.

use clap::Parser;
use rushlight::nn::{self, Dropout, GcnConv, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer, ParamGroup};
use rushlight::{DType, Result, Tensor};
use rushlight_examples::{Dataset, Flags, Plan, fit, mean_over_seeds};

const HIDDEN: usize = 16;
const LEARNING_RATE: f64 = 0.01;

/// Trains a two-layer graph convolutional network to classify a graph's nodes
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Passes over the graph
    #[arg(long, default_value_t = 200)]
    epochs: usize,
}

fn train(data: &Dataset, adjacency: &Tensor, epochs: usize) -> Result<f64> {
    let store = ParamStore::new(DType::F32, adjacency.device());
    let (first, second) = (store.scope("conv1"), store.scope("conv2"));
    let conv1 = GcnConv::new(&first, data.features.size(1)?, HIDDEN)?;
    let conv2 = GcnConv::new(&second, HIDDEN, data.classes)?;
    let dropout = Dropout::new(&store, 0.5)?;
    let model = || {
        let hidden = conv1.forward(&dropout.forward(&data.features)?, adjacency)?.relu()?;
        conv2.forward(&dropout.forward(&hidden)?, adjacency)
    };

    // As in the paper, only the first layer's weights decay.
    let mut optimizer = Adam::new(second.parameters(), LEARNING_RATE)
        .group(ParamGroup::new(first.parameters(), LEARNING_RATE).weight_decay(5e-4));
    fit(data, &store, Plan::epochs(epochs), model, |_| {
        let loss = data.train.loss(&model()?)?;
        optimizer.backward_step(&loss)?;
        Ok(loss)
    })
}

fn run(args: Args) -> Result<f64> {
    let data = args.flags.load()?;
    let adjacency = nn::gcn_norm(&data.adjacency)?;
    println!("normalised adjacency:\n{adjacency}");
    mean_over_seeds(&args.flags, || train(&data, &adjacency, args.epochs))
}

fn main() -> Result<()> {
    run(Args::parse()).map(drop)
}

#[test]
fn splits_the_karate_club() {
    assert!(run(Args::parse_from(["gcn"])).unwrap() > 0.9);
}

#[test]
#[ignore = "needs RUSHLIGHT_DATA"]
fn reaches_81_percent_on_cora() {
    let cora = std::env::var("RUSHLIGHT_DATA").unwrap() + "/graphs/planetoid_cora.npz";
    assert!(run(Args::parse_from(["gcn", "--data", &cora, "--runs", "10"])).unwrap() >= 0.81);
}
