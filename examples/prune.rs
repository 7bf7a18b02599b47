//! Trains a dense network, prunes it to sparse weights, and fine-tunes it while weak weights make
//! way for new ones where the gradient is largest (Evci et al. 2020).

use clap::Parser;
use rushlight::nn::{self, Dropout, Linear, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Result, Tensor};
use rushlight_examples::{Dataset, Flags, Plan, fit, mean_over_seeds};

const HIDDEN: usize = 64;
/// The epochs between two regrowths, and the share of the entries that each one moves.
const REGROWTH: (usize, f64) = (20, 0.1);

/// Prunes a node classifier's first layer to a sparse matrix, then fine-tunes and regrows it
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Epochs before pruning, and again after it
    #[arg(long, default_value_t = 100)]
    epochs: usize,
    /// The percentage of the weights to remove
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u8).range(1..100))]
    sparsity: u8,
}

fn train(data: &Dataset, inputs: &Tensor, args: &Args) -> Result<f64> {
    let store = ParamStore::new(DType::F32, inputs.device());
    let first = Linear::new(&store.scope("first"), inputs.size(1)?, HIDDEN)?;
    let second = Linear::new(&store.scope("second"), HIDDEN, data.classes)?;
    let dropout = Dropout::new(&store, 0.5)?;
    let model = || second.forward(&dropout.forward(&first.forward(inputs)?.relu()?)?);

    // One optimizer serves throughout: the entries that survive keep their moments.
    let mut optimizer = Adam::new(store.parameters(), 0.01).weight_decay(5e-4);
    let mut step = || optimizer.step_with(&mut || data.train.loss(&model()?));
    let (weight, plan) = (first.weight(), Plan::epochs(args.epochs));
    let accuracy = fit(data, &store, plan, model, |_| step())?;
    println!("dense, with {} weights: {accuracy:.3}", weight.numel()?);

    nn::prune(weight, f64::from(args.sparsity) / 100.)?;
    println!("pruned to {} weights: {:.3}", weight.nnz()?, data.test.accuracy(&model()?)?);

    let accuracy = fit(data, &store, plan, model, |epoch| {
        if epoch % REGROWTH.0 == 0 && epoch < args.epochs {
            store.regrow(REGROWTH.1, || data.train.loss(&model()?))?;
        }
        step()
    })?;
    println!("fine-tuned, with {} weights in {}", weight.nnz()?, weight.layout());
    Ok(accuracy)
}

fn run(args: Args) -> Result<f64> {
    let data = args.flags.load()?;
    // Features averaged over two hops let a plain network classify nodes (Wu et al. 2019).
    let adjacency = nn::gcn_norm(&data.adjacency)?;
    let inputs = adjacency.matmul(&adjacency.matmul(&data.features.to_dense()?)?)?;
    mean_over_seeds(&args.flags, || train(&data, &inputs, &args))
}

fn main() -> Result<()> {
    run(Args::parse()).map(drop)
}

#[test]
fn splits_the_karate_club() {
    assert!(run(Args::parse_from(["prune"])).unwrap() > 0.85);
}
