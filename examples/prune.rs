//! Trains a dense network, prunes it to sparse weights, and fine-tunes it while weak weights make
//! way for new ones at random places (Mocanu et al. 2018).

use clap::Parser;
use rushlight::nn::{self, Dropout, Linear, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Layout, Result, Tensor, sample, sparse};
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

/// The `count` largest entries of `weight`, as CSR.
fn strongest(weight: &Tensor, count: usize) -> Result<Tensor> {
    let weight = weight.detach().to_layout(Layout::Csr)?;
    let ranks = weight.values()?.abs()?.argsort(0, true)?.argsort(0, false)?;
    sparse::select_entries(&weight, &ranks.lt(count as i64)?)
}

/// `weight` with stored zeros at new random places, up to `count` entries.
fn regrown(mut weight: Tensor, count: usize) -> Result<Tensor> {
    // A place may be drawn twice, which leaves some for another round.
    while weight.nnz()? < count {
        let places = sample::negative_entries(&weight, count - weight.nnz()?)?;
        let zeros = Tensor::zeros([places.size(1)?], weight.dtype(), weight.device())?;
        weight = weight.add(Tensor::sparse_coo(&places, &zeros, weight.shape())?)?;
    }
    Ok(weight)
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

    let count = (weight.numel()? * usize::from(100 - args.sparsity)).div_ceil(100);
    weight.set_data(&strongest(weight, count)?)?;
    println!("pruned to {} weights: {:.3}", weight.nnz()?, data.test.accuracy(&model()?)?);

    let accuracy = fit(data, &store, plan, model, |epoch| {
        if epoch % REGROWTH.0 == 0 && epoch < args.epochs {
            let moved = (count as f64 * REGROWTH.1) as usize;
            weight.set_data(&regrown(strongest(weight, count - moved)?, count)?)?;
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

#[test]
fn regrowth_keeps_the_strongest_and_restores_the_count() -> Result<()> {
    let weight = Tensor::new([[1f32, -5., 2.], [4., 0.5, -3.]], rushlight::Device::Cpu)?;
    let weight = regrown(strongest(&weight, 2)?, 5)?;
    assert_eq!((weight.nnz()?, weight.layout()), (5, Layout::Csr));
    assert_eq!(weight.to_dense()?.to_vec::<f32>()?, [0., -5., 0., 4., 0., 0.]);
    Ok(())
}
