//! Steps on dense blocks: faer's for large ones, and plain loops where its set-up would cost more
//! than the work.

use faer::dyn_stack::MemStack;
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
    solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::ReborrowMut;
use faer::{Accum, MatMut, MatRef, Par};

use crate::{Result, filled, scratch};

/// The most rows of a block that plain loops take.
pub(crate) const SMALL: usize = 12;

/// `out = factor * a @ b`, or `out +=` that.
#[inline(never)]
pub(crate) fn multiply(out: MatMut<f64>, how: Accum, factor: f64, a: MatRef<f64>, b: MatRef<f64>) {
    matmul(out, how, a, b, factor, Par::Seq);
}

/// The part of a square block that counts in a substitution.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// Whether it is the upper one.
    pub upper: bool,
    /// Whether the diagonal counts as ones.
    pub unit: bool,
}

impl Triangle {
    /// The two factors of [`lu`].
    pub(crate) const L: Self = Self { upper: false, unit: true };
    pub(crate) const U: Self = Self { upper: true, unit: false };

    /// Solves in place with this triangle of `block`, or with its transpose.
    pub(crate) fn solve(self, block: MatRef<f64>, transposed: bool, mut x: MatMut<f64>) {
        let (upper, size) = (self.upper != transposed, block.nrows());
        let block = if transposed { block.transpose() } else { block };
        if size > SMALL || x.ncols() > SMALL {
            return match (upper, self.unit) {
                (false, false) => solve_lower_triangular_in_place(block, x, Par::Seq),
                (false, true) => solve_unit_lower_triangular_in_place(block, x, Par::Seq),
                (true, false) => solve_upper_triangular_in_place(block, x, Par::Seq),
                (true, true) => solve_unit_upper_triangular_in_place(block, x, Par::Seq),
            };
        }
        for step in 0..size {
            let (row, known) =
                if upper { (size - 1 - step, size - step..size) } else { (step, 0..step) };
            for side in 0..x.ncols() {
                let terms = known.clone().map(|at| block[(row, at)] * x[(at, side)]);
                let rest = terms.fold(x[(row, side)], |rest, term| rest - term);
                x[(row, side)] = if self.unit { rest } else { rest / block[(row, row)] };
            }
        }
    }
}

/// Factorises a square block in place, with partial pivoting. Step `i` swaps rows `i` and `swaps[i]`.
pub(crate) fn lu(mut block: MatMut<f64>, swaps: &mut [usize]) -> Result<()> {
    let size = block.nrows();
    if size > SMALL {
        let (mut order, mut places) = (filled(0, size)?, filled(0, size)?);
        let (par, params) = (Par::Seq, Default::default());
        let mut memory = scratch(lu_in_place_scratch::<usize, f64>(size, size, par, params))?;
        lu_in_place(block, &mut order, &mut places, par, MemStack::new(&mut memory), params);
        for (step, mut row) in order.into_iter().enumerate() {
            // Follows the row through the swaps that have moved it.
            while row < step {
                row = swaps[row];
            }
            swaps[step] = row;
        }
        return Ok(());
    }
    for step in 0..size {
        let height = |row: usize| block[(row, step)].abs();
        let best = (step..size)
            .fold(step, |best, row| if height(row) > height(best) { row } else { best });
        swaps[step] = best;
        swap_rows(block.rb_mut(), step, best);
        for row in step + 1..size {
            let multiplier = block[(row, step)] / block[(step, step)];
            block[(row, step)] = multiplier;
            for column in step + 1..size {
                block[(row, column)] -= multiplier * block[(step, column)];
            }
        }
    }
    Ok(())
}

#[inline]
fn swap_rows(mut x: MatMut<f64>, a: usize, b: usize) {
    if a != b {
        for column in 0..x.ncols() {
            (x[(a, column)], x[(b, column)]) = (x[(b, column)], x[(a, column)]);
        }
    }
}

/// A block after [`lu`]: the product of a pivoted lower half and an upper half.
#[derive(Clone, Copy)]
pub(crate) struct Lu<'a> {
    pub block: MatRef<'a, f64>,
    pub swaps: &'a [usize],
}

impl Lu<'_> {
    /// Solves in place with the lower half, or its transpose.
    pub(crate) fn solve_lower(self, transposed: bool, mut x: MatMut<f64>) {
        let swaps = self.swaps.iter().enumerate();
        if transposed {
            Triangle::L.solve(self.block, true, x.rb_mut());
            swaps.rev().for_each(|(step, &row)| swap_rows(x.rb_mut(), step, row));
        } else {
            swaps.for_each(|(step, &row)| swap_rows(x.rb_mut(), step, row));
            Triangle::L.solve(self.block, false, x);
        }
    }

    /// Solves in place with the upper half, or its transpose.
    pub(crate) fn solve_upper(self, transposed: bool, x: MatMut<f64>) {
        Triangle::U.solve(self.block, transposed, x);
    }

    /// Solves in place with the block, or its transpose.
    pub fn solve(self, transposed: bool, mut x: MatMut<f64>) {
        if transposed {
            self.solve_upper(true, x.rb_mut());
            self.solve_lower(true, x);
        } else {
            self.solve_lower(false, x.rb_mut());
            self.solve_upper(false, x);
        }
    }

    /// The pivots, with the sign of each one's swap: their product is the determinant.
    pub fn pivots(self) -> impl Iterator<Item = f64> + Clone {
        let sign = move |step: usize| if self.swaps[step] == step { 1. } else { -1. };
        (0..self.swaps.len()).map(move |step| sign(step) * self.block[(step, step)])
    }
}
