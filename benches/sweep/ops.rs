//! One op at a time, with its backward if it has one.

use std::ops::Range;
use std::sync::OnceLock;

use rushlight::autograd::{self, BackwardOptions};
use rushlight::nn::{self, AttentionOptions, ConvOptions, PoolOptions};
use rushlight::optim::{self, Adam, Optimizer, Sgd};
use rushlight::sparse::Reduce;
use rushlight::{DType, Device, Result, Tensor};

use crate::case::{Case, Inputs, Mode, Prepare, Step, Work};

const CPU: Device = Device::Cpu;

/// How an operand is drawn. All floats but `Target` are differentiated.
#[derive(Clone, Copy)]
enum Draw {
    Normal(&'static [usize]),
    Double(&'static [usize]),
    /// Between 0.1 and 1.
    Positive(&'static [usize]),
    Target(&'static [usize]),
    /// Integers below a bound.
    Below(i64, &'static [usize]),
}

use Draw::{Below, Double, Normal, Positive, Target};

const MATRIX: Draw = Normal(&[4096, 512]);
const POSITIVE: Draw = Positive(&[4096, 512]);
const ROW: Draw = Normal(&[512]);
const IMAGES: Draw = Normal(&[32, 64, 32, 32]);
const CHANNELS: Draw = Normal(&[64]);
const LONGER: Draw = Normal(&[1, 8, 4096, 64]);
const LONGEST: Draw = Normal(&[1, 8, 8192, 64]);
const NODES: Draw = Normal(&[10_000, 32]);
const MESSAGES: Draw = Normal(&[100_000, 32]);
const TARGETS: Draw = Below(10_000, &[100_000]);
const PLACES: Draw = Below(512, &[4096, 512]);

impl Draw {
    fn named(self, place: usize) -> Result<(String, Tensor)> {
        let tensor = match self {
            Normal(shape) => Tensor::randn(shape, DType::F32, CPU)?,
            Double(shape) => Tensor::randn(shape, DType::F64, CPU)?,
            Positive(shape) | Target(shape) => {
                Tensor::rand(shape, DType::F32, CPU)?.mul(0.9)?.add(0.1)?
            }
            Below(bound, shape) => Tensor::randint(0, bound, shape, CPU)?,
        };
        let role = if matches!(self, Target(_) | Below(..)) { "fixed" } else { "leaf" };
        Ok((format!("{place:02}.{role}"), tensor.compute()?))
    }
}

type Op = fn(&[Tensor]) -> Result<Tensor>;

fn operands(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let drawn = inputs.iter().filter(|(name, _)| *name != "seed");
    drawn.map(|(name, x)| x.clone().requires_grad_(name.ends_with("leaf"))).collect()
}

fn draw(draws: &[Draw]) -> Result<Inputs> {
    draws.iter().enumerate().map(|(place, draw)| draw.named(place)).collect()
}

/// The operands, and the gradient of the result if it takes one.
fn inputs(draws: &[Draw], op: Op) -> Result<Inputs> {
    let mut inputs = draw(draws)?;
    let result = op(&operands(&inputs)?)?;
    if result.requires_grad() {
        inputs.insert("seed".into(), result.detach().randn_like()?);
    }
    Ok(inputs)
}

/// Stores the result and every gradient, and gives the first gradient, or else the result.
fn step(inputs: &Inputs, op: Op) -> Result<Step> {
    let (operands, seed) = (operands(inputs)?, inputs.get("seed").cloned());
    let leaves: Vec<_> = operands.iter().filter(|x| x.requires_grad()).cloned().collect();
    Ok(Box::new(move || {
        let result = op(&operands)?.compute()?;
        let Some(seed) = &seed else { return Ok(result) };
        let grads = autograd::grad_with(&[result], &leaves, BackwardOptions::new().gradient(seed))?;
        grads.iter().try_for_each(|grad| grad.compute().map(drop))?;
        Ok(grads[0].clone())
    }))
}

fn case(
    name: &'static str,
    prepare: Prepare,
    inputs: impl Fn() -> Result<Inputs> + 'static,
) -> Case {
    Work::new("Everyday ops", name, Mode::Steady, prepare).on(name, inputs)
}

/// Each row has the name that the peer knows it by, its operands and the op.
macro_rules! sweep {
    ($($name:literal: [$($draw:expr),*], $op:expr;)*) => {
        vec![$(case($name, |inputs| step(inputs, $op), || inputs(&[$($draw),*], $op))),*]
    };
}

fn by_target(x: &[Tensor], reduce: Reduce) -> Result<Tensor> {
    let index = x[1].unsqueeze(1)?.expand(x[0].shape())?;
    x[2].scatter_reduce_with(0, &index, &x[0], reduce, false)
}

fn conv(x: &[Tensor], options: ConvOptions) -> Result<Tensor> {
    nn::conv2d_with(&x[0], &x[1], Some(&x[2]), options)
}

fn attend(x: &[Tensor], options: AttentionOptions) -> Result<Tensor> {
    nn::scaled_dot_product_attention_with(&x[0], &x[1], &x[2], options)
}

/// A mask on 8,192 positions in blocks of 64, each row of which has the columns that `seen` gives.
fn block_mask(seen: fn(i64) -> Range<i64>) -> Result<Tensor> {
    let ends = (0..=128).map(|end| (0..end).flat_map(seen).count() as i64);
    let [ends, columns] = [ends.collect(), (0..128).flat_map(seen).collect()]
        .map(|list: Vec<i64>| Tensor::new(list, CPU));
    let (ends, columns) = (ends?, columns?);
    let values = Tensor::ones([columns.shape()[0], 64, 64], DType::Bool, CPU)?;
    Tensor::sparse_bsr(&ends, &columns, &values, [8192, 8192])
}

/// What each row sees, and the mask on the CPU and on a GPU, which is made once.
type Mask = (fn(i64) -> Range<i64>, [OnceLock<Result<Tensor>>; 2]);
static BLOCKS: Mask = (|row| row / 4 * 4..row / 4 * 4 + 4, [const { OnceLock::new() }; 2]);
static WINDOW: Mask = (|row| (row - 3).max(0)..row + 1, [const { OnceLock::new() }; 2]);

fn windowed(x: &[Tensor], (seen, made): &Mask) -> Result<Tensor> {
    let device = x[0].device();
    let mask =
        made[usize::from(device != CPU)].get_or_init(|| block_mask(*seen)?.to_device(device));
    attend(x, AttentionOptions::new().attn_mask(mask.as_ref().expect("a valid mask")))
}

/// Random results differ between the sides, so they are made and dropped, and a zero is compared.
fn uncompared(random: Tensor) -> Result<Tensor> {
    Tensor::zeros((), DType::F32, random.compute()?.device())
}

fn dropout(x: &[Tensor]) -> Result<Tensor> {
    let (kept, options) =
        (x[0].dropout(0.1, true)?.compute()?, BackwardOptions::new().gradient(&x[1]));
    uncompared(autograd::grad_with(&[kept], &[&x[0]], options)?.remove(0))
}

/// Copies of the operands, as parameters whose gradients are their values.
fn parameters(inputs: &Inputs) -> Result<Vec<Tensor>> {
    let copy = |x: &Tensor| x.mul(1)?.compute();
    let parameter = |x| {
        let parameter = copy(x)?.requires_grad_(true)?;
        parameter.set_grad(&copy(x)?).map(|()| parameter)
    };
    inputs.values().map(parameter).collect()
}

fn clip(inputs: &Inputs) -> Result<Step> {
    let (parameters, mut bound) = (parameters(inputs)?, 1.);
    Ok(Box::new(move || {
        // A bound that shrinks makes every call scale the gradients.
        bound *= 0.999;
        let norm = optim::clip_grad_norm(&parameters, bound)?;
        parameters.iter().filter_map(Tensor::grad).try_for_each(|grad| grad.compute().map(drop))?;
        uncompared(norm)
    }))
}

fn optimize(mut optimizer: impl Optimizer + 'static) -> Result<Step> {
    Ok(Box::new(move || {
        optimizer.step()?;
        uncompared(optimizer.parameters().remove(0))
    }))
}

pub fn cases() -> Vec<Case> {
    const SHORT: Draw = Normal(&[8, 12, 128, 32]);
    const LONG: Draw = Normal(&[1, 8, 2048, 64]);
    const SQUARE: Draw = Normal(&[1024, 1024]);
    let mut cases = sweep! {
        "add": [MATRIX, MATRIX], |x| x[0].add(&x[1]);
        "mul by a row": [MATRIX, ROW], |x| x[0].mul(&x[1]);
        "div": [MATRIX, POSITIVE], |x| x[0].div(&x[1]);
        "pow": [POSITIVE], |x| x[0].pow(2.5);
        "sqrt": [POSITIVE], |x| x[0].sqrt();
        "exp": [MATRIX], |x| x[0].exp();
        "log1p": [POSITIVE], |x| x[0].log1p();
        "sin": [MATRIX], |x| x[0].sin();
        "erf": [MATRIX], |x| x[0].erf();
        "tanh": [MATRIX], |x| x[0].tanh();
        "tanh, f64": [Double(&[4096, 512])], |x| x[0].tanh();
        "sigmoid": [MATRIX], |x| x[0].sigmoid();
        "relu": [MATRIX], |x| x[0].relu();
        "elu": [MATRIX], |x| x[0].elu(1.);
        "gelu": [MATRIX], |x| x[0].gelu();
        "silu": [MATRIX], |x| x[0].silu();
        "softplus": [MATRIX], |x| x[0].softplus();
        "clamp": [MATRIX], |x| x[0].clamp(-1, 1);
        "where": [MATRIX, MATRIX], |x| x[0].gt(0)?.where_cond(&x[0], &x[1]);
        "cast to bf16 and back": [MATRIX], |x| x[0].to_dtype(DType::BF16)?.compute()?.to_dtype(DType::F32);
        "sum of rows": [MATRIX], |x| x[0].sum(1);
        "sum of columns": [MATRIX], |x| x[0].sum(0);
        "mean of all": [MATRIX], |x| x[0].mean_all();
        "amax": [MATRIX], |x| x[0].amax(1);
        "argmax": [MATRIX], |x| x[0].argmax(1);
        "var": [MATRIX], |x| x[0].var(1);
        "logsumexp": [MATRIX], |x| x[0].logsumexp(1);
        "normalize": [MATRIX], |x| x[0].normalize(2., 1);
        "cumsum": [MATRIX], |x| x[0].cumsum(1);
        "softmax of rows": [MATRIX], |x| x[0].softmax(1);
        "softmax of columns": [MATRIX], |x| x[0].softmax(0);
        "log_softmax, 10 classes": [Normal(&[200_000, 10])], |x| x[0].log_softmax(1);
        "layer norm": [MATRIX, ROW, ROW], |x| nn::layer_norm(&x[0], 512, Some(&x[1]), Some(&x[2]));
        "RMS norm": [MATRIX, ROW], |x| nn::rms_norm(&x[0], 512, Some(&x[1]));
        "batch norm of rows": [MATRIX, ROW, ROW], |x| nn::batch_norm(&x[0], None, Some(&x[1]), Some(&x[2]), true);
        "batch norm of images": [IMAGES, CHANNELS, CHANNELS], |x| nn::batch_norm(&x[0], None, Some(&x[1]), Some(&x[2]), true);
        "cross-entropy": [MATRIX, Below(512, &[4096])], |x| nn::cross_entropy(&x[0], &x[1]);
        "binary cross-entropy": [MATRIX, Target(&[4096, 512])], |x| nn::binary_cross_entropy_with_logits(&x[0], &x[1]);
        "mean squared error": [MATRIX, Target(&[4096, 512])], |x| nn::mse_loss(&x[0], &x[1]);
        "Huber loss": [MATRIX, Target(&[4096, 512])], |x| nn::huber_loss(&x[0], &x[1]);
        "cdist": [Normal(&[1024, 64]), Normal(&[1024, 64])], |x| x[0].cdist(&x[1], 2.);
        "transposed copy": [MATRIX], |x| x[0].t()?.contiguous();
        "permuted copy": [IMAGES], |x| x[0].permute([0, 2, 3, 1])?.contiguous();
        "cat": [MATRIX, MATRIX], |x| Tensor::cat(x, 1);
        "pad": [IMAGES], |x| x[0].pad([1, 1, 1, 1], 0);
        "flip": [MATRIX], |x| x[0].flip(1);
        "tril": [SQUARE], |x| x[0].tril(0);
        "index_select": [NODES, TARGETS], |x| x[0].index_select(0, &x[1]);
        "index_add": [MESSAGES, TARGETS, NODES], |x| x[2].index_add(0, &x[1], &x[0]);
        "embedding": [Normal(&[30_000, 128]), Below(30_000, &[64, 256])], |x| nn::embedding(&x[1], &x[0]);
        "gather": [MATRIX, PLACES], |x| x[0].gather(1, &x[1]);
        "scatter_add": [MATRIX, PLACES, MATRIX], |x| x[2].scatter_add(1, &x[1], &x[0]);
        "scatter_reduce, max": [MESSAGES, TARGETS, NODES], |x| by_target(x, Reduce::Max);
        "scatter_reduce, mean": [MESSAGES, TARGETS, NODES], |x| by_target(x, Reduce::Mean);
        "masked_fill": [MATRIX, Below(2, &[4096, 512])], |x| x[0].masked_fill(&x[1].eq(0)?, 0);
        "sort": [MATRIX], |x| Ok(x[0].sort(1, false)?.0);
        "topk": [MATRIX], |x| Ok(x[0].topk(10, 1)?.0);
        "unique": [Below(100_000, &[2_000_000])], |x| x[0].unique();
        "bincount": [Below(1000, &[2_000_000])], |x| x[0].bincount(0);
        "nonzero": [Below(2, &[4096, 512])], |x| x[0].nonzero();
        "randn": [Target(&[4096, 512])], |x| uncompared(x[0].randn_like()?);
        "dropout": [MATRIX, Target(&[4096, 512])], dropout;
        "matmul": [SQUARE, SQUARE], |x| x[0].matmul(&x[1]);
        "matmul, f64": [Double(&[768, 768]), Double(&[768, 768])], |x| x[0].matmul(&x[1]);
        "matrix times vector": [MATRIX, ROW], |x| x[0].matmul(&x[1]);
        "batched matmul": [Normal(&[96, 128, 32]), Normal(&[96, 32, 128])], |x| x[0].matmul(&x[1]);
        "many 3x3 products": [Normal(&[100_000, 3, 3]), Normal(&[100_000, 3, 3])], |x| x[0].matmul(&x[1]);
        "linear": [Normal(&[1024, 384]), Normal(&[1536, 384]), Normal(&[1536])], |x| nn::linear(&x[0], &x[1], Some(&x[2]));
        "narrow linear": [MESSAGES, Normal(&[32, 32]), Normal(&[32])], |x| nn::linear(&x[0], &x[1], Some(&x[2]));
        "conv 3x3": [IMAGES, Normal(&[64, 64, 3, 3]), CHANNELS], |x| conv(x, ConvOptions::new().padding(1));
        "conv 1x1": [IMAGES, Normal(&[64, 64, 1, 1]), CHANNELS], |x| conv(x, ConvOptions::new());
        "conv 7x7, stride 2": [Normal(&[8, 3, 128, 128]), Normal(&[64, 3, 7, 7]), CHANNELS], |x| conv(x, ConvOptions::new().stride(2).padding(3));
        "depthwise conv": [IMAGES, Normal(&[64, 1, 3, 3]), CHANNELS], |x| conv(x, ConvOptions::new().padding(1).groups(64));
        "conv1d": [Normal(&[32, 64, 512]), Normal(&[64, 64, 5]), CHANNELS], |x| nn::conv1d(&x[0], &x[1], Some(&x[2]));
        "max pool": [IMAGES], |x| nn::max_pool2d(&x[0], 2);
        "average pool": [IMAGES], |x| nn::avg_pool2d_with(&x[0], 3, PoolOptions::new().stride(2).padding(1));
        "short attention": [SHORT, SHORT, SHORT], |x| attend(x, AttentionOptions::new());
        "long causal attention": [LONG, LONG, LONG], |x| attend(x, AttentionOptions::new().is_causal(true));
        "causal attention, 4,096 positions": [LONGER, LONGER, LONGER], |x| attend(x, AttentionOptions::new().is_causal(true));
        "attention in blocks of 256": [LONGEST, LONGEST, LONGEST], |x| windowed(x, &BLOCKS);
        "attention in a window of 256": [LONGEST, LONGEST, LONGEST], |x| windowed(x, &WINDOW);
    };
    let updates: [(_, Prepare); 3] = [
        ("clip_grad_norm", clip),
        ("Adam", |inputs| optimize(Adam::new(parameters(inputs)?, 1e-3))),
        ("SGD with momentum", |inputs| optimize(Sgd::new(parameters(inputs)?, 1e-3).momentum(0.9))),
    ];
    let model = || draw(&[Normal(&[384, 384]), Normal(&[384])].repeat(24));
    cases.extend(updates.map(|(name, prepare)| case(name, prepare, model)));
    cases
}
