//! LU and Cholesky, and what follows from them.
//!
//! faer is fastest on columns, so an LU here is that of the transpose, whose columns are the rows.

use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::{MatMut, Par};

use super::{Workspace, columns_mut, numbers, rows, rows_mut, set_identity, stack, symmetrize};
use crate::blocks::{Lu, SMALL, Triangle, lu};
use crate::condition::{Condition, System, condition};
use crate::{Failure, Result, largest};

/// A small matrix whose pivots all exceed this share of its largest entry is taken as regular. A
/// trial solve would cost more than its factors.
const PLAIN_PIVOT: f64 = 1e-4;

struct Factored<'a, F> {
    matrix: &'a [f64],
    size: usize,
    solve: F,
}

impl<F: Fn(bool, MatMut<f64>)> Factored<'_, F> {
    fn check_regular(&self, mut pivots: impl Iterator<Item = f64>) -> Result<()> {
        let is_plain = self.size <= 2 * SMALL && {
            let least = PLAIN_PIVOT * largest(self.matrix);
            pivots.all(|pivot| pivot.abs() > least)
        };
        match is_plain || condition(self)? != Condition::Singular {
            true => Ok(()),
            false => Err(Failure::Singular),
        }
    }
}

impl<F: Fn(bool, MatMut<f64>)> System for Factored<'_, F> {
    fn size(&self) -> usize {
        self.size
    }

    fn add_magnitudes(&self, transposed: bool, x: &[f64], sums: &mut [f64]) {
        for (at, row) in self.matrix.chunks(self.size).enumerate() {
            match transposed {
                true => sums.iter_mut().zip(row).for_each(|(sum, it)| *sum += (it * x[at]).abs()),
                false => sums[at] += row.iter().zip(x).map(|(it, x)| (it * x).abs()).sum::<f64>(),
            }
        }
    }

    fn solve_one(&self, transposed: bool, side: &mut [f64]) -> Result<()> {
        (self.solve)(transposed, columns_mut(side, [self.size, 1]));
        Ok(())
    }
}

fn view<'a>(factors: &'a [f64], swaps: &'a [usize]) -> Lu<'a> {
    Lu { block: rows(factors, [swaps.len(); 2]).transpose(), swaps }
}

pub(super) fn factorize(
    workspace: &mut Workspace,
    a: &[f64],
    out: &mut [f64],
    allow_singular: bool,
) -> Result<()> {
    out.copy_from_slice(a);
    lu(columns_mut(out, workspace.shape), &mut workspace.swaps)?;
    if allow_singular {
        return Ok(());
    }
    let lu = view(out, &workspace.swaps);
    let solve = |transposed: bool, x: MatMut<f64>| lu.solve(!transposed, x);
    Factored { matrix: a, size: workspace.shape[0], solve }.check_regular(lu.pivots())
}

pub(super) fn solve(
    workspace: &Workspace,
    factors: &[f64],
    transposed: bool,
    x: &mut [f64],
    sides: usize,
) {
    let shape = [workspace.shape[0], sides];
    let x = if sides == 1 { columns_mut(x, shape) } else { rows_mut(x, shape) };
    view(factors, &workspace.swaps).solve(!transposed, x);
}

pub(super) fn invert(workspace: &mut Workspace, a: &[f64], out: &mut [f64]) -> Result<()> {
    let mut factors = std::mem::take(&mut workspace.numbers);
    factorize(workspace, a, numbers(&mut factors, a.len())?, false)?;
    set_identity(columns_mut(out, workspace.shape));
    view(&factors, &workspace.swaps).solve(false, columns_mut(out, workspace.shape));
    workspace.numbers = factors;
    Ok(())
}

pub(super) fn determinant(workspace: &mut Workspace, a: &[f64]) -> Result<[f64; 3]> {
    let factors = numbers(&mut workspace.numbers, a.len())?;
    factors.copy_from_slice(a);
    lu(columns_mut(factors, workspace.shape), &mut workspace.swaps)?;
    let pivots = view(factors, &workspace.swaps).pivots();
    let product =
        pivots.clone().try_fold(1., |all: f64, it| Some(all * it).filter(|all| all.is_normal()));
    if let Some(product) = product {
        return Ok([product, product.signum(), product.abs().ln()]);
    }
    if pivots.clone().any(|pivot| pivot == 0.) {
        return Ok([0., 0., f64::NEG_INFINITY]);
    }
    let sign: f64 = pivots.clone().map(f64::signum).product();
    let log: f64 = pivots.map(|pivot| pivot.abs().ln()).sum();
    Ok([sign * log.exp(), sign, log])
}

pub(super) fn cholesky(
    workspace: &mut Workspace,
    a: &[f64],
    out: &mut [f64],
    allow_singular: bool,
) -> Result<()> {
    let (shape, size) = (workspace.shape, workspace.shape[0]);
    let copy = numbers(&mut workspace.numbers, a.len())?;
    symmetrize(a, copy, size)?;
    if size > SMALL {
        let mut lower = columns_mut(copy, shape);
        let (par, params) = (Par::Seq, Default::default());
        let stack =
            stack(&mut workspace.memory, || cholesky_in_place_scratch::<f64>(size, par, params))?;
        cholesky_in_place(lower.as_mut(), Default::default(), par, stack, params)
            .map_err(|_| Failure::Indefinite)?;
        rows_mut(out, shape).copy_from(lower.as_ref());
    } else {
        small_cholesky(copy, out, size)?;
    }
    (0..size).for_each(|row| out[row * size..][row + 1..size].fill(0.));
    if allow_singular {
        return Ok(());
    }
    let (lower, triangle) = (rows(out, shape), Triangle { upper: false, unit: false });
    let solve = |_, mut x: MatMut<f64>| {
        triangle.solve(lower, false, x.as_mut());
        triangle.solve(lower, true, x);
    };
    Factored { matrix: a, size, solve }.check_regular((0..size).map(|at| lower[(at, at)].powi(2)))
}

fn small_cholesky(a: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    for row in 0..size {
        for column in 0..=row {
            let terms = out[row * size..][..column].iter().zip(&out[column * size..]);
            let rest = terms.fold(a[row * size + column], |rest, (x, y)| rest - x * y);
            out[row * size + column] = match column < row {
                true => rest / out[column * size + column],
                false if rest > 0. => rest.sqrt(),
                false => return Err(Failure::Indefinite),
            };
        }
    }
    Ok(())
}
