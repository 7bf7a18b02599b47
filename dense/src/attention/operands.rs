//! Moves rows between the strided operands and a thread's scratch memory.

use std::ops::Range;

use super::{OrderedLike, TILE};
use crate::Real;
use crate::array::walk::{self, Runs};
use crate::copy::transpose;
use crate::matmul::{Ahead, LANES, Panel};
use crate::simd::vectorized;
use crate::threads::Disjoint;

/// The distance between rows of `width` in scratch memory, where they are whole vectors.
pub(super) fn padded(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// Writes these `rows` of `x` times `factor` to `out`, [`padded`] with zeros.
pub(super) fn copy_rows<T: Real>(x: Panel<'_, T>, rows: Range<usize>, factor: T, out: &mut [T]) {
    let ([_, width], [pitch, step]) = (x.shape, x.strides);
    vectorized(
        #[inline(always)]
        move || {
            for (row, out) in rows.zip(out.chunks_exact_mut(padded(width))) {
                let (source, mut done) = (&x.memory[row * pitch..], 0);
                if width < out.len() {
                    out[padded(width) - LANES..][..LANES].fill(T::ZERO);
                }
                if step == 1 {
                    let whole = source[..width].as_chunks::<8>().0;
                    for (out, source) in out.as_chunks_mut::<8>().0.iter_mut().zip(whole) {
                        *out = source.map(|x| x * factor);
                    }
                    done = 8 * whole.len();
                }
                (done..width).for_each(|column| out[column] = source[column * step] * factor);
            }
        },
    );
}

/// The start and the pitch of these `rows` of `x` as whole vectors. They are copied to `spare` if
/// they lie apart and are `read_often`, since such rows crowd into few sets of the L1 cache.
pub(super) fn nearby<'a, T: Real>(
    x: Panel<'a, T>,
    rows: Range<usize>,
    read_often: bool,
    spare: &'a mut [T],
) -> (*const T, usize) {
    let ([_, width], [pitch, step]) = (x.shape, x.strides);
    if step == 1 && width == padded(width) && (pitch == width || !read_often) {
        return (x.memory[rows.start * pitch..].as_ptr(), pitch);
    }
    copy_rows(x, rows, T::of(1.), spare);
    (spare.as_ptr(), padded(width))
}

/// Up to this many queries would leave most lanes idle, so they meet the keys in dot products.
pub(super) const FEW_QUERIES: usize = 4;

/// Writes `count` [`padded`] `rows` of `width` as the columns of `out`, and zeros beside them.
/// [Few](FEW_QUERIES) stay rows.
pub(super) fn as_columns<T: Real>(rows: &[T], [count, width]: [usize; 2], out: &mut [T]) {
    if count <= FEW_QUERIES {
        return out[..count * padded(width)].copy_from_slice(&rows[..count * padded(width)]);
    }
    if count != padded(count) {
        for row in out.as_chunks_mut::<TILE>().0 {
            row[padded(count) - LANES..][..LANES].fill(T::ZERO);
        }
    }
    transpose((rows, padded(width)), [count, width], (out, TILE));
}

/// A result whose rows several tasks write at once.
pub(super) struct Target<'a, T> {
    memory: Disjoint<'a, T>,
    batch: Runs,
    shape: [usize; 2],
    pitch: usize,
}

impl<'a, T: Real> Target<'a, T> {
    pub(super) fn new(array: &'a mut OrderedLike) -> Self {
        let view = array.view();
        let (batch, &shape) = view.shape().split_last_chunk().expect("a matrix");
        let (batch, pitch) = (walk::runs(batch, view.strides()), view.strides()[batch.len()]);
        drop(view);
        Self { memory: Disjoint::new(array.stored.as_mut_slice()), batch, shape, pitch }
    }

    /// Where a `matrix` starts, and the distance between its rows.
    pub(super) fn matrix(&self, matrix: usize) -> (*mut T, usize) {
        (self.memory.as_mut_ptr().wrapping_add(walk::offset(&self.batch, matrix)), self.pitch)
    }

    /// As many of these `rows` of a `matrix` as there are, to be fetched.
    pub(super) fn ahead(&self, matrix: usize, rows: Range<usize>) -> Ahead {
        let start = self.matrix(matrix).0.wrapping_add(rows.start * self.pitch);
        let count = rows.end.min(self.shape[0]).saturating_sub(rows.start);
        Ahead::of_rows(start, [count, self.shape[1]], self.pitch)
    }

    /// Writes or `adds` the [`padded`] rows of `source`, each times its `factor`, to these `rows` of
    /// a `matrix`.
    ///
    /// # Safety
    /// The rows exist, and no other task uses them.
    #[inline(always)]
    pub(super) unsafe fn update(
        &self,
        (matrix, rows): (usize, Range<usize>),
        source: &[T],
        adds: bool,
        factor: impl Fn(usize) -> T,
    ) {
        let ((start, pitch), width) = (self.matrix(matrix), self.shape[1]);
        vectorized(
            #[inline(always)]
            move || {
                for (nth, (row, source)) in rows.zip(source.chunks(padded(width))).enumerate() {
                    // SAFETY: the caller's word.
                    let out =
                        unsafe { std::slice::from_raw_parts_mut(start.add(row * pitch), width) };
                    let (factor, (whole, rest)) = (factor(nth), out.as_chunks_mut::<8>());
                    let updated =
                        |old: T, new: T| if adds { old + new * factor } else { new * factor };
                    for (out, &new) in whole.iter_mut().zip(source.as_chunks::<8>().0) {
                        let old = *out;
                        *out = std::array::from_fn(|lane| updated(old[lane], new[lane]));
                    }
                    for (out, &new) in rest.iter_mut().zip(&source[8 * whole.len()..]) {
                        *out = updated(*out, new);
                    }
                }
            },
        );
    }
}
