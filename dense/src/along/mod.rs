//! CPU kernels that read or find positions along a dimension of a dense array.

mod count;
mod places;
pub(crate) mod rank;

use std::ops::Range;

pub use places::{Landing, Places};

use crate::threads::{self, GRAIN};

/// Columns are cut at multiples of this, so that two tasks seldom share a cache line.
const COLUMN_UNIT: usize = 32;

/// The most columns in a task, so that what it keeps for each stays in the cache.
const MAX_COLUMNS: usize = 4096;

/// Evaluates `$body` with `$list` as the slice of the contiguous `I32` or `I64` array.
macro_rules! with_ints {
    ($array:expr, $list:ident => $body:expr) => {
        match $crate::Ints::of($array) {
            $crate::Ints::Narrow($list) => $body,
            $crate::Ints::Wide($list) => $body,
        }
    };
}
use with_ints;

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
    threads::for_each(matrices.div_ceil(count) * across, |task| {
        let (matrix, column) = (task / across * count, task % across * columns);
        body(matrix..matrices.min(matrix + count), column..width.min(column + columns));
    });
}
