//! Whole training steps of dense and pruned models.

use rushlight::autograd::{self, BackwardOptions};
use rushlight::nn::{
    self, AttentionOptions, BatchNorm, Conv2d, ConvOptions, Embedding, LayerNorm, Linear, Module,
    ParamStore,
};
use rushlight::{DType, Device, Layout, Result, Tensor};

use crate::case::{Case, Inputs, Mode, Work, named};
use crate::inputs::normal;
use crate::training::{Model, train, with_weights};

const CPU: Device = Device::Cpu;
const HEAD_WIDTH: usize = 32;
const BLOCK: usize = 16;

/// Attention and a feed-forward network, each added to its input and normalised, as in BERT.
struct Block {
    /// For queries, keys, values and their mix, and then the two of the network.
    maps: Vec<Linear>,
    norms: [LayerNorm; 2],
}

impl Block {
    fn new(store: &ParamStore, width: usize) -> Result<Self> {
        let sizes = [[1, 1], [1, 1], [1, 1], [1, 1], [1, 4], [4, 1]].into_iter().enumerate();
        let maps = sizes.map(|(index, [from, to])| {
            Linear::new(&store.scope(format!("map{index}")), from * width, to * width)
        });
        let norm = |name| LayerNorm::new(&store.scope(name), width);
        Ok(Self { maps: maps.collect::<Result<_>>()?, norms: [norm("norm0")?, norm("norm1")?] })
    }

    fn forward(&self, x: &Tensor, is_causal: bool) -> Result<Tensor> {
        let by_head = (x.shape()[0], x.shape()[1], -1, HEAD_WIDTH);
        let heads = |map: usize| self.maps[map].forward(x)?.reshape(by_head)?.transpose(1, 2);
        let options = AttentionOptions::new().is_causal(is_causal);
        let mixed =
            nn::scaled_dot_product_attention_with(&heads(0)?, &heads(1)?, &heads(2)?, options)?;
        let mixed = self.maps[3].forward(&mixed.transpose(1, 2)?.reshape(x.shape())?)?;
        let x = self.norms[0].forward(&x.add(mixed)?)?;
        let hidden = self.maps[4].forward(&x)?.gelu()?;
        self.norms[1].forward(&x.add(self.maps[5].forward(&hidden)?)?)
    }
}

fn blocks(store: &ParamStore, count: usize, width: usize) -> Result<Vec<Block>> {
    (0..count).map(|index| Block::new(&store.scope(index), width)).collect()
}

fn transformer(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let (words, blocks) =
        (Embedding::new(&store.scope("words"), 2000, 256)?, blocks(store, 2, 256)?);
    let head = Linear::new(&store.scope("head"), 256, 2000)?;
    let (tokens, labels) = (inputs["x"].clone(), inputs["labels"].clone());
    Ok(Box::new(move || {
        let x =
            blocks.iter().try_fold(words.forward(&tokens)?, |x, block| block.forward(&x, true))?;
        nn::cross_entropy(&head.forward(&x)?.flatten(0, 1)?, &labels)
    }))
}

/// MiniLM's six layers, from embeddings to a class.
fn encoder(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let (blocks, head) = (blocks(store, 6, 384)?, Linear::new(&store.scope("head"), 384, 4)?);
    let (x, labels) = (inputs["x"].clone(), inputs["labels"].clone());
    Ok(Box::new(move || {
        let x = blocks.iter().try_fold(x.clone(), |x, block| block.forward(&x, false))?;
        nn::cross_entropy(&head.forward(&x.mean(1)?)?, &labels)
    }))
}

fn is_pruned(name: &str) -> bool {
    name.contains("map") && name.ends_with("weight")
}

/// The encoder's inputs, with zeros in nine of ten squares of this `side` in its linear layers.
fn pruned_inputs(side: usize) -> Result<Inputs> {
    let labels = Tensor::randint(0, 4, [8], CPU)?;
    let mut inputs =
        with_weights(named([("x", normal([8, 128, 384])?), ("labels", labels)]), encoder)?;
    for (_, weight) in inputs.iter_mut().filter(|(name, _)| is_pruned(name)) {
        let squares = [weight.shape()[0] / side, weight.shape()[1] / side];
        let kept = Tensor::rand(squares, DType::F32, CPU)?.lt(0.1)?;
        let kept = kept.repeat_interleave(side as i64, 0)?.repeat_interleave(side as i64, 1)?;
        *weight = weight.mul(kept)?;
    }
    Ok(inputs)
}

fn in_layout(inputs: &Inputs, layout: Layout) -> Result<Inputs> {
    let convert = |(name, x): (&String, &Tensor)| {
        Ok((name.clone(), if is_pruned(name) { x.to_layout(layout)? } else { x.clone() }))
    };
    inputs.iter().map(convert).collect()
}

fn convnet(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let stage = |(index, [from, to]): (usize, [usize; 2])| {
        let (store, options) = (store.scope(index), ConvOptions::new().padding(1).bias(false));
        let conv = Conv2d::new_with(&store.scope("conv"), from, to, 3, options)?;
        Ok((conv, BatchNorm::new(&store.scope("norm"), to)?))
    };
    let stages = [[3, 32], [32, 64], [64, 128]].into_iter().enumerate().map(stage);
    let stages = stages.collect::<Result<Vec<_>>>()?;
    let head = Linear::new(&store.scope("head"), 128, 10)?;
    let (x, labels) = (inputs["x"].clone(), inputs["labels"].clone());
    Ok(Box::new(move || {
        let x = stages.iter().try_fold(x.clone(), |x, (conv, norm)| {
            nn::max_pool2d(&norm.forward(&conv.forward(&x)?)?.relu()?, 2)
        })?;
        nn::cross_entropy(&head.forward(&x.mean([2, 3])?)?, &labels)
    }))
}

fn chain(store: &ParamStore, sizes: &[usize]) -> Result<Vec<Linear>> {
    let layer =
        |(index, pair): (usize, &[usize])| Linear::new(&store.scope(index), pair[0], pair[1]);
    sizes.windows(2).enumerate().map(layer).collect()
}

/// Two layers on both ends of each edge, summed by target, and one on each node.
fn edge_network(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let layers = chain(store, &[64, 64, 32, 8])?;
    let [x, sources, targets, labels] =
        ["x", "sources", "targets", "labels"].map(|name| inputs[name].clone());
    Ok(Box::new(move || {
        let ends = Tensor::cat(&[x.index_select(0, &sources)?, x.index_select(0, &targets)?], 1)?;
        let messages = layers[1].forward(&layers[0].forward(&ends)?.silu()?)?;
        nn::cross_entropy(&layers[2].forward(&x.index_add(0, &targets, &messages)?)?, &labels)
    }))
}

/// A network whose Laplacian is fitted to the labels.
fn laplacian(store: &ParamStore, inputs: &Inputs) -> Result<Model> {
    let layers = chain(store, &[2, 64, 64, 64, 1])?;
    let (x, labels) = (inputs["x"].clone().requires_grad_(true)?, inputs["labels"].clone());
    Ok(Box::new(move || {
        x.zero_grad();
        let hidden =
            layers[..3].iter().try_fold(x.clone(), |h, layer| layer.forward(&h)?.tanh())?;
        let slopes = |y: Tensor| -> Result<Tensor> {
            let options = BackwardOptions::new().create_graph(true);
            Ok(autograd::grad_with(&[y.sum_all()?], &[&x], options)?.remove(0))
        };
        let first = slopes(layers[3].forward(&hidden)?)?;
        let second = |dim: usize| slopes(first.select(1, dim)?)?.select(1, dim);
        nn::mse_loss(&second(0)?.add(second(1)?)?, &labels)
    }))
}

pub fn cases() -> Vec<Case> {
    let whole = |peer, prepare| Work::new("Whole steps", peer, Mode::Training, prepare);
    let pruned = |prepare| Work::new("Pruned encoder", "encoder", Mode::Training, prepare);
    let below = |bound, shape: &[usize]| Tensor::randint(0, bound, shape, CPU);
    vec![
        whole("transformer", |inputs| train(inputs, transformer)).on("transformer", move || {
            let inputs = [("x", below(2000, &[8, 256])?), ("labels", below(2000, &[2048])?)];
            with_weights(named(inputs), transformer)
        }),
        whole("convnet", |inputs| train(inputs, convnet)).on("convolutional network", move || {
            let inputs = [("x", normal([64, 3, 32, 32])?), ("labels", below(10, &[64])?)];
            with_weights(named(inputs), convnet)
        }),
        whole("edge_network", |inputs| train(inputs, edge_network)).on(
            "network on each edge",
            move || {
                let ends = || below(10_000, &[150_000]);
                let nodes = [("x", normal([10_000, 32])?), ("labels", below(8, &[10_000])?)];
                let mut inputs = named([("sources", ends()?), ("targets", ends()?)]);
                inputs.extend(named(nodes));
                with_weights(inputs, edge_network)
            },
        ),
        whole("laplacian", |inputs| train(inputs, laplacian)).on(
            "loss on second derivatives",
            || {
                with_weights(
                    named([("x", normal([8192, 2])?), ("labels", normal([8192])?)]),
                    laplacian,
                )
            },
        ),
        pruned(|inputs| train(&in_layout(inputs, Layout::Csr)?, encoder))
            .on("CSR", || pruned_inputs(1)),
        pruned(|inputs| train(&in_layout(inputs, Layout::Bsr([BLOCK; 2]))?, encoder))
            .on("BSR", || pruned_inputs(BLOCK)),
    ]
}
