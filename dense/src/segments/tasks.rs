//! Cuts work over segments into tasks of about equal size, whatever the segments' lengths.

use std::borrow::Cow;
use std::ops::Range;

use super::Segments;
use crate::memory::try_filled;
use crate::threads::{self, GRAIN, Grid};
use crate::{Number, Result};

/// Entries plus segments in a ragged task, and the length at which a segment is cut. Fewer balance
/// better across many threads; more spend less on starting a task.
const RAGGED_WORK: usize = 2048;

/// The fewest rows in a piece of an even segment, so that merging pieces stays the lesser work.
const MIN_PIECE: usize = 64;

/// Some whole segments, or a piece of a long one.
#[derive(Clone, Debug)]
pub struct Task {
    /// The segments.
    pub segments: Range<usize>,
    /// Their entries that belong to this task.
    pub entries: Range<usize>,
    /// For a piece, its number among all pieces.
    piece: Option<usize>,
}

#[derive(Default)]
struct Splitter {
    tasks: Vec<Task>,
    pieces: usize,
}

impl Splitter {
    fn push_whole(&mut self, segments: Range<usize>, entries: Range<usize>) {
        self.tasks.push(Task { segments, entries, piece: None });
    }

    fn push_pieces(&mut self, segment: usize, entries: Range<usize>, len: usize) {
        for start in entries.clone().step_by(len) {
            let entries = start..entries.end.min(start + len);
            self.tasks.push(Task {
                segments: segment..segment + 1,
                entries,
                piece: Some(self.pieces),
            });
            self.pieces += 1;
        }
    }
}

pub(super) fn split_ragged(bounds: &[i32]) -> Vec<Task> {
    let (count, bound) = (bounds.len() - 1, |segment: usize| bounds[segment] as usize);
    let is_long = |segment: usize| bound(segment + 1) - bound(segment) > 2 * RAGGED_WORK;
    let mut splitter = Splitter::default();
    let mut first = 0;
    while first < count {
        let mut end = first + 1;
        if is_long(first) {
            splitter.push_pieces(first, bound(first)..bound(end), RAGGED_WORK);
        } else {
            let limit = bound(first) + first + RAGGED_WORK;
            while end < count && bound(end) + end < limit && !is_long(end) {
                end += 1;
            }
            splitter.push_whole(first..end, bound(first)..bound(end));
        }
        first = end;
    }
    splitter.tasks
}

fn split_even(count: usize, len: usize, width: usize) -> Vec<Task> {
    let piece = (GRAIN / width).max(MIN_PIECE);
    let mut splitter = Splitter::default();
    if len > piece {
        (0..count).for_each(|i| splitter.push_pieces(i, i * len..(i + 1) * len, piece));
    } else {
        let step = (GRAIN / width / len.max(1)).max(1);
        for first in (0..count).step_by(step) {
            let end = count.min(first + step);
            splitter.push_whole(first..end, first * len..end * len);
        }
    }
    splitter.tasks
}

impl Segments {
    fn tasks(&self, width: usize) -> Cow<'_, [Task]> {
        match self {
            Self::Even { count, len } => split_even(*count, *len, width).into(),
            Self::Ragged(offsets) => offsets.tasks().into(),
        }
    }

    fn work(&self, width: usize) -> usize {
        (self.total() + self.count()).saturating_mul(width.max(4))
    }

    /// Runs `body` on tasks that together cover each entry once. An entry costs `width`.
    pub fn for_each_task(&self, width: usize, body: impl Fn(&Task) + Sync) {
        let tasks = self.tasks(width.max(1));
        threads::for_each_sized(tasks.len(), self.work(width), |task| body(&tasks[task]));
    }

    /// Like [`for_each_task`](Self::for_each_task), but no segment is cut.
    pub fn for_each_whole(&self, width: usize, body: impl Fn(&Task) + Sync) {
        self.for_each_task(width, |task| {
            if task.piece.is_none() {
                return body(task);
            }
            let all = Task { entries: 0..self.total(), piece: None, ..task.clone() };
            let whole = self.spans(&all).next();
            if let Some(entries) = whole.filter(|whole| whole.start == task.entries.start) {
                body(&Task { entries, ..all });
            }
        });
    }

    /// Fills `out`, which has a row for each segment. `kernel` writes the rows of a task; the rows
    /// of a long segment's pieces are then merged pairwise, always in the same order.
    pub(crate) fn reduce_into<T: Number>(
        &self,
        out: &mut [T],
        kernel: impl Fn(&Task, &mut [T]) + Sync,
        merge: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let width = out.len().checked_div(self.count()).unwrap_or(0);
        let kernel = |task: &Task, rows: Grid<'_, T>| kernel(task, rows.into_slice());
        self.reduce_into_grid(Grid::new(out, width), kernel, merge)
    }

    /// `reduce_into` for rows that may have gaps between them.
    pub fn reduce_into_grid<T: Number>(
        &self,
        mut out: Grid<'_, T>,
        kernel: impl Fn(&Task, Grid<'_, T>) + Sync,
        merge: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let [height, width] = out.shape();
        if height * width == 0 {
            return Ok(());
        }
        let tasks = self.tasks(width);
        let pieces = tasks.iter().rev().find_map(|task| task.piece).map_or(0, |last| last + 1);
        let mut partial = try_filled(T::ZERO, pieces * width)?;
        let partial_rows = Grid::new(&mut partial, width);
        threads::for_each_sized(tasks.len(), self.work(width), |task| {
            let task = &tasks[task];
            let (target, range) = match task.piece {
                Some(piece) => (&partial_rows, piece..piece + 1),
                None => (&out, task.segments.clone()),
            };
            // SAFETY: each segment that is whole, and each piece, belongs to one task.
            kernel(task, unsafe { target.part(range, 0..width) });
        });

        for run in tasks.chunk_by(|a, b| a.segments == b.segments) {
            let Some(first) = run[0].piece else { continue };
            let mut rows = &mut partial[first * width..][..run.len() * width];
            while rows.len() > width {
                let (kept, folded) = rows.split_at_mut((rows.len() / width).div_ceil(2) * width);
                kept.iter_mut().zip(folded).for_each(|(a, b)| *a = merge(*a, *b));
                rows = kept;
            }
            out.row(run[0].segments.start).copy_from_slice(rows);
        }
        Ok(())
    }
}
