//! A solve with its backward on a grid's five-point Laplacian, with new values on a known pattern.
//!
//! `solve.py` times SciPy on the same system, and prints the same sums.

use std::time::Instant;

use clap::{Parser, value_parser};
use rushlight::linalg::{self, SolveOptions};
use rushlight::{DType, Device, Layout, Result, Tensor};

const CPU: Device = Device::Cpu;

/// Times `linalg::solve` with its backward.
#[derive(Parser)]
struct Args {
    /// The nodes along each side of the grid.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(i64).range(2..=5000))]
    side: i64,
    /// The timed runs, after a first one that analyses the pattern.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
    runs: u8,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn laplacian(side: i64) -> Result<Tensor> {
    let (mut positions, mut values) = (vec![], vec![]);
    for node in 0..side * side {
        for (right, down, value) in
            [(0, -1, -1.), (-1, 0, -1.), (0, 0, 4f64), (1, 0, -1.), (0, 1, -1.)]
        {
            let (x, y) = (node % side + right, node / side + down);
            if (0..side).contains(&x) && (0..side).contains(&y) {
                positions.push([node, y * side + x]);
                values.push(value);
            }
        }
    }
    let (indices, values) = (Tensor::new(positions, CPU)?.t()?, Tensor::new(values, CPU)?);
    Tensor::sparse_coo(&indices, &values, [side * side; 2])?.to_layout(Layout::Csr)
}

fn main() -> Result<()> {
    let Args { side, runs, .. } = Args::parse();
    let matrix = laplacian(side)?;
    for (name, cholesky) in [("lu", false), ("cholesky", true)] {
        let (mut seconds, mut sums) = (vec![], [0f64; 2]);
        for run in 0..=runs {
            let a = matrix.mul(1. + f64::from(runs - run))?.requires_grad_(true)?;
            let b = Tensor::ones([side * side], DType::F64, CPU)?.requires_grad_(true)?;
            let start = Instant::now();
            let loss =
                linalg::solve_with(&a, &b, SolveOptions::new().cholesky(cholesky))?.sum_all()?;
            loss.backward()?;
            seconds.push(start.elapsed().as_secs_f64());
            sums = [loss.item()?, a.grad().expect("a gradient").sum_all()?.item()?];
        }
        let first = seconds.remove(0);
        seconds.sort_by(f64::total_cmp);
        let (median, [x, grad]) = (seconds[seconds.len() / 2], sums);
        println!(
            "{name}: median {median:.3} s, first {first:.3} s, sum x {x:.8e}, sum grad {grad:.8e}"
        );
    }
    Ok(())
}
