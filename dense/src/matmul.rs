//! Dense matrix products: tiles of the result, each one single-threaded call of `gemm`.

use std::ops::Range;

use crate::pointwise::formulas;
use crate::threads::{self, Disjoint};
use crate::{Array, Device, Fold, Number, Result, Segments, cuda, shape, with_number};

/// Multiply-adds per task. Fewer balance better; more pack the operands less often.
const TASK_WORK: usize = 1 << 19;

/// The smallest tile of a large result. A smaller one spends its time packing.
const TILE: [usize; 2] = [256, 256];

/// A result of one tile is shared out by cutting the summed dimension into at most this many
/// pieces, each of which needs a result of its own.
const MAX_PIECES: usize = 64;

/// The shortest such piece. Shorter ones spend their time adding the results up.
const MIN_PIECE: usize = 512;

impl Array {
    /// The products of `[..., m, k]` and `[..., k, n]`, which agree in batch shape and dtype,
    /// plus a `bias` that broadcasts to the result.
    pub fn matmul(&self, other: &Self, bias: Option<&Self>) -> Result<Self> {
        let (batch, &[m, k]) = self.shape().split_last_chunk().expect("a matrix");
        let n = other.shape()[other.rank() - 1];
        let (shape, dtype) = (shape::join(&[batch, &[m, n]]), self.dtype().widened());
        let count = shape::count(&shape)?;
        let mut out = if count == 0 || k == 0 {
            Self::zeros(&shape, dtype, self.device())?
        } else if self.device() != Device::Cpu {
            return cuda::matmul(self, other, bias, &shape);
        } else {
            let piece = (TASK_WORK / count).max(MIN_PIECE).max(k.div_ceil(MAX_PIECES));
            let piece = if count <= TILE[0] * TILE[1] { piece } else { k };
            let pieces = k.div_ceil(piece);
            let mut out = Self::empty(&[pieces, count], dtype, self.device())?;
            let (a, b) = (prepare(self)?, prepare(other)?);
            with_number!(dtype, T => multiply::<T>(&a, &b, piece, out.as_mut_slice()));
            if pieces > 1 {
                out = Segments::Even { count: 1, len: pieces }.fold(&out, Fold::Sum)?;
            }
            out.reshape(&shape)?
        };
        if let Some(bias) = bias {
            out.update(&formulas::ADD, &[bias.into()])?;
        }
        out.to_dtype(self.dtype())
    }
}

/// `x` in the widened dtype, with rows or columns that are contiguous, as `gemm` is fast for.
fn prepare(x: &Array) -> Result<Array> {
    let x = x.to_dtype(x.dtype().widened())?;
    let strides = &x.strides()[x.rank() - 2..];
    if strides.contains(&1) && !strides.contains(&0) { Ok(x) } else { x.contiguous() }
}

/// A part of a strided matrix.
#[derive(Clone, Copy)]
struct Panel<'a, T> {
    memory: &'a [T],
    row_stride: usize,
    column_stride: usize,
}

impl<'a, T: Number> Panel<'a, T> {
    fn new(x: &'a Array, matrix: usize, row: usize, column: usize) -> Self {
        let (batch_strides, &[row_stride, column_stride]) =
            x.strides().split_last_chunk().expect("a matrix");
        let place = shape::unravel(matrix, &x.shape()[..batch_strides.len()]);
        let start: usize = place.iter().zip(batch_strides).map(|(at, stride)| at * stride).sum();
        let memory = &x.memory()[start + row * row_stride + column * column_stride..];
        Self { memory, row_stride, column_stride }
    }

    fn at(self, row: usize, column: usize) -> T {
        self.memory[row * self.row_stride + column * self.column_stride]
    }
}

/// Writes one whole result to `out` for each `piece` of the summed dimension.
fn multiply<T: Number>(a: &Array, b: &Array, piece: usize, out: &mut [T]) {
    let [m, k] = [a.shape()[a.rank() - 2], a.shape()[a.rank() - 1]];
    let n = b.shape()[b.rank() - 1];
    let piece = piece.min(k);
    let columns = n.div_ceil(n.div_ceil(TILE[1])).next_multiple_of(16).min(n);
    let rows = (TASK_WORK / (columns * piece)).max(TILE[0]).next_multiple_of(16).min(m);
    let grid = [k.div_ceil(piece), a.numel() / (m * k), m.div_ceil(rows), n.div_ceil(columns)];
    let span = |index: usize, len: usize, end: usize| index * len..end.min((index + 1) * len);

    let out = Disjoint::new(out);
    let tiles_per_task = TASK_WORK / (rows * columns * piece);
    threads::for_each_range(grid.iter().product(), tiles_per_task, |tiles| {
        for tile in tiles {
            let at = shape::unravel(tile, &grid);
            let (depth, rows, columns) =
                (span(at[0], piece, k), span(at[2], rows, m), span(at[3], columns, n));
            let a = Panel::new(a, at[1], rows.start, depth.start);
            let b = Panel::new(b, at[1], depth.start, columns.start);
            let first = ((at[0] * grid[1] + at[1]) * m + rows.start) * n + columns.start;
            let target =
                Target { out: &out, first, pitch: n, rows: rows.len(), columns: columns.len() };
            // SAFETY: tiles don't overlap, and the panels cover this tile's rows and columns.
            unsafe { target.fill(a, b, 0..depth.len()) };
        }
    });
}

/// A tile of the result.
struct Target<'a, T> {
    out: &'a Disjoint<'a, T>,
    first: usize,
    pitch: usize,
    rows: usize,
    columns: usize,
}

impl<T: Number> Target<'_, T> {
    /// # Safety
    /// No other task uses the tile, and the panels are as large as it and `depth` need.
    unsafe fn fill(self, a: Panel<'_, T>, b: Panel<'_, T>, depth: Range<usize>) {
        let Self { out, first, pitch, rows, columns } = self;
        if !T::DTYPE.is_float() {
            for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |c| (row, c))) {
                let terms = depth.clone().map(|i| a.at(row, i).times(b.at(i, column)));
                // SAFETY: the element is in the tile.
                unsafe { out.set(first + row * pitch + column, terms.fold(T::ZERO, T::plus)) };
            }
            return;
        }
        // SAFETY: the caller's word; the strides describe the tile and the panels.
        unsafe {
            gemm::gemm(
                rows,
                columns,
                depth.len(),
                out.as_mut_ptr().add(first),
                1,
                pitch as isize,
                false,
                a.memory.as_ptr(),
                a.column_stride as isize,
                a.row_stride as isize,
                b.memory.as_ptr(),
                b.column_stride as isize,
                b.row_stride as isize,
                T::ZERO,
                T::from_scalar(1.into()),
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }
}
