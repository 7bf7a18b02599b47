//! Products of matrices that fit the L1 cache as they lie, which are not worth cutting or packing.

use super::tile::Tile;
use super::{Ahead, Batch, LANES, Product, Rows, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::{Number, Result, threads};

/// The most elements of the right operand, with its rows as whole vectors.
pub(super) const MAX_RIGHT: usize = 2048;

/// The most rows of the left one.
pub(super) const MAX_ROWS: usize = 64;

/// `out = a * b + bias` for each matrix.
pub(super) fn multiply<T: Number>(
    a: &Batch<'_, T>,
    b: &Batch<'_, T>,
    bias: Option<&[T]>,
    out: &mut [T],
) -> Result<()> {
    let (left, right, failure) = (a.at(0), b.at(0), FirstError::default());
    let ([m, k], n) = (left.shape, right.shape[1]);
    let (width, is_narrow) = (n.next_multiple_of(LANES), m.min(n) <= 2 && k >= 8);
    let by_dots = is_narrow && left.has_contiguous_rows() && right.t().has_contiguous_rows();
    let per_task = (TASK_WORK / (m.max(8) * k.max(8) * width)).max(1);
    threads::for_each_chunk(out, per_task * m * n, |start, out| {
        failure.note(with_scratch([k * width], |[packed]| {
            for (matrix, out) in (start / (m * n)..).zip(out.chunks_exact_mut(m * n)) {
                let (a, b, out) = (a.at(matrix), b.at(matrix), out.as_mut_ptr());
                if by_dots {
                    // SAFETY: `out` is this matrix of the result.
                    unsafe { Tile { a, b, bias, out, pitch: n }.fill_by_dots() };
                    continue;
                }
                let b = match b.has_vectors(LANES) {
                    true => (b.memory.as_ptr(), Rows::Even(b.strides[0])),
                    false => {
                        b.copy_to(width, packed);
                        (packed.as_ptr(), Rows::Even(width))
                    }
                };
                let a = (a.memory.as_ptr(), Rows::Even(a.strides[0]), a.strides[1]);
                let start = bias.map(|bias| (bias.as_ptr(), 0));
                // SAFETY: likewise, and the rows of `b` are whole vectors.
                unsafe {
                    Product { sizes: [m, n, k], a, b, out: (out, n), start }
                        .run([Ahead::NOTHING; 2])
                };
            }
        }));
    });
    failure.check()
}
