//! Matrices in compressed columns, and substitution in triangular ones.

use std::sync::Arc;

use faer::sparse::{SparseColMatRef, SymbolicSparseColMat};

use crate::{Result, collected, filled};

/// Where the entries of a matrix are. Clones share it.
#[derive(Clone)]
pub struct Structure {
    pub(crate) columns: Arc<SymbolicSparseColMat<usize>>,
    /// For each entry, its number in the caller's list.
    pub(crate) sources: Arc<Vec<usize>>,
}

impl Structure {
    /// From each entry's row and column, in any order. Of a repeated position the first counts.
    pub fn new([height, width]: [usize; 2], rows: &[usize], columns: &[usize]) -> Result<Self> {
        let by_row = sorted(&collected(0..rows.len())?, rows, height)?;
        let mut sources = sorted(&by_row, columns, width)?;
        sources.dedup_by_key(|&mut entry| (rows[entry], columns[entry]));
        let pointers = starts(&sources, columns, width)?;
        let rows = collected(sources.iter().map(|&entry| rows[entry]))?;
        let columns = SymbolicSparseColMat::new_checked(height, width, pointers, None, rows);
        Ok(Self { columns: Arc::new(columns), sources: Arc::new(sources) })
    }

    /// That of `[[a, a], [a, a]]` for this square `a`. Its list has one block after another, by rows.
    pub fn doubled(&self) -> Result<Self> {
        let (size, len) = (self.size(), self.sources.len());
        let (mut rows, mut columns) = (filled(0, 4 * len)?, filled(0, 4 * len)?);
        for ((row, column), &source) in self.positions().zip(&*self.sources) {
            for block in 0..4 {
                rows[block * len + source] = row + block / 2 * size;
                columns[block * len + source] = column + block % 2 * size;
            }
        }
        Self::new([2 * size; 2], &rows, &columns)
    }

    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<usize>() * (self.size() + 2 * self.sources.len())
    }

    /// The number of columns.
    pub(crate) fn size(&self) -> usize {
        self.columns.ncols()
    }

    /// The row and the column of each entry.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = |column| self.columns.row_idx_of_col_raw(column).iter();
        (0..self.size()).flat_map(move |column| rows(column).map(move |&row| (row, column)))
    }
}

/// Where the `entries` of each key would start if they were sorted, and where the last ones end.
fn starts(entries: &[usize], keys: &[usize], bound: usize) -> Result<Vec<usize>> {
    let mut starts = filled(0, bound + 1)?;
    entries.iter().for_each(|&entry| starts[keys[entry] + 1] += 1);
    (0..bound).for_each(|key| starts[key + 1] += starts[key]);
    Ok(starts)
}

/// A stable counting sort.
fn sorted(entries: &[usize], keys: &[usize], bound: usize) -> Result<Vec<usize>> {
    let (mut next, mut sorted) = (starts(entries, keys, bound)?, filled(0, entries.len())?);
    for &entry in entries {
        sorted[next[keys[entry]]] = entry;
        next[keys[entry]] += 1;
    }
    Ok(sorted)
}

/// A structure with a value for each entry. Clones share both.
#[derive(Clone)]
pub struct Matrix {
    pub(crate) structure: Structure,
    pub(crate) values: Arc<Vec<f64>>,
}

impl Matrix {
    /// The matrix with `values` in the order of the list that made the structure.
    pub fn new(structure: Structure, values: &[f64]) -> Result<Self> {
        let values = collected(structure.sources.iter().map(|&entry| values[entry]))?;
        Ok(Self { structure, values: Arc::new(values) })
    }

    pub(crate) fn size(&self) -> usize {
        self.structure.size()
    }

    pub(crate) fn view(&self) -> SparseColMatRef<'_, usize, f64> {
        SparseColMatRef::new((*self.structure.columns).as_ref(), &self.values)
    }

    /// The row and the value of each entry in a column.
    fn column(&self, column: usize) -> impl Iterator<Item = (usize, f64)> {
        let span = self.structure.columns.col_range(column);
        let rows = &self.structure.columns.row_idx()[span.clone()];
        rows.iter().copied().zip(self.values[span].iter().copied())
    }

    /// Calls `visit` with the row, the column and the value of each entry of the matrix or its
    /// transpose.
    pub(crate) fn for_each(&self, transposed: bool, mut visit: impl FnMut(usize, usize, f64)) {
        for column in 0..self.size() {
            for (row, value) in self.column(column) {
                if transposed { visit(column, row, value) } else { visit(row, column, value) }
            }
        }
    }

    /// `side - self @ x`, as if computed in twice the precision.
    pub(crate) fn residual(&self, transposed: bool, side: &[f64], x: &[f64]) -> Result<Vec<f64>> {
        let mut sums = collected(side.iter().map(|&side| (side, 0.)))?;
        self.for_each(transposed, |row, column, value| {
            let ((sum, lost), term) = (sums[row], -value * x[column]);
            let total = sum + term;
            let added = total - sum;
            let lost_in_sum = (sum - (total - added)) + (term - added);
            sums[row] = (total, lost + lost_in_sum + (-value).mul_add(x[column], -term));
        });
        collected(sums.into_iter().map(|(sum, lost)| sum + lost))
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
