//! Folds the blocks of a program as they come, in the order of the plain kernel.

use super::machine::{Machine, Worker};
use crate::fuse::program::{Folding, Program};
use crate::simd::vectorized;
use crate::{Array, Fold, Number, Result, Segments, Task, with_number};

/// Overwrites `out`, which has a row for each segment and the widened dtype.
pub(in crate::fuse) fn fold(
    program: &Program,
    folding: &Folding<'_>,
    out: &mut Array,
) -> Result<()> {
    let machine = Machine::new(program, out.dtype(), folding.members()?);
    with_number!(out.dtype(), T => {
           let out = out.as_mut_slice::<T>();
           match folding.fold {
               Fold::Sum => fold_with(&machine, folding, out, T::ZERO, T::plus),
               Fold::Max => fold_with(&machine, folding, out, T::LOWEST, T::larger),
               Fold::Min => fold_with(&machine, folding, out, T::HIGHEST, T::smaller),
    Fold::Product => fold_with(&machine, folding, out, T::from_scalar(1.into()), T::times),
           }
       })
}

fn fold_with<T: Number>(
    machine: &Machine<'_>,
    Folding { segments, map, width, .. }: &Folding<'_>,
    out: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Result<()> {
    let kernel = |task: &Task, out: &mut [T]| {
        let mut worker = machine.worker();
        if let Some(map) = map {
            let groups = task.segments.clone().zip(segments.spans(task));
            worker.begin(task.entries.clone(), map.sources(), groups);
        }
        if *width == 1 {
            // The order within a run depends on its whole length.
            return worker.with_all(task.entries.clone(), |values| {
                segments.fold_runs(task, values, out, start, combine)
            });
        }
        out.fill(start);
        fold_rows(&mut worker, segments, task, *width, out, combine);
    };
    segments.reduce_into(out, kernel, combine)
}

fn fold_rows<T: Number>(
    worker: &mut Worker<'_, '_>,
    segments: &Segments,
    task: &Task,
    width: usize,
    out: &mut [T],
    combine: impl Fn(T, T) -> T + Copy,
) {
    let (mut position, end) = (task.entries.start * width, task.entries.end * width);
    let mut ends =
        segments.spans(task).map(|span| span.end * width).zip(out.chunks_exact_mut(width));
    let (mut segment_end, mut totals) = (position, &mut [][..]);
    while position < end {
        let (mut values, mut column) =
            (worker.next::<T>(position, end - position), position % width);
        vectorized(
            #[inline(always)]
            || {
                while !values.is_empty() {
                    if position == segment_end {
                        (segment_end, totals) =
                            ends.next().expect("the segments cover the entries");
                        continue;
                    }
                    // Whole rows, or a part of one.
                    let mut len = values.len().min(segment_end - position);
                    if column > 0 || len < width {
                        len = len.min(width - column);
                    } else if position + len < segment_end {
                        len -= len % width;
                    }
                    let columns = len.min(width);
                    combine_rows(&mut totals[column..][..columns], &values[..len], combine);
                    column = if column + columns == width { 0 } else { column + columns };
                    (position, values) = (position + len, &values[len..]);
                }
            },
        );
    }
}

/// Combines `rows`, each as long as `totals`, into those, a tile of columns in registers at a time.
#[inline(always)]
fn combine_rows<T: Number>(totals: &mut [T], rows: &[T], combine: impl Fn(T, T) -> T + Copy) {
    let mut first = 0;
    while first < totals.len() {
        first += match totals.len() - first {
            32.. => combine_tile::<T, 32>(totals, rows, first, combine),
            16.. => combine_tile::<T, 16>(totals, rows, first, combine),
            8.. => combine_tile::<T, 8>(totals, rows, first, combine),
            4.. => combine_tile::<T, 4>(totals, rows, first, combine),
            _ => combine_tile::<T, 1>(totals, rows, first, combine),
        };
    }
}

#[inline(always)]
fn combine_tile<T: Number, const N: usize>(
    totals: &mut [T],
    rows: &[T],
    first: usize,
    combine: impl Fn(T, T) -> T,
) -> usize {
    let width = totals.len();
    let place = totals[first..].first_chunk_mut::<N>().expect("the tile lies within the row");
    let (mut tile, mut at) = (*place, first);
    while let Some(row) = rows.get(at..at + N) {
        for column in 0..N {
            tile[column] = combine(tile[column], row[column]);
        }
        at = crate::simd::opaque(at + width);
    }
    *place = tile;
    N
}
