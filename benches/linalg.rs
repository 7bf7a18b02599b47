//! Factorisations, spectra, iterative solves and the rarer ops, forward only unless a name says so.
//!
//! `linalg.py` times SciPy and PyTorch on the same inputs, and prints the same sums.

use std::time::Instant;

use clap::Parser;
use rushlight::linalg::{self, EigshOptions, Preconditioner, SvdOptions, System};
use rushlight::{DType, Device, Layout, Result, Tensor, autograd, sparse};

const CPU: Device = Device::Cpu;

/// Prints the least time of each case, in milliseconds, and the sum of its result's magnitudes.
#[derive(Parser)]
struct Args {
    /// Runs only the cases whose names hold one of these.
    filters: Vec<String>,
    /// Each case repeats until this many seconds have passed.
    #[arg(long, default_value_t = 2.)]
    seconds: f64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn time<T>(
        &self,
        name: &str,
        input: impl Fn() -> Result<T>,
        run: impl Fn(&T) -> Result<Tensor>,
    ) -> Result<()> {
        if !self.filters.is_empty() && !self.filters.iter().any(|filter| name.contains(filter)) {
            return Ok(());
        }
        let (began, mut least) = (Instant::now(), f64::INFINITY);
        loop {
            // A new input for each run, so that no pattern remembers its analysis.
            let input = input()?;
            let start = Instant::now();
            let result = run(&input)?.compute()?;
            least = least.min(start.elapsed().as_secs_f64());
            if began.elapsed().as_secs_f64() > self.seconds {
                let sum: f64 = result.to_dtype(DType::F64)?.abs()?.sum_all()?.item()?;
                println!("{name:44} {:9.2} {sum:14.6e}", least * 1e3);
                return Ok(());
            }
        }
    }
}

/// Irregular numbers between -1 and 1.
fn numbers(shape: &[usize]) -> Result<Tensor> {
    let at = Tensor::arange(1, shape.iter().product::<usize>() + 1, DType::F64, CPU)?;
    at.sqrt()?.mul(1e5)?.remainder(2)?.sub(1)?.reshape(shape)?.compute()
}

fn floats(shape: &[usize]) -> Result<[Tensor; 2]> {
    let x = numbers(shape)?.to_dtype(DType::F32)?.compute()?;
    Ok([x.flip(0)?.compute()?, x])
}

fn positive(shape: &[usize]) -> Result<Tensor> {
    let a = numbers(shape)?;
    a.matmul(&a.transpose(-1, -2)?)?.add(Tensor::eye(a.size(-1)?, DType::F64, CPU)?)?.compute()
}

/// Diffusion on a grid of `side` by `side + 1` nodes, with a `drift` along both axes.
fn grid(side: usize, drift: f64) -> Result<Tensor> {
    let stencil =
        [Tensor::new(-1. - drift, CPU)?, Tensor::new(2., CPU)?, Tensor::new(drift - 1., CPU)?];
    let line = |size| sparse::diags(&stencil, &[-1, 0, 1], [size, size], Layout::Csr);
    let eye = |size| sparse::eye(size, Layout::Csr, DType::F64, CPU);
    line(side)?.kron(&eye(side + 1)?)?.add(eye(side)?.kron(&line(side + 1)?)?)?.compute()
}

/// The adjacency matrix of a graph with no structure, and about ten edges at each node.
fn graph(nodes: usize) -> Result<Tensor> {
    let ends = numbers(&[2, 5 * nodes])?.abs()?.mul(1e9)?.to_dtype(DType::I64)?.remainder(nodes)?;
    let half =
        Tensor::sparse_coo(&ends, &Tensor::ones([5 * nodes], DType::F64, CPU)?, [nodes, nodes])?;
    half.add(half.t()?)?.to_layout(Layout::Csr)?.compute()
}

fn ones(a: &Tensor) -> Result<Tensor> {
    Tensor::ones([a.size(0)?], DType::F64, CPU)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (mesh, flow, options) = (|| grid(300, 0.), || grid(200, 0.3), EigshOptions::new());
    args.time("eigsh, smallest of a grid", mesh, |a| Ok(linalg::eigsh(a, 6)?.0))?;
    args.time("eigsh, inside a grid's", mesh, |a| {
        Ok(linalg::eigsh_with(a, 6, options.shift(0.5))?.0)
    })?;
    args.time(
        "eigsh, largest of a graph",
        || graph(30_000),
        |a| Ok(linalg::eigsh_with(a, 6, options.largest(true))?.0),
    )?;
    args.time("gmres", flow, |a| linalg::gmres(a, &ones(a)?))?;
    args.time("gmres with ILU", flow, |a| {
        System::new(a).preconditioner(&Preconditioner::ilu(a)?).gmres(&ones(a)?)
    })?;
    args.time("sparse logdet", mesh, linalg::logdet)?;
    args.time(
        "sparse logdet with its gradient",
        || mesh()?.requires_grad_(true),
        |a| Ok(autograd::grad(&[linalg::logdet(a)?], &[a])?.remove(0)),
    )?;
    let tall = || Tensor::cat(&[flow()?, grid(200, 0.)?], 0);
    args.time("sparse lstsq", tall, |a| linalg::lstsq(a, &ones(a)?))?;

    for shape in [[1, 1000, 1000], [1000, 32, 32], [100_000, 3, 3]] {
        let (name, input) = (|what| format!("{what} of {shape:?}"), || positive(&shape));
        let thin = SvdOptions::new().full_matrices(false);
        args.time(&name("solve"), input, |a| linalg::solve(a, &a.narrow(-1, 0, 1)?))?;
        args.time(&name("inv"), input, linalg::inv)?;
        args.time(&name("slogdet"), input, |a| Ok(linalg::slogdet(a)?.1))?;
        args.time(&name("cholesky"), input, linalg::cholesky)?;
        args.time(&name("qr"), input, |a| Ok(linalg::qr(a)?.1))?;
        args.time(&name("eigh"), input, |a| Ok(linalg::eigh(a)?.0))?;
        args.time(&name("svd"), input, |a| Ok(linalg::svd_with(a, thin)?.1))?;
    }

    let matrices = || floats(&[4096, 512]);
    args.time("op prod", matrices, |[x, _]| x.prod(1))?;
    args.time("op median", matrices, |[x, _]| Ok(x.median(1)?.0))?;
    args.time("op median of all", matrices, |[x, _]| x.median_all())?;
    args.time("op floor_divide", matrices, |[x, y]| x.floor_divide(y))?;
    args.time("op atan2", matrices, |[x, y]| x.atan2(y))?;
    args.time("op cross", || floats(&[1_000_000, 3]), |[x, y]| x.cross(y, 1))?;
    args.time("op kron", || floats(&[48, 48]), |[x, y]| x.kron(y))?;
    let sorted =
        || Ok([floats(&[100_000])?[0].sort(0, false)?.0.compute()?, matrices()?[0].clone()]);
    args.time("op searchsorted", sorted, |[edges, x]| edges.searchsorted(x))?;
    args.time(
        "op einsum",
        || floats(&[8, 8, 256, 64]),
        |[x, y]| Tensor::einsum("bhid,bhjd->bhij", &[x, y]),
    )?;
    args.time("op diags and sparse kron", || Ok(()), |()| grid(500, 0.))
}
