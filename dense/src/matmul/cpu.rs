//! Picks the kernel for a product's shape, and cuts the result into tiles for the threads.

use super::product::{LANES, ROWS};
use super::tile::Tile;
use super::{Batch, TASK_WORK, small, tiny, with_scratch};
use crate::memory::FirstError;
use crate::threads::{self, Disjoint};
use crate::{Number, Result, shape};

/// The tile of a large result. A smaller one spends more time packing, and serves more threads.
const TILE: [usize; 2] = [512, 256];

/// Tiles grow taller while a result has more than this many, which keep 64 threads busy.
const MANY_TILES: usize = 256;

/// The bytes of each row of the left operand in one block. More touch the result less often, until
/// the block of the right operand leaves the L2 cache.
const DEPTH_BYTES: usize = 1024;

/// The block of a wide right operand that a few rows meet in place. Hardware prefetches that many
/// long rows side by side.
const STREAMS: [usize; 2] = [16, 1024];

/// With up to this many rows, a right operand by columns is not worth packing.
const FEW_ROWS: usize = 12;

/// With up to this many columns, most lanes of a patch would be idle.
const FEW_COLUMNS: usize = 4;

/// Writes one whole result to `out` for each `piece` of the summed dimension.
pub(super) fn multiply<T: Number>(
    [a, b]: [Batch<'_, T>; 2],
    bias: Option<&[T]>,
    piece: usize,
    out: &mut [T],
) -> Result<()> {
    let (left, right) = (a.at(0), b.at(0));
    let ([m, k], n) = (left.shape, right.shape[1]);
    if k.max(n) <= tiny::MAX_SIDE {
        tiny::multiply(&a, &b, bias, out);
        return Ok(());
    }
    if n == 1 && m > 1 && (k == 1 || !left.has_contiguous_rows()) && bias.is_none() {
        // A column lies in memory as a row does.
        return multiply([b.t(), a.t()], None, piece, out);
    }
    if piece == k && k * n.next_multiple_of(LANES) <= small::MAX_RIGHT && m <= small::MAX_ROWS {
        return small::multiply(&a, &b, bias, out);
    }
    let is_narrow = n <= FEW_COLUMNS && k >= 8 * n || m <= FEW_ROWS && k >= 8 * m;
    let by_dots = is_narrow && left.has_contiguous_rows() && right.t().has_contiguous_rows();
    let is_streamed = m <= 2 * ROWS && right.has_contiguous_rows() && n >= TILE[1];
    let depth = if is_streamed { STREAMS[0] } else { DEPTH_BYTES / size_of::<T>() };
    let depth = piece.div_ceil(piece.div_ceil(depth));

    let (pieces, layers) = (k.div_ceil(piece), out.len() / (m * n));
    let widest = if is_streamed { STREAMS[1] } else { TILE[1] };
    let mut columns = n.div_ceil(n.div_ceil(widest)).next_multiple_of(64).min(n);
    let tall = (m / MANY_TILES).clamp(TILE[0], 2 * TILE[0]);
    let rows = (TASK_WORK / (columns.max(8) * piece.max(16))).max(tall);
    let mut rows = m.div_ceil(m.div_ceil(rows)).next_multiple_of(ROWS).min(m);
    // An element's sum is the same in any tile of a matrix, so here the threads may decide.
    while rows * columns * piece > 4 * TASK_WORK
        && layers * m.div_ceil(rows) * n.div_ceil(columns) < 2 * rayon::current_num_threads()
    {
        match rows > 2 * columns || columns <= 64 {
            true if rows <= 8 * ROWS => break,
            true => rows = (rows / 2).next_multiple_of(ROWS),
            false => columns = (columns / 2).next_multiple_of(64),
        }
    }
    let grid = [pieces, layers / pieces, m.div_ceil(rows), n.div_ceil(columns)];
    let span = |index: usize, len: usize| index * len..(index + 1) * len;

    let (out, failure) = (Disjoint::new(out), FirstError::default());
    let lens = if by_dots { [0; 2] } else { Tile::<T>::scratch_lens([rows, columns], depth) };
    // A short row or column takes as long as a whole vector.
    let tiles_per_task = TASK_WORK / (rows.max(ROWS) * columns.max(8) * piece.max(16));
    threads::for_each_range(grid.iter().product(), tiles_per_task, |tiles| {
        failure.note(with_scratch(lens, |mut scratch| {
            let mut at = *shape::unravel(tiles.start, &grid).first_chunk::<4>().expect("a grid");
            for _ in tiles {
                let (summed, rows, columns) =
                    (span(at[0], piece), span(at[2], rows), span(at[3], columns));
                let first = ((at[0] * grid[1] + at[1]) * m + rows.start) * n + columns.start;
                let tile = Tile {
                    bias: bias.filter(|_| at[0] == 0).map(|bias| &bias[columns.start..]),
                    a: a.at(at[1]).part(rows, summed.clone()),
                    b: b.at(at[1]).part(summed, columns),
                    out: out.as_mut_ptr().wrapping_add(first),
                    pitch: n,
                };
                // SAFETY: tiles don't overlap, and lie within `out`.
                unsafe {
                    if by_dots { tile.fill_by_dots() } else { tile.fill(depth, &mut scratch) }
                }
                advance(&mut at, &grid);
            }
        }));
    });
    failure.check()
}

/// Moves on to the next place of the `grid`, in row-major order.
fn advance(at: &mut [usize; 4], grid: &[usize; 4]) {
    for (at, size) in at.iter_mut().zip(grid).rev() {
        *at += 1;
        if *at < *size {
            return;
        }
        *at = 0;
    }
}
