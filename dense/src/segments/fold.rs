//! The sum, product, maximum or minimum of each segment, and where an extreme lies.

use super::{Segments, Task, cuda, row_width};
use crate::simd::{CACHE_LINE, array_of, opaque, prefetch, vectorized, with_known_width};
use crate::threads::Disjoint;
use crate::{Array, Backend, DType, Fold, Indices, Number, Result, shape, with_number};

/// Independent accumulators along one run: enough to hide the latency of an AVX-512 add.
const LANES: usize = 32;

/// Runs of one length up to this are folded with fewer lanes, which are quicker to merge. It is at
/// most the length of a piece.
const SHORT: usize = 64;

/// Rows to fetch ahead when they are read out of order: those within a cache line, and longer ones.
const AHEAD: [usize; 2] = [48, 8];

impl Segments {
    /// A row for each segment of `x`, in the widened dtype.
    pub fn fold(&self, x: &Array, fold: Fold) -> Result<Array> {
        self.fold_members(x, None, fold)
    }

    /// The fold of the rows of `x` taken in the order of `members`.
    pub(crate) fn fold_members(
        &self,
        x: &Array,
        members: Option<&Indices>,
        fold: Fold,
    ) -> Result<Array> {
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::fold(self, x, members, fold),
        }
        if let Some(members) = members.filter(|_| row_width(x) == 1) {
            return self.fold(&members.gather_rows(x)?, fold);
        }
        let dtype = x.dtype().widened();
        let mut out = Array::empty(&shape::resized(x.shape(), 0, self.count()), dtype, x.device())?;
        let x = x.packed(dtype)?;
        with_number!(dtype, T => {
            let rows = Rows::<T> { all: x.as_slice(), width: row_width(&x), members };
            let out = out.as_mut_slice();
            match fold {
                Fold::Sum => self.fold_with(&rows, out, T::ZERO, T::plus),
                Fold::Max => self.fold_with(&rows, out, T::LOWEST, T::larger),
                Fold::Min => self.fold_with(&rows, out, T::HIGHEST, T::smaller),
                Fold::Product => self.fold_with(&rows, out, T::from_scalar(1.into()), T::times),
            }
        })?;
        Ok(out)
    }

    fn fold_with<T: Number>(
        &self,
        rows: &Rows<'_, T>,
        out: &mut [T],
        start: T,
        combine: impl Fn(T, T) -> T + Copy + Sync,
    ) -> Result<()> {
        let width = rows.width;
        let kernel = |task: &Task, out: &mut [T]| {
            if width == 1 {
                return self.fold_runs(task, &rows.all[task.entries.clone()], out, start, combine);
            }
            let spans = self.spans(task);
            match width {
                2 => rows.fold(2, spans, out, start, combine),
                3 => rows.fold(3, spans, out, start, combine),
                4 => rows.fold(4, spans, out, start, combine),
                _ => vectorized(
                    #[inline(always)]
                    || with_known_width!(width, rows.fold(width, spans, out, start, combine), 8 16),
                ),
            }
        };
        self.reduce_into(out, kernel, combine)
    }

    /// Folds each of the task's segments of single numbers. `values` holds just the task's.
    pub(crate) fn fold_runs<T: Number>(
        &self,
        task: &Task,
        values: &[T],
        out: &mut [T],
        start: T,
        combine: impl Fn(T, T) -> T + Copy,
    ) {
        vectorized(
            #[inline(always)]
            || match *self {
                Self::Even { len: len @ 1..=SHORT, .. } => {
                    fold_short_runs(values, len, out, start, combine)
                }
                _ => {
                    for (span, out) in self.spans(task).zip(out) {
                        let run = &values[span.start - task.entries.start..][..span.len()];
                        *out = fold_run(run, start, combine);
                    }
                }
            },
        );
    }

    /// For each segment and column, the first row that holds the extreme, counted from the
    /// segment's start, as `I64`. It is -1 for an empty segment.
    pub fn find_extremes(&self, x: &Array, fold: Fold) -> Result<Array> {
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::find_extremes(self, x, fold),
        }
        let extremes = self.fold(x, fold)?;
        let mut found = Array::empty(extremes.shape(), DType::I64, x.device())?;
        if found.numel() == 0 {
            return Ok(found);
        }
        let (x, width) = (x.packed(extremes.dtype())?, row_width(x));
        let out = Disjoint::new(found.as_mut_slice::<i64>());
        with_number!(x.dtype(), T => {
            let (x, extremes) = (x.as_slice::<T>(), extremes.as_slice::<T>());
            self.for_each_whole(width, |task| {
                let own = task.segments.start * width..task.segments.end * width;
                // SAFETY: each segment belongs to one task.
                let found = unsafe { out.part(own.clone()) }.chunks_exact_mut(width);
                let results = found.zip(extremes[own].chunks_exact(width));
                vectorized(#[inline(always)] || {
                    for (span, (found, extremes)) in self.spans(task).zip(results) {
                        find_rows(&x[span.start * width..span.end * width], extremes, found);
                    }
                });
            });
        });
        Ok(found)
    }
}

/// For each column of `rows`, the first that holds its extreme or NaN, or else -1.
#[inline(always)]
fn find_rows<T: Number>(rows: &[T], extremes: &[T], found: &mut [i64]) {
    let wins = |x: T, extreme: T| (x == extreme) | x.is_unordered();
    if let [extreme] = *extremes {
        let misses = |run: &&[T; LANES]| !run.iter().fold(false, |any, &x| any | wins(x, extreme));
        let skipped = LANES * rows.as_chunks().0.iter().take_while(misses).count();
        let rest = rows[skipped..].iter().take(LANES).enumerate();
        let first = rest.rfold(
            -1,
            |first, (at, &x)| if wins(x, extreme) { (skipped + at) as i64 } else { first },
        );
        return found.fill(first);
    }
    found.fill(-1);
    for (at, row) in rows.chunks_exact(found.len()).enumerate().rev() {
        for ((first, &x), &extreme) in found.iter_mut().zip(row).zip(extremes) {
            *first = if wins(x, extreme) { at as i64 } else { *first };
        }
    }
}

#[derive(Clone, Copy)]
struct Rows<'a, T> {
    all: &'a [T],
    width: usize,
    members: Option<&'a Indices>,
}

impl<T: Number> Rows<'_, T> {
    /// Writes a row of `out` for each of the `spans`. `width` is that of the rows.
    #[inline(always)]
    fn fold(
        &self,
        width: usize,
        spans: impl Iterator<Item = std::ops::Range<usize>>,
        out: &mut [T],
        start: T,
        combine: impl Fn(T, T) -> T + Copy,
    ) {
        let (all, members) = (self.all, self.members.map(Indices::narrow));
        let ahead = AHEAD[usize::from(width * size_of::<T>() > CACHE_LINE)];
        for (span, out) in spans.zip(out.chunks_exact_mut(width)) {
            let row = |entry: usize| {
                if let Some(&next) = members.and_then(|list| list.get(entry + ahead)) {
                    prefetch(all.as_ptr().wrapping_add(next as usize * width));
                }
                &all[members.map_or(entry, |list| list[entry] as usize) * width..][..width]
            };
            fold_rows(span.map(row), out, start, combine);
        }
    }
}

/// Folds `rows` into `out`, which is as long as each.
#[inline(always)]
pub(super) fn fold_rows<'a, T: Number>(
    rows: impl Iterator<Item = &'a [T]>,
    out: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T,
) {
    // A short row of a known width stays in registers only if it is a local.
    let (mut local, width) = ([start; 16], out.len());
    let totals = if width <= local.len() { &mut local[..width] } else { &mut *out };
    totals.fill(start);
    for row in rows {
        for column in 0..width {
            totals[column] = combine(totals[column], row[..width][column]);
        }
    }
    if width <= local.len() {
        out.copy_from_slice(&local[..width]);
    }
}

/// Folds consecutive runs of `len` each, in four lanes.
#[inline(always)]
fn fold_short_runs<T: Copy>(
    values: &[T],
    len: usize,
    out: &mut [T],
    start: T,
    combine: impl Fn(T, T) -> T + Copy,
) {
    for (run, out) in values.chunks_exact(len).zip(out) {
        let ((chunks, rest), mut lanes, mut next) = (run.as_chunks::<4>(), [start; 4], 0);
        while let Some(chunk) = chunks.get(next) {
            lanes = array_of(|lane| combine(lanes[lane], chunk[lane]));
            next = opaque(next + 1);
        }
        let total = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
        *out = rest.iter().fold(total, |total, &x| combine(total, x));
    }
}

/// Folds a run in an order that depends only on its length.
#[inline(always)]
pub(crate) fn fold_run<T: Copy>(run: &[T], start: T, combine: impl Fn(T, T) -> T + Copy) -> T {
    let (chunks, rest) = run.as_chunks::<LANES>();
    let mut total = start;
    // In blocks, so that the rounding error of a long sum does not grow like its length.
    for block in chunks.chunks(LANES * LANES) {
        let (mut lanes, mut next) = (block[0], 1);
        while let Some(&chunk) = block.get(next) {
            for lane in 0..LANES {
                lanes[lane] = combine(lanes[lane], chunk[lane]);
            }
            next = opaque(next + 1);
        }
        // Seeing how the lanes end, the compiler would vectorise the loop before in pairs.
        let mut lanes = std::hint::black_box(lanes);
        for half in [16, 8, 4, 2, 1] {
            for lane in 0..half {
                lanes[lane] = combine(lanes[lane], lanes[lane + half]);
            }
        }
        total = combine(total, lanes[0]);
    }
    for &x in rest {
        total = combine(total, x);
    }
    total
}
