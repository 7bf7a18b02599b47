//! Tells an ill-conditioned matrix from a singular one.
//!
//! A factorisation divides by any pivot, and rounding seldom leaves one at exactly zero. So the
//! measure is the spectral radius of `|A⁻¹| |A|`, whose inverse is about the least relative change
//! of the entries that makes `A` singular. Scaling rows or columns does not alter it.

use crate::{Result, collected, filled};

/// Below this share of noise in a trial solve, the factors need no help. A larger one would refine
/// fewer solutions.
const QUIET: f64 = 1e-6;

/// The steps of the power method. The first only finds the units of the unknowns.
const STEPS: usize = 3;

/// A square matrix with its factors.
pub(crate) trait System {
    fn size(&self) -> usize;

    /// Adds the product of the matrix, or its transpose, with `x`, if no term had a sign.
    fn add_magnitudes(&self, transposed: bool, x: &[f64], sums: &mut [f64]);

    fn solve_one(&self, transposed: bool, side: &mut [f64]) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    Good,
    /// Solutions lose many digits, which refinement brings back.
    Ill,
    /// Changing the entries by one rounding could make the matrix singular.
    Singular,
}

pub(crate) fn condition(system: &dyn System) -> Result<Condition> {
    let magnitudes = |transposed: bool, x: &[f64]| {
        let mut sums = filled(0., system.size())?;
        system.add_magnitudes(transposed, x, &mut sums);
        Ok(sums)
    };
    let solve = |transposed: bool, sizes: &[f64], signs: &[f64]| {
        let mut x = collected(sizes.iter().zip(signs).map(|(size, sign)| size.copysign(*sign)))?;
        system.solve_one(transposed, &mut x).map(|()| x)
    };

    let mut side = magnitudes(false, &filled(1., system.size())?)?;
    for (row, value) in side.iter_mut().enumerate() {
        // Roots obey no linear rule that a matrix's rows could share.
        *value *= 0.25 + (1000. * (row as f64 + 2.).sqrt()).fract();
    }
    let mut x = solve(false, &side, &side)?;
    let mut terms = magnitudes(false, &x)?;
    if terms.iter().zip(&side).all(|(terms, side)| terms * f64::EPSILON < QUIET * side) {
        return Ok(Condition::Good);
    }

    // The right and the left vector give each other the signs with which nothing cancels.
    let mut y = collected(side.iter().map(|side| 1. / side))?;
    let mut growth = 0.;
    for _ in 0..STEPS {
        y = solve(true, &magnitudes(true, &y)?, &x)?;
        let weighed = |terms: &[f64]| y.iter().zip(terms).map(|(y, t)| y.abs() * t).sum::<f64>();
        let before = weighed(&terms);
        x = solve(false, &terms, &y)?;
        terms = magnitudes(false, &x)?;
        growth = weighed(&terms) / before;
        for vector in [&mut terms, &mut y] {
            vector.iter_mut().for_each(|value| *value /= growth);
        }
    }
    Ok(if growth * f64::EPSILON < 1. { Condition::Ill } else { Condition::Singular })
}
