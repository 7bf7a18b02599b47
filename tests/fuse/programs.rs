//! Seeded random programs give the same values and first and second gradients in every mode.

use rushlight::autograd::{BackwardOptions, grad_with};
use rushlight::check::{Tolerance, assert_close_with};
use rushlight::graph::Graph;
use rushlight::sparse::Reduce;
use rushlight::{DType, Device, Generator, Result, Tensor};
use rushlight_dense::fuse::Mode;

use crate::common::device;

fn below(bound: usize) -> usize {
    Tensor::randint(0, bound as i64, (), Device::Cpu).unwrap().item::<i64>().unwrap() as usize
}

fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}

/// Draws values of shape `[edges, heads or 1, width or 1]`, each from earlier ones.
struct Builder {
    graph: Graph,
    ends: [Tensor; 2],
    sizes: [usize; 2],
    dtype: DType,
    leaves: Vec<Tensor>,
    values: Vec<Tensor>,
}

impl Builder {
    fn leaf(&mut self, rows: usize) -> Result<Tensor> {
        let [heads, width] = self.sizes.map(|size| one_of(&[size, size, size, 1]));
        let numbers = Tensor::randn([rows, heads, width], DType::F32, device())?;
        self.leaves.push(numbers.to_dtype(self.dtype)?.requires_grad_(true)?);
        Ok(self.leaves[self.leaves.len() - 1].clone())
    }

    fn earlier(&self) -> Tensor {
        self.values[self.values.len() - 1 - below(self.values.len().min(4))].clone()
    }

    fn gathered(&mut self) -> Result<Tensor> {
        self.leaf(self.graph.num_sources())?.index_select(0, &one_of(&self.ends))
    }

    fn by_node(&self, x: &Tensor) -> Result<Tensor> {
        let (end, how) =
            (one_of(&self.ends), one_of(&[Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::Min]));
        let shape = [self.graph.num_sources(), x.shape()[1], x.shape()[2]];
        let (start, index) = (
            Tensor::ones(shape, x.dtype(), device())?,
            end.reshape((-1, 1, 1))?.expand(x.shape())?,
        );
        match below(4) {
            0 => start.index_add(0, &end, x),
            1 => start.scatter_add(0, &index, x),
            2 => start.scatter_reduce_with(0, &index, x, how, below(2) == 0),
            _ => self.graph.aggregate(x, how),
        }
    }

    fn viewed(&self, x: &Tensor) -> Result<Tensor> {
        let (dim, shape) = (1 + below(2), x.shape());
        let (size, half) = (shape[dim], shape[dim] / 2);
        match below(7) {
            0 => x.flatten(1, 2)?.tanh()?.reshape(shape),
            1 => x.transpose(1, 2)?.sin()?.transpose(1, 2),
            2 => x.select(dim, below(size))?.unsqueeze(dim),
            3 => Tensor::cat(
                &[x.narrow(dim, half, size - half)?, x.narrow(dim, 0, half)?.neg()?],
                dim,
            ),
            4 => Tensor::cat(&x.chunk(2, dim)?.into_iter().rev().collect::<Vec<_>>(), dim),
            5 => x.expand([shape[0], self.sizes[0], self.sizes[1]])?.contiguous(),
            _ => x.reshape((-1, shape[2]))?.mul(0.5)?.reshape(shape),
        }
    }

    fn next(&mut self) -> Result<Tensor> {
        let (x, y) = (self.earlier(), self.earlier());
        match below(24) {
            0 | 1 => x.mul(self.gathered()?),
            2 => x.add(self.gathered()?),
            3 => x.mul(self.leaf(1)?),
            4 => x.sub(self.leaf(self.graph.num_edges())?),
            5 => x.mul(&y)?.tanh(),
            6 => x.div(y.square()?.add(1)?),
            7 => x.maximum(&y),
            8 => x.gt(&y)?.where_cond(&x, y.mul(0.25)?),
            9 => one_of(&[Tensor::sigmoid, Tensor::relu, Tensor::silu, Tensor::gelu, Tensor::abs])(
                &x,
            ),
            10 => x.leaky_relu(0.2)?.clamp(-1, 2),
            11 => {
                let other = one_of(&[DType::F16, DType::BF16, DType::F32, DType::F64]);
                x.clamp(-9, 9)?.to_dtype(other)?.mul(3)?.to_dtype(self.dtype)
            }
            12 => x.add(
                y.clamp(-9, 9)?.to_dtype(one_of(&[DType::I32, DType::I64, DType::Bool]))?.mul(2)?,
            ),
            13..=16 => self.viewed(&x),
            17 | 18 => x.mean_keepdim(one_of(&[vec![1], vec![2], vec![1, 2]]))?.add(&y),
            19 => x.amax_keepdim(1 + below(2)),
            20 => x.sub(x.mean_keepdim(one_of(&[vec![0], vec![0, 1], vec![0, 2]]))?),
            21 => self.graph.softmax(&x),
            _ => self.by_node(&x)?.tanh()?.index_select(0, &one_of(&self.ends)),
        }
    }
}

/// The outputs of program `seed` on so many `edges`, and its first and second gradients.
fn run(seed: u64, edges: usize) -> Result<Vec<Tensor>> {
    Generator::new(seed).scope(|| {
        let nodes = one_of(&[2, edges / 9 + 1, edges / 3]);
        let mut ends = Tensor::randint(0, nodes as i64, [2, edges], device())?;
        if below(4) == 0 {
            ends = ends.index_select(1, &ends.i(1)?.argsort(0, false)?)?;
        }
        let wide = if edges < 100 && device() == Device::Cpu { 2100 } else { 5 };
        let mut builder = Builder {
            graph: Graph::new(&ends, nodes)?,
            ends: [ends.i(0)?, ends.i(1)?],
            sizes: [one_of(&[1, 3, 4]), one_of(&[2, 8, 12, 33, wide])],
            dtype: one_of(&[DType::F32, DType::F32, DType::F64, DType::BF16, DType::F16]),
            leaves: Vec::new(),
            values: Vec::new(),
        };
        let first = builder.gathered()?;
        builder.values.push(first);
        for _ in 0..2 + below(10) {
            let value = builder.next()?;
            builder.values.push(value);
        }
        let last = builder.values[builder.values.len() - 1].clone();
        let mut results = vec![builder.by_node(&last)?, builder.earlier().mean(-1)?];
        builder.values.clear();

        let mut outputs = results.clone();
        for create_graph in [true, false] {
            let losses = outputs.iter().filter(|x| x.requires_grad()).map(|x| x.tanh()?.sum_all());
            let options = BackwardOptions::new().create_graph(create_graph).allow_unused(true);
            outputs = grad_with(&losses.collect::<Result<Vec<_>>>()?, &builder.leaves, options)?;
            results.extend(outputs.clone());
        }
        results.push(last);
        Ok(results)
    })
}

fn assert_same(mode: Mode, seed: u64, edges: usize) -> Result<()> {
    let (got, expected) =
        (mode.scope(|| run(seed, edges))?, Mode::Never.scope(|| run(seed, edges))?);
    for (nth, (got, expected)) in got.iter().zip(&expected).enumerate() {
        let form = |x: &Tensor| {
            (x.shape().to_vec(), x.dtype(), x.grad_fn().map(|node| node.name().to_owned()))
        };
        assert_eq!(form(got), form(expected), "result {nth} of seed {seed}");
        if device() != Device::Cpu {
            assert_close_with(
                &got.isnan()?.where_cond(0, got)?,
                &expected.isnan()?.where_cond(0, expected)?,
                Tolerance::new(1e-5, 1e-6),
            )?;
            continue;
        }
        let pairs = got.to_vec::<f64>()?.into_iter().zip(expected.to_vec::<f64>()?);
        let differs =
            |(a, b): &(f64, f64)| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan());
        assert_eq!(pairs.clone().find(differs), None, "result {nth} of seed {seed}");
    }
    Ok(())
}

/// `RUSHLIGHT_STRESS` multiplies the count.
fn seeds(on_cpu: u64, on_gpu: u64) -> std::ops::Range<u64> {
    let times = std::env::var("RUSHLIGHT_STRESS").map_or(1, |times| times.parse().unwrap());
    0..times * if device() == Device::Cpu { on_cpu } else { on_gpu }
}

#[test]
fn deferring_everything_changes_no_bit() -> Result<()> {
    seeds(300, 6)
        .try_for_each(|seed| assert_same(Mode::Always, seed, [7, 41, 333][seed as usize % 3]))
}

#[test]
fn the_default_changes_no_bit_on_graphs_with_hubs() -> Result<()> {
    seeds(30, 1).try_for_each(|seed| assert_same(Mode::Auto, 1000 + seed, 9_001))
}
