//! Products with matrices that are smaller than a vector, such as rotations of points.

use super::Batch;
use crate::Number;
use crate::simd::array_of;
use crate::threads::{self, GRAIN};

/// The most rows and columns of the right operand.
pub(super) const MAX_SIDE: usize = 4;

/// `out = a * b + bias` for each matrix.
pub(super) fn multiply<T: Number>(
    a: &Batch<'_, T>,
    b: &Batch<'_, T>,
    bias: Option<&[T]>,
    out: &mut [T],
) {
    macro_rules! by_columns {
        ($k:literal, $n:expr) => {
            match $n {
                1 => rows::<T, $k, 1>,
                2 => rows::<T, $k, 2>,
                3 => rows::<T, $k, 3>,
                _ => rows::<T, $k, MAX_SIDE>,
            }
        };
    }
    let [k, n] = b.at(0).shape;
    let kernel = match k {
        1 => by_columns!(1, n),
        2 => by_columns!(2, n),
        3 => by_columns!(3, n),
        _ => by_columns!(4, n),
    };
    threads::for_each_chunk(out, GRAIN / 8 * n, |start, out| kernel([a, b], bias, start / n, out));
}

/// The rows of the result from `first` on, counted through all matrices.
fn rows<T: Number, const K: usize, const N: usize>(
    [a, b]: [&Batch<'_, T>; 2],
    bias: Option<&[T]>,
    first: usize,
    out: &mut [T],
) {
    let (m, mut out) = (a.at(0).shape[0], out.as_chunks_mut::<N>().0);
    let bias: [T; N] = array_of(|column| bias.map_or(T::ZERO, |bias| bias[column]));
    let (mut matrix, mut first) = (first / m, first % m);
    while !out.is_empty() {
        let (a, b) = (a.at(matrix), b.at(matrix));
        let [a, b] = [a, b].map(|x| {
            // SAFETY: a panel's memory holds its elements.
            move |row: usize, column: usize| unsafe {
                *x.memory.get_unchecked(row * x.strides[0] + column * x.strides[1])
            }
        });
        let b: [[T; N]; K] = array_of(|at| array_of(|column| b(at, column)));
        let count = out.len().min(m - first);
        for (row, out) in (first..).zip(out.split_off_mut(..count).unwrap_or_default()) {
            *out = (0..K).fold(bias, |sums, at| {
                array_of(|column| sums[column].plus(a(row, at).times(b[at][column])))
            });
        }
        (matrix, first) = (matrix + 1, 0);
    }
}
