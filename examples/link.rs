//! Trains a graph autoencoder (Kipf and Welling 2016) to predict links that it has not seen.

use clap::Parser;
use rushlight::autograd::no_grad;
use rushlight::graph::{Graph, LinkSet};
use rushlight::nn::{self, GcnConv, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::{DType, Result, Tensor, metrics, sample};
use rushlight_examples::{Flags, mean_over_seeds_of};

const HIDDEN: usize = 32;
const LATENT: usize = 16;

/// Trains a graph autoencoder to predict a graph's links, with 5% to validate and 10% to test
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Passes over the graph
    #[arg(long, default_value_t = 200)]
    epochs: usize,
}

/// The inner product of the codes at both ends of each of `pairs`.
fn decode(codes: &Tensor, pairs: &Tensor) -> Result<Tensor> {
    codes.i(&pairs.i(0)?)?.mul(codes.i(&pairs.i(1)?)?)?.sum(1)
}

/// The test links' ROC AUC in the epoch in which that of the validation links was best.
fn train(graph: &Graph, features: &Tensor, epochs: usize) -> Result<f64> {
    let [train, val, test] = graph.split_links(0.05, 0.1)?;
    let store = ParamStore::new(DType::F32, graph.device());
    let conv1 = GcnConv::new(&store.scope("conv1"), features.size(1)?, HIDDEN)?;
    let conv2 = GcnConv::new(&store.scope("conv2"), HIDDEN, LATENT)?;
    // As in the paper, only the training links ever carry messages.
    let encode = || conv2.forward(&conv1.forward(features, train.graph())?.relu()?, train.graph());
    let auc = |links: &LinkSet| {
        let scores = no_grad(|| decode(&encode()?, links.edge_label_index()))?;
        metrics::roc_auc(&scores, links.edge_label())
    };

    let mut optimizer = Adam::new(store.parameters(), 0.01);
    let mut best = (auc(&val)?, store.state_dict());
    for epoch in 1..=epochs {
        let negative = sample::negative_edges(train.graph(), train.negative().size(1)?)?;
        let scores = decode(&encode()?, &Tensor::cat(&[train.positive(), &negative], 1)?)?;
        let loss = nn::binary_cross_entropy_with_logits(&scores, train.edge_label())?;
        optimizer.backward_step(&loss)?;

        let val_auc = auc(&val)?;
        if val_auc > best.0 {
            best = (val_auc, store.state_dict());
        }
        if epoch % epochs.div_ceil(10) == 0 {
            let loss = loss.item::<f64>()?;
            println!("epoch {epoch:>4}: loss {loss:.4}, validation AUC {val_auc:.3}");
        }
    }
    store.load_state_dict(&best.1)?;
    auc(&test)
}

fn run(args: Args) -> Result<f64> {
    let data = args.flags.load()?;
    let graph = Graph::from_adjacency(&data.adjacency)?.without_edge_attr();
    // Rows of length 1 do better in 200 epochs than rows that add up to 1.
    let features = data.features.normalize(2., 1)?;
    mean_over_seeds_of("test AUC", &args.flags, || train(&graph, &features, args.epochs))
}

fn main() -> Result<()> {
    run(Args::parse()).map(drop)
}

#[test]
fn finds_friendships_in_the_karate_club() {
    assert!(run(Args::parse_from(["link", "--runs", "5", "--epochs", "30"])).unwrap() > 0.6);
}

#[test]
#[ignore = "needs RUSHLIGHT_DATA"]
fn reaches_an_auc_of_90_percent_on_cora() {
    let cora = std::env::var("RUSHLIGHT_DATA").unwrap() + "/graphs/planetoid_cora.npz";
    assert!(run(Args::parse_from(["link", "--data", &cora, "--runs", "10"])).unwrap() >= 0.9);
}
