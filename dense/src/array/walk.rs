//! Walks a strided array in row-major order, a run of evenly spaced elements at a time.

use smallvec::SmallVec;

use crate::simd::{array_of, vectorized};

/// The size and stride of each dimension, outermost first.
pub(crate) type Runs = SmallVec<[(usize, usize); 4]>;

/// The fewest dimensions that reach the same elements in the same order; at least one.
pub(crate) fn runs(shape: &[usize], strides: &[usize]) -> Runs {
    let mut runs = Runs::new();
    for (&size, &stride) in shape.iter().zip(strides).filter(|(size, _)| **size != 1) {
        match runs.last_mut() {
            Some(outer) if outer.1 == size * stride => *outer = (outer.0 * size, stride),
            _ => runs.push((size, stride)),
        }
    }
    if runs.is_empty() {
        runs.push((1, 1));
    }
    runs
}

/// The number of elements that `runs` reach.
pub(crate) fn count(runs: &[(usize, usize)]) -> usize {
    runs.iter().map(|run| run.0).product()
}

/// Where the element at row-major `position` lies.
pub(crate) fn offset(runs: &[(usize, usize)], position: usize) -> usize {
    let step = |(rest, offset), &(size, stride)| (rest / size, offset + rest % size * stride);
    runs.iter().rev().fold((position, 0), step).1
}

/// The elements from row-major `position` to the end of its innermost run.
pub(crate) fn rest_of_row(runs: &[(usize, usize)], position: usize) -> usize {
    runs.last().map_or(0, |&(len, _)| len - position % len)
}

/// Fills `out` with the elements of `memory` from row-major position `start` on.
pub(crate) fn read<T: Copy>(
    memory: &[T],
    runs: &[(usize, usize)],
    start: usize,
    mut out: &mut [T],
) {
    let (row, outer) = runs.split_last().expect("at least one run");
    let &(height, pitch) = outer.last().unwrap_or(&(1, 0));
    let mut position = start;
    while !out.is_empty() {
        let (line, column) = (position / row.0, position % row.0);
        let (rows, len) = match column > 0 || out.len() < row.0 {
            true => (1, out.len().min(row.0 - column)),
            false => ((height - line % height).min(out.len() / row.0), row.0),
        };
        let part = out.split_off_mut(..rows * len).expect("they fit");
        read_rows(&memory[offset(outer, line) + column * row.1..], pitch, (len, row.1), part);
        position += rows * len;
    }
}

/// Fills `out` with rows that lie `pitch` apart, and whose `len` elements lie `step` apart.
pub(crate) fn read_rows<T: Copy>(
    memory: &[T],
    pitch: usize,
    (len, step): (usize, usize),
    out: &mut [T],
) {
    if pitch == 0 && out.len() > len {
        read_rows(memory, pitch, (len, step), &mut out[..len]);
        let mut done = len;
        while done < out.len() {
            out.copy_within(..done.min(out.len() - done), done);
            done *= 2;
        }
        return;
    }
    vectorized(
        #[inline(always)]
        move || match (len, step) {
            (2, _) => read_short::<T, 2>(memory, pitch, step, out),
            (3, _) => read_short::<T, 3>(memory, pitch, step, out),
            (4, _) => read_short::<T, 4>(memory, pitch, step, out),
            _ => {
                for (row, out) in out.chunks_exact_mut(len).enumerate() {
                    let row = &memory[row * pitch..=row * pitch + (len - 1) * step];
                    match step {
                        0 => out.fill(row[0]),
                        1 => out.copy_from_slice(row),
                        _ => (0..len).for_each(|column| out[column] = row[column * step]),
                    }
                }
            }
        },
    );
}

/// Rows as short as a point's coordinates are not worth a loop each.
#[inline(always)]
fn read_short<T: Copy, const N: usize>(memory: &[T], pitch: usize, step: usize, out: &mut [T]) {
    for (row, out) in out.as_chunks_mut::<N>().0.iter_mut().enumerate() {
        let row = &memory[row * pitch..=row * pitch + (N - 1) * step];
        // SAFETY: the slice ends with the last of them.
        *out = array_of(|column| unsafe { *row.get_unchecked(column * step) });
    }
}
