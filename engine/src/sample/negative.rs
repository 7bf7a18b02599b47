//! Positions that a matrix does not store.
//!
//! Each draw picks a rank among the free positions and searches for it, so none is ever rejected,
//! however full the matrix is.

use rushlight_dense::{Array, Indices, bail, ensure};

use super::{Rows, below, edge_parts, listed_rows};
use crate::autograd::call;
use crate::random::next_stream;
use crate::{DType, Layout, Result, Tensor};

/// For each of `rows`, a column in which that row of `a` stores nothing, as `I64`. Each is drawn
/// uniformly and on its own. A row that is full is an error.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sample};
/// let liked = Tensor::new([[1f32, 0., 1.], [0., 1., 1.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let users = Tensor::new([0i64, 1, 0], Device::Cpu)?;
/// assert_eq!(sample::negative_columns(&liked, &users)?.to_vec::<i64>()?, [1, 0, 1]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn negative_columns(a: &Tensor, rows: &Tensor) -> Result<Tensor> {
    call("sample::negative_columns", || {
        let stored = Rows::of(&edge_parts(a)?.pattern)?;
        let (asked, width) = (listed_rows(a, rows)?, a.shape()[1]);
        if let Some(row) = asked.iter().find(|&row| stored.degree(row) == width) {
            bail!(Argument, "row {row} stores all {width} columns; leave it out of `rows`");
        }
        let (ids, columns, stream) = (asked.ints(), stored.columns.ints(), next_stream());
        let drawn = Array::from_fn(rows.shape(), |draw| {
            let row = ids.at(draw);
            let rank = below(width - stored.degree(row), stream.words(draw as u64)[0]);
            let column = |place| columns.at(stored.entry(row, place)) as u128;
            free_position(rank as u128, stored.degree(row), column) as i64
        })?;
        drawn.to_device(a.device()).map(Tensor::constant)
    })
}

/// `count` positions at which `a` stores nothing, as `I64` of shape `[2, count]`: rows, then
/// columns. Each is drawn uniformly and on its own, so they can repeat.
///
/// To keep self-loops out of them, store the diagonal with [`set_diag`](crate::sparse::set_diag).
#[track_caller]
pub fn negative_entries(a: &Tensor, count: usize) -> Result<Tensor> {
    call("sample::negative_entries", || {
        let stored = edge_parts(a)?.pattern.fit_to(Layout::Coo, DType::I64)?.pattern;
        let [height, width] = [0, 1].map(|dim| a.shape()[dim] as u128);
        let free = height * width - stored.entries() as u128;
        ensure!(
            free > 0 || count == 0,
            Argument,
            "the matrix stores all of its {height} x {width} positions"
        );
        Indices::check_len(count)?;
        let (lists, stream) = (stored.all_coordinates()?, next_stream());
        let [rows, columns] = [0, 1].map(|dim| lists[dim].ints());
        let position = |entry| rows.at(entry) as u128 * width + columns.at(entry) as u128;
        let drawn = Array::from_fn(&[2, count], |place| {
            let [low, high] = stream.words((place % count) as u64).map(u128::from);
            let found = free_position((high << 64 | low) % free, stored.entries(), position);
            (if place < count { found / width } else { found % width }) as i64
        })?;
        drawn.to_device(a.device()).map(Tensor::constant)
    })
}

/// The number with this `rank` among those that are not `taken(0)` to `taken(len - 1)`, which rise.
fn free_position(rank: u128, len: usize, taken: impl Fn(usize) -> u128) -> u128 {
    let (mut passed, mut limit) = (0, len);
    while passed < limit {
        let middle = passed.midpoint(limit);
        let free_before = taken(middle) - middle as u128;
        if free_before <= rank { passed = middle + 1 } else { limit = middle }
    }
    rank + passed as u128
}
