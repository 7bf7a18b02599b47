//! Cuts matrices into strips of columns, for kernels that walk down each column.

use std::ops::Range;

use super::{GRAIN, for_each};

/// Columns are cut at multiples of this, so that two tasks seldom share a cache line.
const COLUMN_UNIT: usize = 32;

/// The most columns in a task, so that what it keeps for each stays in the cache.
const MAX_COLUMNS: usize = 4096;

/// The columns in a task on `[matrices, len, width]` that walks down each column by itself. No
/// result depends on the cut, so the threads may decide.
pub(crate) fn strip_width([matrices, len, width]: [usize; 3]) -> usize {
    let is_small = len.saturating_mul(width) <= GRAIN;
    let strips = if is_small { 1 } else { rayon::current_num_threads().div_ceil(matrices) };
    width.div_ceil(strips).next_multiple_of(COLUMN_UNIT).min(MAX_COLUMNS).min(width)
}

/// Runs `body` on some matrices and columns at a time, of a `shape` that is not empty.
pub(crate) fn for_each_strip(
    shape @ [matrices, len, width]: [usize; 3],
    body: &(dyn Fn(Range<usize>, Range<usize>) + Sync),
) {
    let (count, columns) = ((GRAIN / 2 / len / width).max(1), strip_width(shape));
    let across = width.div_ceil(columns);
    for_each(matrices.div_ceil(count) * across, |task| {
        let (matrix, column) = (task / across * count, task % across * columns);
        body(matrix..matrices.min(matrix + count), column..width.min(column + columns));
    });
}
