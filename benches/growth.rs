//! Times each family of ops, with its backward pass, at a size and at ten times that.
//!
//! `cargo bench --workspace --bench growth -- WORD` runs the cases whose name holds the word.

use std::time::Instant;

use rushlight::DType::{F32, F64, I64};
use rushlight::Device::Cpu;
use rushlight::nn::{self, AttentionOptions, EmbeddingOptions};
use rushlight::sparse::{self, Reduce};
use rushlight::{Layout, Result, Tensor, linalg, memory};

/// The rows of the smaller size.
const ROWS: usize = 20_000;

/// Leaving the CPU's caches makes ten times the work take longer than ten times. A ratio above this
/// is more than that explains.
const SUSPECT: f64 = 40.;

const LAYOUTS: [Layout; 4] = [Layout::Coo, Layout::Csr, Layout::Csc, Layout::Bsr([2, 2])];

/// Operands of `n` rows.
struct Operands {
    n: usize,
    /// `[n, n]`, with 4 random entries in a row and as many in a row and a column that are hubs.
    a: Tensor,
    /// `[n, n]`, with 4 random entries in a row.
    b: Tensor,
    /// `[64, n]`, with 4 entries in a column.
    wide: Tensor,
    /// `[n, 16]`
    x: Tensor,
    /// `n` row numbers.
    index: Tensor,
}

impl Operands {
    fn new(n: usize, layout: Layout) -> Result<Self> {
        rushlight::manual_seed(0);
        let below = |bound: usize, count: usize| Tensor::randint(0, bound as i64, [count], Cpu);
        let matrix = |rows: Tensor, columns: Tensor, shape: [usize; 2]| {
            let values = Tensor::rand(rows.shape(), F32, Cpu)?;
            let entries = Tensor::sparse_coo(&Tensor::stack(&[rows, columns], 0)?, &values, shape)?;
            entries.coalesce()?.to_layout(layout)?.requires_grad_(true)
        };
        let (all, hub) = (Tensor::arange(0, n, I64, Cpu)?, below(1, n)?);
        let with_hubs = |first, second| Tensor::cat(&[&below(n, 4 * n)?, first, second], 0);
        Ok(Self {
            n,
            a: matrix(with_hubs(&all, &hub)?, with_hubs(&hub, &all)?, [n, n])?,
            b: matrix(below(n, 4 * n)?, below(n, 4 * n)?, [n, n])?,
            wide: matrix(below(64, 4 * n)?, below(n, 4 * n)?, [64, n])?,
            x: Tensor::randn([n, 16], F32, Cpu)?.requires_grad_(true)?,
            index: below(n, n)?,
        })
    }

    /// The sum of `term(i)` for every tenth row `i`.
    fn each_tenth(&self, term: impl Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
        total(&(0..self.n).step_by(10).map(term).collect::<Result<Vec<_>>>()?)
    }

    fn look_up(&self, row: usize, is_sparse: bool) -> Result<Tensor> {
        let options = EmbeddingOptions::new().sparse(is_sparse);
        nn::embedding_with(&self.index.narrow(0, row, 10)?, &self.x, options)
    }

    /// The matrix of a chain of springs.
    fn chain(&self) -> Result<Tensor> {
        let eye = sparse::eye(self.n, Layout::Csr, F64, Cpu)?;
        let next = eye.roll(1, 1)?.triu(0)?;
        eye.mul(4)?.sub(&next)?.sub(next.t()?)?.requires_grad_(true)
    }
}

fn total(parts: &[Tensor]) -> Result<Tensor> {
    Tensor::stack(&parts.iter().map(Tensor::sum_all).collect::<Result<Vec<_>>>()?, 0)
}

type Case = (&'static str, fn(&Operands) -> Result<Tensor>);

const DENSE: &[Case] = &[
    ("elementwise", |t| t.x.mul(&t.x)?.gelu()?.add(1)),
    ("reductions", |t| total(&[t.x.std(0)?, t.x.norm(3., 1)?, t.x.logsumexp(0)?, t.x.amax(0)?])),
    ("softmax, cumsum", |t| t.x.softmax(0)?.log_softmax(1)?.cumsum(0)),
    ("matmul", |t| t.x.matmul(&t.x.t()?.matmul(&t.x)?)),
    ("sort", |t| Ok(t.x.flatten_all()?.sort(0, false)?.0)),
    ("topk", |t| Ok(t.x.flatten_all()?.topk(10, 0)?.0)),
    ("unique, bincount, nonzero", |t| t.index.unique()?.bincount(0)?.nonzero()),
    ("index_select, index_add", |t| t.x.index_add(0, &t.index, &t.x.index_select(0, &t.index)?)),
    ("index_put", |t| t.x.index_put(&[&t.index], &t.x)),
    ("scatter_reduce", |t| {
        t.x.scatter_reduce(0, &t.index.unsqueeze(1)?.expand([t.n, 16])?, &t.x, Reduce::Max)
    }),
    ("flip, roll, pad, repeat", |t| t.x.flip(0)?.roll(3, 0)?.pad([1, 1], 0)?.repeat([2, 1])),
    ("split, cat", |t| Tensor::cat(&t.x.split(10, 0)?, 1)),
    ("a loop of select", |t| t.each_tenth(|row| t.x.select(0, row))),
    ("a loop of index_select", |t| t.each_tenth(|row| t.x.i(&t.index.narrow(0, row, 10)?))),
    ("a loop of index_select along columns", |t| {
        let wide = t.x.t()?;
        t.each_tenth(|column| wide.index_select(1, &t.index.narrow(0, column, 10)?))
    }),
    ("a loop of gather", |t| {
        t.each_tenth(|row| t.x.gather(0, &t.index.narrow(0, row, 10)?.unsqueeze(1)?))
    }),
    ("a loop of dense lookups", |t| t.each_tenth(|row| t.look_up(row, false))),
    ("row-sparse gradients in one pass", |t| t.each_tenth(|row| t.look_up(row, true))),
    ("row-sparse gradients in many passes", |t| {
        t.each_tenth(|row| {
            t.look_up(row, true)?.sum_all()?.backward().map(|()| t.index.clone())?.select(0, 0)
        })
    }),
    ("cdist", |t| t.x.cdist(&t.x.narrow(0, 0, 16)?, 1.)),
    ("randperm, multinomial", |t| Tensor::randperm(t.n, Cpu)?.add(1)?.multinomial(t.n, true)),
    ("embedding_bag", |t| nn::embedding_bag(&t.index.reshape((-1, 10))?, &t.x, None)),
    ("norms", |t| nn::batch_norm(&nn::layer_norm(&t.x, 16, None, None)?, None, None, None, true)),
    ("cross_entropy", |t| nn::cross_entropy(&t.x, &t.index.remainder(16)?)),
    ("conv2d, max_pool2d", |t| {
        let (images, filters) = (t.x.reshape((1, -1, 100))?, Tensor::ones([4, 1, 3, 3], F32, Cpu)?);
        nn::max_pool2d(&nn::conv2d(&images, &filters, None)?, 2)
    }),
    ("adaptive pools", |t| nn::adaptive_avg_pool1d(&t.x.t()?, 7)),
    ("solve", |t| linalg::solve(&t.chain()?, &t.x.to_dtype(F64)?)),
    ("solve_triangular", |t| linalg::solve_triangular(&t.chain()?, &t.x.to_dtype(F64)?, true)),
];

const SPARSE: &[Case] = &[
    ("to_layout", |t| t.a.to_layout(Layout::Csc)?.to_layout(Layout::Coo)),
    ("add, mul", |t| t.a.add(t.b.t()?)?.mul(&t.a)),
    ("times dense", |t| t.a.matmul(&t.x)),
    ("times sparse", |t| t.b.matmul(&t.b)),
    ("long sums of sparse times sparse", |t| t.wide.matmul(&t.wide.t()?)),
    ("mm with a maximum", |t| sparse::mm(&t.a, &t.x, Reduce::Max)),
    ("attention", |t| {
        let options = AttentionOptions::new().attn_mask(&t.a.ne(0)?);
        nn::scaled_dot_product_attention_with(&t.x, &t.x, &t.x, options)
    }),
    ("reductions", |t| total(&[t.a.sum(0)?, t.a.std(1)?, t.a.amax(0)?, t.a.normalize(2., 0)?])),
    ("argmax", |t| t.a.argmax(0)),
    ("softmax", |t| sparse::softmax(&t.a, 0)),
    ("topk, prune", |t| sparse::prune(&sparse::topk(&t.a, 3, 1)?, 0.5)),
    ("tril, set_diag", |t| sparse::set_diag(&t.a.tril(0)?, 1)),
    ("flip, roll, pad", |t| t.a.flip(0)?.roll(3, 1)?.pad([2, 2], 0)),
    ("reshape", |t| t.a.reshape((t.n / 2, -1))),
    ("index_select", |t| t.b.index_select(0, &t.index)?.index_select(1, &t.index)),
    ("split by rows", |t| total(&t.wide.t()?.to_layout(t.wide.layout())?.split(10, 0)?)),
    ("split by columns", |t| total(&t.wide.split(10, 1)?)),
    ("a loop of select", |t| t.each_tenth(|column| t.wide.select(1, column))),
    ("cat, block_diag of many", |t| {
        let parts = t.wide.split(10, 1)?;
        total(&[Tensor::cat(&parts, 0)?, sparse::block_diag(&parts)?])
    }),
];

/// The least seconds of three runs that start with nothing remembered.
fn seconds(case: &Case, operands: &Operands) -> Result<f64> {
    let mut least = f64::INFINITY;
    for _ in 0..3 {
        [&operands.a, &operands.b, &operands.wide, &operands.x]
            .into_iter()
            .for_each(Tensor::zero_grad);
        memory::empty_cache();
        let start = Instant::now();
        let result = case.1(operands)?.sum_all()?;
        if result.requires_grad() {
            result.backward()?;
        }
        result.item::<f64>()?;
        least = least.min(start.elapsed().as_secs_f64());
    }
    Ok(least)
}

fn main() -> Result<()> {
    let word = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    println!(
        "| Case | ms at {ROWS} rows | At ten times that | Ratio |\n| --- | ---: | ---: | ---: |"
    );
    let groups = LAYOUTS.map(|layout| (layout.to_string(), layout, SPARSE));
    let mut suspects = Vec::new();
    for (group, layout, cases) in [("dense".into(), Layout::Csr, DENSE)].into_iter().chain(groups) {
        let sizes = [Operands::new(ROWS, layout)?, Operands::new(10 * ROWS, layout)?];
        for case in cases {
            let name = format!("{group}: {}", case.0);
            if !name.contains(&word) {
                continue;
            }
            let [small, large] = [seconds(case, &sizes[0])?, seconds(case, &sizes[1])?];
            println!("| {name} | {:.1} | {:.1} | {:.0} |", 1e3 * small, 1e3 * large, large / small);
            suspects.extend((large / small > SUSPECT).then_some(name));
        }
    }
    println!("\nAbove {SUSPECT} times: {suspects:?}");
    Ok(())
}
