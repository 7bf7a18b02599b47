//! Dense matrix products: tiles of the result, each computed by one thread.

mod panel;
mod tile;

use panel::Panel;
use tile::{ROWS, Tile};

use crate::pointwise::formulas;
use crate::threads::{self, Disjoint};
use crate::{Array, Device, Fold, Number, Result, Segments, cuda, shape, with_number};

/// Multiply-adds per task. Fewer balance better; more pack the operands less often.
const TASK_WORK: usize = 1 << 19;

/// The tile of a large result. A smaller one spends more time packing, and serves more threads.
const TILE: [usize; 2] = [256, 256];

/// Tiles grow taller while a result has more than this many, which keep 64 threads busy.
const MANY_TILES: usize = 256;

/// A result of one tile is shared out by cutting the summed dimension into at most this many
/// pieces, each of which needs a result of its own.
const MAX_PIECES: usize = 64;

/// The shortest such piece. Shorter ones spend their time adding the results up.
const MIN_PIECE: usize = 512;

impl Array {
    /// The products of `[..., m, k]` and `[..., k, n]`, which agree in batch shape and dtype,
    /// plus a `bias` of shape `[n]`.
    pub fn matmul(&self, other: &Self, bias: Option<&Self>) -> Result<Self> {
        let (batch, &[m, k]) = self.shape().split_last_chunk().expect("a matrix");
        let n = other.shape()[other.rank() - 1];
        let (shape, dtype) = (shape::join(&[batch, &[m, n]]), self.dtype().widened());
        let count = shape::count(&shape)?;
        if count == 0 || k == 0 {
            let mut out = Self::zeros(&shape, self.dtype(), self.device())?;
            bias.map_or(Ok(()), |bias| out.update(&formulas::ADD, &[bias.into()]))?;
            return Ok(out);
        }
        if self.device() != Device::Cpu {
            return cuda::matmul(self, other, bias, &shape);
        }
        let piece = (TASK_WORK / count).max(MIN_PIECE).max(k.div_ceil(MAX_PIECES));
        let piece = if count <= TILE[0] * TILE[1] { piece.min(k) } else { k };
        let pieces = k.div_ceil(piece);
        let mut out = Self::empty(&[pieces, count], dtype, self.device())?;
        let (a, b) = (prepare(self)?, prepare(other)?);
        let bias = bias.map(|bias| bias.packed(dtype)).transpose()?;
        with_number!(dtype, T => {
            let bias = bias.as_ref().map(|bias| bias.as_slice::<T>());
            multiply(&a, &b, bias, piece, out.as_mut_slice());
        });
        if pieces > 1 {
            out = Segments::Even { count: 1, len: pieces }.fold(&out, Fold::Sum)?;
        }
        out.reshape(&shape)?.to_dtype(self.dtype())
    }
}

/// `x` in the widened dtype, with rows or columns that are contiguous.
fn prepare(x: &Array) -> Result<Array> {
    let x = x.to_dtype(x.dtype().widened())?;
    let strides = &x.strides()[x.rank() - 2..];
    if strides.contains(&1) && !strides.contains(&0) { Ok(x) } else { x.copy() }
}

/// Writes one whole result to `out` for each `piece` of the summed dimension.
fn multiply<T: Number>(a: &Array, b: &Array, bias: Option<&[T]>, piece: usize, out: &mut [T]) {
    let [m, k] = [a.shape()[a.rank() - 2], a.shape()[a.rank() - 1]];
    let n = b.shape()[b.rank() - 1];
    let (layers, is_vector) = (k.div_ceil(piece) * (a.numel() / (m * k)), m.min(n) == 1);
    let mut columns = n.div_ceil(n.div_ceil(TILE[1])).next_multiple_of(64).min(n);
    let tall = (m / MANY_TILES).clamp(TILE[0], 4 * TILE[0]);
    let mut rows = (TASK_WORK / (columns * piece)).max(tall).next_multiple_of(ROWS).min(m);
    // An element's sum is the same in any tile of a matrix, so here the threads may decide.
    while !is_vector
        && rows * columns * piece > 4 * TASK_WORK
        && layers * m.div_ceil(rows) * n.div_ceil(columns) < 4 * rayon::current_num_threads()
    {
        match rows > 2 * columns || columns <= 64 {
            true if rows <= 8 * ROWS => break,
            true => rows = (rows / 2).next_multiple_of(ROWS),
            false => columns = (columns / 2).next_multiple_of(64),
        }
    }
    let grid = [k.div_ceil(piece), a.numel() / (m * k), m.div_ceil(rows), n.div_ceil(columns)];
    let span = |index: usize, len: usize| index * len..(index + 1) * len;

    let out = Disjoint::new(out);
    let tiles_per_task = TASK_WORK / (rows * columns * piece);
    threads::for_each_range(grid.iter().product(), tiles_per_task, |tiles| {
        for tile in tiles {
            let at = shape::unravel(tile, &grid);
            let (depth, rows, columns) =
                (span(at[0], piece), span(at[2], rows), span(at[3], columns));
            let first = ((at[0] * grid[1] + at[1]) * m + rows.start) * n + columns.start;
            let tile = Tile {
                bias: bias.filter(|_| at[0] == 0).map(|bias| &bias[columns.start..]),
                a: Panel::new(a, at[1]).part(rows, depth.clone()),
                b: Panel::new(b, at[1]).part(depth, columns),
                out: out.as_mut_ptr().wrapping_add(first),
                pitch: n,
            };
            // SAFETY: tiles don't overlap, and lie within `out`.
            unsafe {
                match T::DTYPE.is_float() && is_vector && bias.is_none() {
                    true => fill_vector(tile),
                    false => tile.fill(),
                }
            }
        }
    });
}

/// A single row or column would leave most of a tile's registers idle; `gemm` has kernels for it.
///
/// # Safety
/// As for [`Tile::fill`].
unsafe fn fill_vector<T: Number>(Tile { a, b, out, pitch, .. }: Tile<'_, T>) {
    let [[a_rows, a_columns], [b_rows, b_columns]] =
        [a, b].map(|x| x.strides.map(|stride| stride as isize));
    // SAFETY: the caller's word; the strides describe the tile and the panels.
    unsafe {
        gemm::gemm(
            a.shape[0],
            b.shape[1],
            a.shape[1],
            out,
            1,
            pitch as isize,
            false,
            a.memory.as_ptr(),
            a_columns,
            a_rows,
            b.memory.as_ptr(),
            b_columns,
            b_rows,
            T::ZERO,
            T::from_scalar(1.into()),
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
