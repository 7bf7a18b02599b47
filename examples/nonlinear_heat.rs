//! Solves a nonlinear heat equation by Newton's method, and fits a coefficient through the root.
//!
//! The temperature `u` obeys `-div(exp(c u) grad u) = f` on a square plate, and is zero on the rim.
//! The program writes down that equation alone. Its sparse Jacobian is found from the graph.

use std::path::PathBuf;

use clap::{Parser, value_parser};
use rushlight::autograd::SparseJacobian;
use rushlight::linalg::{self, NewtonOptions};
use rushlight::{DType, Device, Result, Tensor};
use rushlight_examples::{Panel, side_by_side};

const CPU: Device = Device::Cpu;

/// Recovers how conductivity grows with temperature from noisy readings of a heated plate.
#[derive(Parser)]
struct Args {
    /// The grid points along each side of the plate.
    #[arg(long, default_value_t = 24, value_parser = value_parser!(i64).range(4..=1000))]
    size: i64,
    /// The true coefficient.
    #[arg(long, default_value_t = 1.5, allow_negative_numbers = true)]
    coefficient: f64,
    /// The standard deviation of the error of each reading.
    #[arg(long, default_value_t = 0.01)]
    noise: f64,
    /// Where to write the picture of the temperature beside the Jacobian's pattern.
    #[arg(long, default_value = "nonlinear_heat.svg")]
    out: PathBuf,
}

/// The heat that each point gains, which is zero in the steady state.
fn imbalance(u: &Tensor, coefficient: &Tensor, heat: &Tensor) -> Result<Tensor> {
    let size = u.shape()[0];
    let inflow = |u: &Tensor| {
        let framed = u.pad([1, 1], 0)?;
        let (left, right) = (framed.i((.., ..-1))?, framed.i((.., 1..))?);
        let conductivity = left.add(&right)?.div(2)?.mul(coefficient)?.exp()?;
        let flux = conductivity.mul(right.sub(&left)?)?;
        flux.i((.., 1..))?.sub(flux.i((.., ..-1))?)
    };
    inflow(u)?.add(inflow(&u.t()?)?.t()?)?.mul((size + 1).pow(2))?.add(heat)
}

/// A hot spot and a weaker cold one.
fn heat_sources(size: i64) -> Result<Tensor> {
    let x = Tensor::arange(1, size + 1, DType::F64, CPU)?.div(size + 1)?;
    let bump = |centre: f64| x.sub(centre)?.square()?.mul(-60)?.exp();
    let spot = |a: f64, b: f64| bump(b)?.unsqueeze(1)?.mul(bump(a)?);
    spot(0.3, 0.35)?.mul(200)?.sub(spot(0.7, 0.7)?.mul(60)?)
}

/// The fitted coefficient, the temperature that it gives, and the equation's prepared Jacobian.
fn fit(&Args { size, coefficient, noise, .. }: &Args) -> Result<(f64, Tensor, SparseJacobian)> {
    let (heat, truth) = (heat_sources(size)?, Tensor::new(coefficient, CPU)?);
    let cold = heat.zeros_like()?;
    // All solves share one pattern, one colouring and one ordering of the factors.
    let jacobian = SparseJacobian::new(|u| imbalance(u, &truth, &heat), &cold)?;
    let temperature = |coefficient: &Tensor| {
        let options = NewtonOptions::new().jacobian(&jacobian);
        linalg::newton_with(|u| imbalance(u, coefficient, &heat), &cold, options)
    };

    rushlight::manual_seed(0);
    let readings = temperature(&truth)?.add(cold.randn_like()?.mul(noise)?)?;
    let fitted = linalg::least_squares(|c| temperature(c)?.sub(&readings), &truth.zeros_like()?)?;
    Ok((fitted.item()?, temperature(&fitted)?, jacobian))
}

/// The first `side` rows and columns of the pattern, each entry in the colour that shows it.
fn corner(jacobian: &SparseJacobian, side: i64) -> Result<Panel> {
    let (at, count) = (jacobian.pattern().coordinates()?, jacobian.colors() as i64);
    let [rows, columns, colors] =
        [at.i(0)?, at.i(1)?, jacobian.entry_colors()?].map(|it| it.to_vec::<i64>());
    let entries = columns?.into_iter().zip(rows?).zip(colors?);
    let cells = entries.filter(|((x, y), _)| *x.max(y) < side);
    let cells =
        cells.map(|((x, y), color)| (x, y, format!("hsl({},75%,42%)", 360 * color / count)));
    Ok(Panel {
        title: format!("Jacobian's corner, in {count} colours"),
        side,
        cells: cells.collect(),
    })
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (fitted, temperature, jacobian) = fit(&args)?;
    let field = Panel::of_field("Temperature", &temperature.div(temperature.abs()?.amax_all()?)?)?;
    std::fs::write(&args.out, side_by_side([field, corner(&jacobian, 5 * args.size / 2)?]))?;
    println!("{jacobian:?}");
    println!(
        "coefficient: true {}, fitted {fitted:.4}; wrote {}",
        args.coefficient,
        args.out.display()
    );
    Ok(())
}

#[test]
fn recovers_the_coefficient_from_exact_readings() -> Result<()> {
    let (fitted, _, jacobian) = fit(&Args::parse_from(["", "--size", "8", "--noise", "0"]))?;
    assert!((fitted - 1.5).abs() < 1e-8, "{fitted}");
    assert_eq!(jacobian.pattern().nnz(), 5 * 64 - 4 * 8);
    Ok(())
}
