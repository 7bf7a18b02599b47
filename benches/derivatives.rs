//! Sparse Jacobians and Hessians beside asdex on JAX and CasADi, which `derivatives.py` times.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::Parser;
use rushlight::autograd::{SparseHessian, SparseJacobian};
use rushlight::{DType, Device, Error, ErrorKind, Result, Tensor, io};
use tempfile::NamedTempFile;

mod allocator;

const CPU: Device = Device::Cpu;

/// Later matrices are timed for at least this long, and at least this often.
const SECONDS: f64 = 0.5;
const RUNS: usize = 5;

/// Times the first sparse derivative of a closure, with its pattern and colouring, and later ones.
#[derive(Parser)]
struct Args {
    /// Runs only these of the problems: reaction, flows, springs.
    problems: Vec<String>,
    /// A Python with asdex, JAX, CasADi, SciPy and safetensors.
    #[arg(long)]
    python: Option<PathBuf>,
    /// Multiplies the sides of the grid and of the mesh. 6 gives a million unknowns.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i64).range(1..=20))]
    scale: i64,
    /// Gives rushlight the pattern, so that it sweeps once for each colour.
    #[arg(long)]
    given: bool,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// A periodic mesh of triangles, with three edges for each node and a number for each edge.
struct Mesh {
    from: Tensor,
    to: Tensor,
    weights: Tensor,
}

impl Mesh {
    fn new(width: i64, height: i64) -> Result<Self> {
        let ends = |node: i64| {
            let (x, y) = (node % width, node / width);
            [(1, 0), (0, 1), (1, 1)].map(|(dx, dy)| (y + dy) % height * width + (x + dx) % width)
        };
        let from: Vec<_> = (0..width * height).flat_map(|node| [node; 3]).collect();
        let to: Vec<_> = (0..width * height).flat_map(ends).collect();
        let weights = Tensor::rand([to.len()], DType::F64, CPU)?.add(0.5)?;
        Ok(Self { from: Tensor::new(from, CPU)?, to: Tensor::new(to, CPU)?, weights })
    }

    fn differences(&self, x: &Tensor) -> Result<Tensor> {
        x.index_select(0, &self.from)?.sub(x.index_select(0, &self.to)?)
    }

    /// What flows into each node.
    fn flows(&self, x: &Tensor) -> Result<Tensor> {
        let flow = self.differences(x)?.tanh()?.mul(&self.weights)?;
        x.pow(3)?.index_add(0, &self.to, &flow)?.index_add(0, &self.from, &flow.neg()?)
    }

    /// The energy of springs whose rest lengths are the weights.
    fn springs(&self, x: &Tensor) -> Result<Tensor> {
        let lengths = self.differences(x)?.square()?.sum(1)?.sqrt()?;
        lengths.sub(&self.weights)?.square()?.sum_all()
    }
}

/// The Brusselator on a periodic grid.
fn reaction(x: &Tensor) -> Result<Tensor> {
    let diffusion = |u: &Tensor| {
        let around = u.roll(1, 0)?.add(u.roll(-1, 0)?)?.add(u.roll(1, 1)?)?.add(u.roll(-1, 1)?)?;
        around.sub(u.mul(4)?)?.mul(10)
    };
    let (u, v) = (x.i(0)?, x.i(1)?);
    let turnover = u.square()?.mul(&v)?;
    let first = diffusion(&u)?.add(&turnover)?.sub(u.mul(4.4)?)?.add(1)?;
    Tensor::stack(&[first, diffusion(&v)?.sub(&turnover)?.add(u.mul(3.4)?)?], 0)
}

type Function<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;
type Prepared<'a> = (usize, Box<dyn Fn(&Tensor) -> Result<Tensor> + 'a>);

/// The number of colours, and the matrix at any point.
macro_rules! prepare {
    ($kind:ident, $f:expr, $x:expr, $is_given:expr) => {{
        let found = $kind::new($f, $x)?;
        let prepared =
            if $is_given { $kind::with_pattern($f, $x, found.pattern())? } else { found };
        (prepared.colors(), Box::new(move |x: &Tensor| prepared.at($f, x)))
    }};
}

/// The seconds of the first matrix and of each later one, the number of colours, and the matrix.
fn measure(
    f: Function<'_>,
    x: &Tensor,
    is_hessian: bool,
    is_given: bool,
) -> Result<([f64; 2], usize, Tensor)> {
    let start = Instant::now();
    let (colors, matrix_at): Prepared<'_> = match is_hessian {
        true => prepare!(SparseHessian, f, x, is_given),
        false => prepare!(SparseJacobian, f, x, is_given),
    };
    let matrix = matrix_at(x)?.compute()?;
    let (first, mut later) = (start.elapsed().as_secs_f64(), Vec::new());
    while later.len() < RUNS || later.iter().sum::<f64>() < SECONDS {
        let moved = x.add(1e-3 * later.len() as f64)?.compute()?;
        let start = Instant::now();
        matrix_at(&moved)?.compute()?;
        later.push(start.elapsed().as_secs_f64());
    }
    later.sort_by(f64::total_cmp);
    Ok(([first, later[later.len() / 2]], colors, matrix))
}

/// The better times of a `peer` with either allocator. It checks its matrix against the one in `file`.
fn measure_peer(python: &Path, peer: &str, problem: &str, file: &Path) -> Result<[f64; 2]> {
    let mut best = [f64::INFINITY; 2];
    for settings in [&[][..], &allocator::TUNED] {
        let mut command = Command::new(python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/derivatives.py")).args([peer, problem]);
        let output = command.arg(file).envs(settings.to_vec()).stderr(Stdio::inherit()).output()?;
        let seconds: [f64; 2] = serde_json::from_slice(&output.stdout).map_err(|_| {
            Error::new(ErrorKind::Check, format!("{peer} ended with {}", output.status))
        })?;
        best = [0, 1].map(|which| best[which].min(seconds[which]));
    }
    Ok(best)
}

fn main() -> Result<()> {
    let Args { problems, python, scale, given, .. } = Args::parse();
    rushlight::manual_seed(0);
    let (mesh, nodes) = (Mesh::new(200 * scale, 100 * scale)?, 20_000 * scale * scale);
    let all: [(_, Function<'_>, _); 3] = [
        ("reaction", &reaction, vec![2, 120 * scale, 120 * scale]),
        ("flows", &|x| mesh.flows(x), vec![nodes]),
        ("springs", &|x| mesh.springs(x), vec![nodes, 2]),
    ];
    println!(
        "| Problem | Unknowns | Entries | Colours | First, ms | Later, ms | asdex | CasADi | Ratios |"
    );
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: |");
    for (name, f, shape) in all {
        let x = Tensor::randn(shape, DType::F64, CPU)?;
        if !problems.is_empty() && !problems.iter().any(|problem| problem == name) {
            continue;
        }
        let (ours, colors, matrix) = measure(f, &x, name == "springs", given)?;
        let mut shown = ["-"; 3].map(String::from);
        if let Some(python) = &python {
            let file = NamedTempFile::with_suffix(".safetensors")?.into_temp_path();
            let parts = [matrix.crow_indices()?, matrix.col_indices()?, matrix.values()?];
            let inputs =
                [("x", &x), ("from", &mesh.from), ("to", &mesh.to), ("weights", &mesh.weights)];
            io::save_all(&file, ["crow", "col", "values"].into_iter().zip(&parts).chain(inputs))?;
            let [asdex, casadi] =
                ["asdex", "casadi"].map(|peer| measure_peer(python, peer, name, &file));
            let peers = [asdex?, casadi?];
            let [first, later] = [0, 1].map(|it| peers[0][it].min(peers[1][it]) / ours[it]);
            let [asdex, casadi] = peers.map(|[a, b]| format!("{:.0} / {:.2}", a * 1e3, b * 1e3));
            shown = [asdex, casadi, format!("{first:.1} / {later:.2}")];
        }
        let ([first, later], nnz) = (ours.map(|seconds| seconds * 1e3), matrix.pattern()?.nnz());
        let (unknowns, peers) = (x.numel()?, shown.join(" | "));
        println!("| {name} | {unknowns} | {nnz} | {colors} | {first:.1} | {later:.2} | {peers} |");
    }
    Ok(())
}
