//! Walks a strided array in row-major order, a run of evenly spaced elements at a time.

use std::ops::Range;

use smallvec::SmallVec;

use crate::shape::Dims;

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

/// Cuts the row-major `positions` into runs. `visit` gets each run's place within `positions`, and
/// the offset and stride of its elements in memory.
#[inline(always)]
pub(crate) fn for_each_run(
    runs: &[(usize, usize)],
    positions: Range<usize>,
    mut visit: impl FnMut(Range<usize>, usize, usize),
) {
    let Some((&(size, stride), outer)) = runs.split_last() else { return };
    let (mut rest, mut along) = (positions.start / size, positions.start % size);
    let mut counters = Dims::from_elem(0, outer.len());
    let counters = &mut counters[..];
    let mut base = 0;
    for (counter, &(size, stride)) in counters.iter_mut().zip(outer).rev() {
        (rest, *counter) = (rest / size, rest % size);
        base += *counter * stride;
    }
    let mut done = 0;
    while done < positions.len() {
        let len = (size - along).min(positions.len() - done);
        visit(done..done + len, base + along * stride, stride);
        (done, along) = (done + len, 0);
        for (counter, &(size, stride)) in counters.iter_mut().zip(outer).rev() {
            *counter += 1;
            base += stride;
            if *counter < size {
                break;
            }
            *counter = 0;
            base -= size * stride;
        }
    }
}

/// Fills `out` with the converted elements of `memory` from row-major position `start` on.
#[inline(always)]
pub(crate) fn read<S: Copy, T: Copy>(
    memory: &[S],
    runs: &[(usize, usize)],
    start: usize,
    out: &mut [T],
    convert: impl Fn(S) -> T,
) {
    for_each_run(
        runs,
        start..start + out.len(),
        #[inline(always)]
        |place, offset, stride| {
            let (out, memory) = (&mut out[place], &memory[offset..]);
            match stride {
                0 => out.fill(convert(memory[0])),
                1 => out.iter_mut().zip(memory).for_each(|(out, &x)| *out = convert(x)),
                _ => (0..out.len()).for_each(|i| out[i] = convert(memory[i * stride])),
            }
        },
    );
}
