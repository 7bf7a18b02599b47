//! Square matrices in compressed columns, and substitution in triangular ones.

use std::sync::Arc;

use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};

use crate::{Failure, filled};

/// Where the entries of a square matrix are. Clones share it.
#[derive(Clone)]
pub struct Structure(pub(crate) Arc<SymbolicSparseColMat<usize>>);

impl Structure {
    /// From where each column starts, and the rising rows within each. Panics on any others.
    pub fn new(pointers: Vec<usize>, rows: Vec<usize>) -> Self {
        let size = pointers.len() - 1;
        Self(Arc::new(SymbolicSparseColMat::new_checked(size, size, pointers, None, rows)))
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(self.0.col_ptr()) + size_of_val(self.0.row_idx())
    }
}

/// A structure with a value for each entry.
pub struct Matrix {
    structure: Structure,
    values: Vec<f64>,
}

impl Matrix {
    /// The matrix with `values` in the order of the structure's rows.
    pub fn new(structure: Structure, values: Vec<f64>) -> Self {
        Self { structure, values }
    }

    pub(crate) fn size(&self) -> usize {
        self.structure.0.ncols()
    }

    pub(crate) fn view(&self) -> SparseColMatRef<'_, usize, f64> {
        SparseColMatRef::new((*self.structure.0).as_ref(), &self.values)
    }

    /// The row and the value of each entry in a column.
    fn column(&self, column: usize) -> impl Iterator<Item = (usize, f64)> {
        let span = self.structure.0.col_range(column);
        let rows = &self.structure.0.row_idx()[span.clone()];
        rows.iter().copied().zip(self.values[span].iter().copied())
    }

    /// The product with `x` if no term had a sign.
    pub(crate) fn magnitudes_times(&self, x: &[f64]) -> Result<Vec<f64>, Failure> {
        let mut sums = filled(0., self.size())?;
        for (column, x) in x.iter().enumerate() {
            self.column(column).for_each(|(row, value)| sums[row] += (value * x).abs());
        }
        Ok(sums)
    }

    /// Solves in place with the matrix, or its transpose, that has this strictly `upper` or lower
    /// part and `diagonal`. The right-hand sides lie one after another.
    pub fn substitute(&self, diagonal: &[f64], upper: bool, transposed: bool, sides: &mut [f64]) {
        let size = self.size();
        for x in sides.chunks_exact_mut(size.max(1)) {
            for step in 0..size {
                let at = if upper == transposed { step } else { size - 1 - step };
                if transposed {
                    let known: f64 = self.column(at).map(|(row, value)| value * x[row]).sum();
                    x[at] = (x[at] - known) / diagonal[at];
                } else {
                    x[at] /= diagonal[at];
                    self.column(at).for_each(|(row, value)| x[row] -= value * x[at]);
                }
            }
        }
    }
}
