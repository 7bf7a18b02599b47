//! A Transformer with a block-sparse mask learns to repeat the token three places back.

use rushlight::nn::{
    self, Embedding, LayerNorm, Linear, MaskOptions, Module, MultiheadAttention, ParamStore,
};
use rushlight::optim::{AdamW, Optimizer};
use rushlight::{DType, Device, Layout, Result, Tensor, autograd, check};

const DEVICE: Device = Device::Cpu;
const TOKENS: usize = 8;
const LENGTH: usize = 32;
const BLOCK: usize = 4;
const WIDTH: usize = 32;
const DELAY: usize = 3;

struct Transformer {
    tokens: Embedding,
    positions: Embedding,
    attention: MultiheadAttention,
    norms: [LayerNorm; 2],
    up: Linear,
    down: Linear,
    head: Linear,
}

impl Transformer {
    fn new(store: &ParamStore) -> Result<Self> {
        let norm = |name| LayerNorm::new(&store.scope(name), [WIDTH]);
        Ok(Self {
            tokens: Embedding::new(&store.scope("tokens"), TOKENS, WIDTH)?,
            positions: Embedding::new(&store.scope("positions"), LENGTH, WIDTH)?,
            attention: MultiheadAttention::new(&store.scope("attention"), WIDTH, 2)?,
            norms: [norm("norm1")?, norm("norm2")?],
            up: Linear::new(&store.scope("up"), WIDTH, 2 * WIDTH)?,
            down: Linear::new(&store.scope("down"), 2 * WIDTH, WIDTH)?,
            head: Linear::new(&store.scope("head"), WIDTH, TOKENS)?,
        })
    }

    /// Turns `[length, batch]` tokens into `[length, batch, TOKENS]` logits.
    fn forward(&self, tokens: &Tensor, mask: MaskOptions) -> Result<Tensor> {
        let positions = Tensor::arange(0, LENGTH, DType::I64, DEVICE)?.unsqueeze(1)?;
        let x = (self.tokens.forward(tokens)? + self.positions.forward(&positions)?)?;
        let normed = self.norms[0].forward(&x)?;
        let x = (x + self.attention.forward_with(&normed, &normed, &normed, mask)?)?;
        let wide = self.up.forward(&self.norms[1].forward(&x)?)?.gelu()?;
        self.head.forward(&(x + self.down.forward(&wide)?)?)
    }
}

/// Each block of queries sees its own block of keys and the one before.
fn block_mask() -> Result<Tensor> {
    let blocks = Tensor::ones([LENGTH / BLOCK; 2], DType::Bool, DEVICE)?.tril(0)?.triu(-1)?;
    let blocks = blocks.to_layout(Layout::Csr)?;
    let values = Tensor::ones([blocks.nnz()?, BLOCK, BLOCK], DType::Bool, DEVICE)?;
    Tensor::sparse_bsr(&blocks.crow_indices()?, &blocks.col_indices()?, &values, [LENGTH, LENGTH])
}

fn batch(size: usize) -> Result<Tensor> {
    Tensor::randint(0, TOKENS as i64, [LENGTH, size], DEVICE)
}

/// The logits that have a token to repeat, and those tokens.
fn align(logits: &Tensor, tokens: &Tensor) -> Result<(Tensor, Tensor)> {
    Ok((logits.i(DELAY..)?.flatten(0, 1)?, tokens.i(..LENGTH - DELAY)?.flatten(0, 1)?))
}

fn main() -> Result<()> {
    rushlight::manual_seed(0);
    let mask = block_mask()?;
    let store = ParamStore::new(DType::F32, DEVICE);
    let model = Transformer::new(&store)?;
    let predict = |tokens: &Tensor| model.forward(tokens, MaskOptions::new().sparse_mask(&mask));

    let mut optimizer = AdamW::new(store.parameters(), 1e-2);
    for _ in 0..150 {
        let tokens = batch(16)?;
        let (logits, targets) = align(&predict(&tokens)?, &tokens)?;
        optimizer.backward_step(&nn::cross_entropy(&logits, &targets)?)?;
    }

    let tokens = batch(64)?;
    let all_logits = autograd::no_grad(|| predict(&tokens))?;
    let (logits, targets) = align(&all_logits, &tokens)?;
    let right = logits.argmax(-1)?.eq(&targets)?;
    let accuracy: f64 = right.to_dtype(DType::F64)?.mean_all()?.item()?;
    println!("accuracy on new sequences: {accuracy:.3}, where chance is 1/{TOKENS}");
    assert!(accuracy > 0.99);

    let forbidden = MaskOptions::new().attn_mask(&mask.to_dense()?.logical_not()?);
    check::assert_close_with(
        &all_logits,
        &model.forward(&tokens, forbidden)?,
        check::Tolerance::new(1e-4, 1e-4),
    )
}
