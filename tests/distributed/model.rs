//! A small model with every kind of parameter, and its batches.

use rushlight::distributed::World;
use rushlight::nn::{Embedding, EmbeddingOptions, Init, Linear, Module, ParamStore};
use rushlight::optim::{AdamW, Optimizer};
use rushlight::{DType, Generator, Result, Tensor};

use crate::common::{LAYOUTS, device};

pub const STEPS: usize = 20;
const TOKENS: usize = 60;
const WIDTH: usize = 8;
/// Only the tokens below this one use the parameter `rare`.
const RARE: i64 = 8;
/// Few of these divide among the ranks, and some leave a rank with nothing.
const BATCH_SIZES: [usize; 5] = [7, 2, 12, 1, 17];

pub struct Model {
    pub store: ParamStore,
    pub optimizer: AdamW,
    pub dropout: f64,
    table: Embedding,
    head: Linear,
}

impl Model {
    /// `seed` decides the values. The patterns are always the same.
    pub fn new(dtype: DType, seed: u64) -> Result<Self> {
        rushlight::manual_seed(seed);
        let store = ParamStore::new(dtype, device());
        let options = EmbeddingOptions::new().sparse(true);
        let table = Embedding::new_with(&store.scope("table"), TOKENS, WIDTH, options)?;
        let random = || Tensor::randn([WIDTH, WIDTH], dtype, device());
        let kept = Generator::new(0).scope(random)?.gt(0.5)?;
        for layout in LAYOUTS {
            let weight = random()?.mul(&kept)?.mul(0.3)?.to_layout(layout)?;
            store.parameter_from(&layout.to_string(), &weight)?;
        }
        store.parameter("rare", [WIDTH], Init::Normal(0., 1.))?;
        store.parameter("unused", [3], Init::Normal(0., 1.))?;
        let head = Linear::new(&store.scope("head"), WIDTH, 1)?;
        let optimizer = AdamW::new(store.parameters(), 0.01);
        Ok(Self { store, optimizer, dropout: 0., table, head })
    }

    fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        let mut x = self.table.forward(tokens)?.dropout(self.dropout, true)?;
        if tokens.to_vec::<i64>()?.iter().any(|&token| token < RARE) {
            x = x.add(tokens.lt(RARE)?.unsqueeze(1)?.mul(self.store.get("rare")?)?)?;
        }
        for layout in LAYOUTS {
            x = x.add(x.matmul(&self.store.get(&layout.to_string())?)?.tanh()?)?;
        }
        let targets = tokens.remainder(3)?.unsqueeze(1)?;
        self.head.forward(&x)?.sub(targets)?.square()?.mean_all()
    }

    /// A step on the whole batch, with no part of `distributed`.
    pub fn plain_step(&mut self, step: usize) -> Result<()> {
        let loss = self.loss(&batch(step)?)?;
        self.optimizer.backward_step(&loss)
    }

    /// A step on this rank's share of the batch.
    pub fn shared_step(&mut self, world: &World, step: usize) -> Result<()> {
        let own = world.shard(&batch(step)?, 0)?;
        self.optimizer.zero_grad();
        self.loss(&own)?.backward()?;
        world.average_gradients(&self.store, own.size(0)?)?;
        self.optimizer.step()
    }
}

fn batch(step: usize) -> Result<Tensor> {
    let size = BATCH_SIZES[step % BATCH_SIZES.len()];
    Generator::new(step as u64).scope(|| Tensor::randint(0, TOKENS as i64, [size], device()))
}
