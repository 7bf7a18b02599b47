//! Recovers the conductivity inside a plate from the temperatures that heat sources cause in it.
//!
//! The temperature `u` obeys `-div(k grad u) = f`, and is zero on the rim. Finite elements turn
//! that into a sparse system whose values depend on `k`, and gradients flow back through its solve.

use std::path::PathBuf;

use clap::{Parser, value_parser};
use indicatif::ProgressIterator;
use rushlight::optim::{Adam, Optimizer, Schedule};
use rushlight::{DType, Device, Pattern, Result, Tensor, linalg};
use rushlight_examples::{Panel, side_by_side};

const CPU: Device = Device::Cpu;

/// Recovers the conductivity of a plate by gradient descent through a finite-element solve.
#[derive(Parser)]
struct Args {
    /// The square elements along each side of the plate.
    #[arg(long, default_value_t = 32, value_parser = value_parser!(i64).range(4..=1000))]
    size: i64,
    /// The steps of gradient descent.
    #[arg(long, default_value_t = 300)]
    steps: usize,
    /// The first learning rate.
    #[arg(long, default_value_t = 0.1)]
    lr: f64,
    /// Where to write the picture of the truth beside the estimate.
    #[arg(long, default_value = "inverse_poisson.svg")]
    out: PathBuf,
}

/// The terms of the stiffness matrix. Neighbouring elements give duplicates, which add up.
struct Plate {
    pattern: Pattern,
    /// For each term, its element, and its value at a conductivity of 1.
    elements: Tensor,
    stiffness: Tensor,
}

impl Plate {
    fn new(size: i64) -> Result<Self> {
        // The unknowns are the corners that are not on the rim.
        let unknown = |x: i64, y: i64| {
            ((1..size).contains(&x) && (1..size).contains(&y)).then(|| (y - 1) * (size - 1) + x - 1)
        };
        let (mut positions, mut elements, mut stiffness) = (vec![], vec![], vec![]);
        for element in 0..size * size {
            let (x, y) = (element % size, element / size);
            let corners =
                [(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1)].map(|(x, y)| unknown(x, y));
            for (i, j) in (0..16).map(|pair| (pair / 4, pair % 4)) {
                if let (Some(row), Some(column)) = (corners[i], corners[j]) {
                    positions.push([row, column]);
                    elements.push(element);
                    // A bilinear element, by how far around it the two corners are apart.
                    stiffness.push([4., -1., -2., -1.][i.abs_diff(j)] / 6f64);
                }
            }
        }
        Ok(Self {
            pattern: Pattern::coo(&Tensor::new(positions, CPU)?.t()?, [(size - 1).pow(2); 2])?,
            elements: Tensor::new(elements, CPU)?,
            stiffness: Tensor::new(stiffness, CPU)?,
        })
    }

    /// A column of temperatures for each column of heat. The pattern is analysed only once.
    fn temperatures(&self, log_conductivity: &Tensor, heat: &Tensor) -> Result<Tensor> {
        let terms =
            log_conductivity.exp()?.index_select(0, &self.elements)?.mul(&self.stiffness)?;
        linalg::cholesky_factor(&Tensor::from_pattern(&self.pattern, &terms)?)?.solve(heat)
    }
}

/// `f` at a `side` by `side` grid of points in the unit square, row by row.
fn on_grid(side: i64, f: impl Fn(f64, f64) -> f64) -> Result<Tensor> {
    let at = |index: i64| (index as f64 + 0.5) / side as f64;
    let values: Vec<_> =
        (0..side * side).map(|point| f(at(point % side), at(point / side))).collect();
    Tensor::new(values, CPU)
}

/// A disc that conducts well, and a bar that insulates.
fn true_log_conductivity(x: f64, y: f64) -> f64 {
    let in_disc = (x - 0.33).hypot(y - 0.35) < 0.18;
    let in_bar = (0.45..0.85).contains(&x) && (0.62..0.8).contains(&y);
    f64::from(in_disc) - f64::from(in_bar)
}

/// Nine experiments, each of which warms one spot.
fn heat_sources(size: i64) -> Result<Tensor> {
    let spot = |spot: i32| {
        let [a, b] = [spot % 3, spot / 3].map(|index| 0.15 + 0.35 * f64::from(index));
        on_grid(size - 1, |x, y| (-60. * (x - a).hypot(y - b).powi(2)).exp())
    };
    Tensor::stack(&(0..9).map(spot).collect::<Result<Vec<_>>>()?, 1)
}

fn relative_squared_error(estimate: &Tensor, truth: &Tensor) -> Result<Tensor> {
    estimate.sub(truth)?.square()?.sum_all()?.div(truth.square()?.sum_all()?)
}

fn main() -> Result<()> {
    let Args { size, steps, lr, out } = Args::parse();
    let (plate, heat) = (Plate::new(size)?, heat_sources(size)?);
    let truth = on_grid(size, true_log_conductivity)?;
    let measured = plate.temperatures(&truth, &heat)?;

    let estimate = Tensor::zeros([size * size], DType::F64, CPU)?.requires_grad_(true)?;
    let misfit = || relative_squared_error(&plate.temperatures(&estimate, &heat)?, &measured);
    let mut optimizer = Adam::new([&estimate], lr);
    let schedule = Schedule::cosine(&optimizer, steps, 0.);
    for step in (0..steps).progress() {
        schedule.apply(&mut optimizer, step)?;
        // The logarithm keeps the gradients from fading as the misfit falls.
        optimizer.backward_step(&misfit()?.log()?)?;
    }

    let left = Panel::of_field("True log conductivity", &truth)?;
    std::fs::write(&out, side_by_side([left, Panel::of_field("Estimate", &estimate)?]))?;
    println!(
        "relative error: temperature {:.1e}, log conductivity {:.3}; wrote {}",
        misfit()?.sqrt()?.item::<f64>()?,
        relative_squared_error(&estimate, &truth)?.sqrt()?.item::<f64>()?,
        out.display()
    );
    Ok(())
}
