//! Predicts the hidden links of a graph with a GCN that is trained against sampled non-links.

use rushlight::nn::{self, Embedding, GcnConv, Module, ParamStore};
use rushlight::optim::{Adam, Optimizer};
use rushlight::sparse::{self, Reduce};
use rushlight::{DType, Device, Result, Tensor, autograd, sample};

const DEVICE: Device = Device::Cpu;
const NODES: usize = 400;
const COMMUNITY: usize = 20;

/// A `[2, links]` list in random order. Each pair within a community is linked with chance 0.4.
fn random_links() -> Result<Tensor> {
    let community = Tensor::arange(0, NODES / COMMUNITY, DType::I64, DEVICE)?.repeat(COMMUNITY)?;
    let together = community.unsqueeze(1)?.eq(&community)?;
    let drawn = Tensor::rand([NODES, NODES], DType::F32, DEVICE)?.lt(0.4)?;
    let links = together.logical_and(&drawn)?.triu(1)?.nonzero()?;
    links.index_select(0, &Tensor::randperm(links.size(0)?, DEVICE)?)?.t()
}

fn adjacency(links: &Tensor) -> Result<Tensor> {
    sparse::to_undirected(&sparse::from_edge_index(links, None, [NODES, NODES])?, Reduce::Max)
}

fn scores(embeddings: &Tensor, pairs: &Tensor) -> Result<Tensor> {
    let end = |side: usize| embeddings.index_select(0, &pairs.i(side)?);
    end(0)?.mul(end(1)?)?.sum(-1)
}

/// The chance that a link scores higher than a non-link.
fn area_under_curve(positive: &Tensor, negative: &Tensor) -> Result<f64> {
    positive.unsqueeze(1)?.gt(negative)?.to_dtype(DType::F64)?.mean_all()?.item()
}

fn main() -> Result<()> {
    rushlight::manual_seed(0);
    let links = random_links()?;
    let hidden_count = links.size(1)? / 5;
    let (hidden, known) = (links.i((.., ..hidden_count))?, links.i((.., hidden_count..))?);
    let graph = adjacency(&known)?;
    let normalised = nn::gcn_norm(&graph)?;

    let store = ParamStore::new(DType::F32, DEVICE);
    let table = Embedding::new(&store.scope("nodes"), NODES, 32)?;
    let conv = GcnConv::new(&store.scope("conv"), 32, 32)?;
    let nodes = Tensor::arange(0, NODES, DType::I64, DEVICE)?;
    let encode = || conv.forward(&table.forward(&nodes)?, &normalised);

    let non_links = sample::negative_entries(&adjacency(&links)?, hidden_count)?;
    let evaluate = || {
        let embeddings = autograd::no_grad(encode)?;
        area_under_curve(&scores(&embeddings, &hidden)?, &scores(&embeddings, &non_links)?)
    };
    let before = evaluate()?;

    let mut optimizer = Adam::new(store.parameters(), 0.02);
    for _ in 0..60 {
        let embeddings = encode()?;
        let positive = scores(&embeddings, &known)?;
        let negative = scores(&embeddings, &sample::negative_entries(&graph, known.size(1)?)?)?;
        let logits = Tensor::cat(&[&positive, &negative], 0)?;
        let labels = Tensor::cat(&[positive.ones_like()?, negative.zeros_like()?], 0)?;
        optimizer.backward_step(&nn::binary_cross_entropy_with_logits(&logits, &labels)?)?;
    }

    let after = evaluate()?;
    println!("AUC on {hidden_count} hidden links: {before:.3} before training, {after:.3} after");
    assert!(after > 0.95 && after > before);
    Ok(())
}
