//! Trains a graph attention network (Veličković et al. 2018) to classify a graph's nodes.

use clap::Parser;
use rushlight::nn::{Dropout, GatConv, GatConvOptions, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Result};
use rushlight_examples::{Dataset, Flags, Plan, fit, mean_over_seeds};

const HEADS: usize = 8;
const HEAD_WIDTH: usize = 8;
const DROPOUT: f64 = 0.6;

/// Trains a two-layer graph attention network to classify a graph's nodes
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The most passes over the graph
    #[arg(long, default_value_t = 1000)]
    epochs: usize,
    /// Stop after so many epochs in which neither validation loss nor accuracy improved
    #[arg(long, default_value_t = 100)]
    patience: usize,
}

fn train(data: &Dataset, plan: Plan) -> Result<f64> {
    let Dataset { adjacency, features, .. } = data;
    let store = ParamStore::new(DType::F32, adjacency.device());
    let layer = |name, inputs, width, heads| {
        let options = GatConvOptions::new().heads(heads).dropout(DROPOUT);
        GatConv::new_with(&store.scope(name), inputs, width, options)
    };
    let conv1 = layer("conv1", features.size(1)?, HEAD_WIDTH, HEADS)?;
    let conv2 = layer("conv2", HEADS * HEAD_WIDTH, data.classes, 1)?;
    let dropout = Dropout::new(&store, DROPOUT)?;
    let model = || {
        let hidden = conv1.forward(&dropout.forward(features)?, adjacency)?.elu(1.)?;
        conv2.forward(&dropout.forward(&hidden)?, adjacency)
    };

    let mut optimizer = Adam::new(store.parameters(), 0.005).weight_decay(5e-4);
    fit(data, &store, plan, model, |_| optimizer.step_with(&mut || data.train.loss(&model()?)))
}

fn run(Args { flags, epochs, patience }: Args) -> Result<f64> {
    let data = flags.load()?;
    mean_over_seeds(&flags, || train(&data, Plan { epochs, patience }))
}

fn main() -> Result<()> {
    run(Args::parse()).map(drop)
}

#[test]
fn splits_the_karate_club() {
    assert!(run(Args::parse_from(["gat", "--epochs", "200"])).unwrap() > 0.85);
}
