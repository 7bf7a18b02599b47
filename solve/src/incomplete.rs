//! ILU(0): an LU factorisation that drops all fill. Of a symmetric matrix it is IC(0).

use crate::{Failure, Matrix, Result, Structure, collected, filled, largest};

/// The first share of a column's magnitude that is added to the diagonal after a bad pivot. It
/// grows fourfold until no pivot is bad, which is certain once the diagonal dominates.
const FIRST_SHIFT: f64 = 1e-3;

/// A pivot is bad below this share of its diagonal entry.
const LEAST_PIVOT: f64 = 1e-6;

/// Factors with the pattern of their matrix.
pub struct Incomplete {
    structure: Structure,
    /// The strict parts of both factors, each of which has a unit diagonal.
    values: Vec<f64>,
    /// The entry of each column that is on the diagonal.
    diagonal: Vec<usize>,
    inverse_pivots: Vec<f64>,
}

impl Incomplete {
    /// For a matrix that stores all of its diagonal.
    pub fn new(matrix: &Matrix) -> Result<Self> {
        let (structure, size) = (matrix.structure.clone(), matrix.size());
        let columns = &structure.columns;
        let diagonal = collected((0..size).map(|column| {
            let above = columns.row_idx_of_col_raw(column).partition_point(|&row| row < column);
            columns.col_ptr()[column] + above
        }))?;
        let (values, inverse_pivots) = (filled(0., matrix.values.len())?, filled(0., size)?);
        let mut factors = Self { structure, values, diagonal, inverse_pivots };
        let mut shift = 0.;
        while !factors.eliminate(&matrix.values, shift)? {
            if shift > size as f64 {
                return Err(Failure::Singular);
            }
            shift = FIRST_SHIFT.max(4. * shift);
        }
        Ok(factors)
    }

    /// Whether all pivots are good. One that has lost the sign of its entry is not.
    fn eliminate(&mut self, given: &[f64], shift: f64) -> Result<bool> {
        let Self { structure, values, diagonal, inverse_pivots } = self;
        let (pointers, rows) = (structure.columns.col_ptr(), structure.columns.row_idx());
        values.copy_from_slice(given);
        let mut places = filled(usize::MAX, diagonal.len())?;
        for (column, &middle) in diagonal.iter().enumerate() {
            let span = pointers[column]..pointers[column + 1];
            let magnitude = largest(&given[span.clone()]);
            values[middle] += (shift * magnitude).copysign(given[middle]);
            let entry = values[middle];
            span.clone().for_each(|at| places[rows[at]] = at);
            for at in span.start..middle {
                let (earlier, value) = (rows[at], values[at]);
                for below in diagonal[earlier] + 1..pointers[earlier + 1] {
                    if span.contains(&places[rows[below]]) {
                        values[places[rows[below]]] -= values[below] * value;
                    }
                }
                values[at] *= inverse_pivots[earlier];
            }
            let pivot = values[middle];
            let is_good = match given[middle] {
                0. => pivot.abs() > LEAST_PIVOT * magnitude,
                _ => pivot / entry > LEAST_PIVOT,
            };
            if !is_good || !pivot.is_finite() {
                return Ok(false);
            }
            inverse_pivots[column] = 1. / pivot;
            values[middle + 1..span.end].iter_mut().for_each(|value| *value /= pivot);
        }
        Ok(true)
    }

    /// Solves in place with the product of the factors, or its transpose.
    pub fn solve(&self, transposed: bool, x: &mut [f64]) {
        let (pointers, rows) = (self.structure.columns.col_ptr(), self.structure.columns.row_idx());
        let sweep = |x: &mut [f64], column: usize, upper: bool| {
            let middle = self.diagonal[column];
            let span =
                if upper { pointers[column]..middle } else { middle + 1..pointers[column + 1] };
            let entries = rows[span.clone()].iter().zip(&self.values[span]);
            let known = x[column];
            match transposed {
                true => {
                    x[column] = entries.fold(known, |rest, (&row, value)| rest - value * x[row])
                }
                false => entries.for_each(|(&row, value)| x[row] -= value * known),
            }
        };
        (0..x.len()).for_each(|column| sweep(x, column, transposed));
        x.iter_mut().zip(&self.inverse_pivots).for_each(|(x, inverse)| *x *= inverse);
        (0..x.len()).rev().for_each(|column| sweep(x, column, !transposed));
    }
}
