//! The backward pass on the CPU.
//!
//! A task adds to the gradients of its queries and of its keys, so it must have both to itself. If
//! there are few matrices, queries and keys are each cut into parts, and the tasks of one round take
//! a diagonal of that grid.

use std::ops::Range;

use super::blocks::Span;
use super::operands::{Target, as_columns, copy_rows, nearby, padded};
use super::scores::{Band, Line, lines};
use super::{Attention, Inputs, OrderedLike, Sizes, TILE};
use crate::matmul::{Ahead, Batch, LANES, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::simd::{vectorized, with_math};
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result, with_real};

/// The tasks to aim for in a round. More serve more threads, and read each query more often.
const TASKS: usize = 32;

/// The fewest tiles along a part, which pay for reading its queries again.
const MIN_PART: usize = 4;

/// Adds to the zeros in `gradients` and `of_scores`.
pub(super) fn run(
    attention: &Attention,
    inputs: &Inputs,
    [out, norms]: [&Array; 2],
    gradient: &Array,
    gradients: &mut [OrderedLike; 3],
    of_scores: Option<&mut Array>,
) -> Result<()> {
    with_real!(norms.dtype(), T => {
        let norms = norms.as_slice().as_chunks().0;
        let gradients = gradients.each_mut().map(Target::new);
        let of_scores = of_scores.map(|array| Disjoint::new(array.as_mut_slice()));
        let operands = [&inputs.query, &inputs.key, &inputs.value, out, gradient].map(Batch::new);
        Backward::<T> { attention, inputs, operands, norms, gradients, of_scores }.run()
    })
}

struct Backward<'a, T> {
    attention: &'a Attention,
    inputs: &'a Inputs,
    /// The query, the key, the value, the result and its gradient.
    operands: [Batch<'a, T>; 5],
    norms: &'a [[T; 2]],
    gradients: [Target<'a, T>; 3],
    of_scores: Option<Disjoint<'a, T>>,
}

impl<T: Real> Backward<'_, T> {
    fn run(&self) -> Result<()> {
        let Sizes { matrices, queries, keys, width, value_width } = self.inputs.sizes();
        let [bands, columns] = [queries, keys].map(|len| len.div_ceil(TILE));
        let parts = TASKS.div_ceil(matrices).min(bands.min(columns) / MIN_PART).max(1);
        let part = |nth: usize, len: usize| nth * len / parts..(nth + 1) * len / parts;
        let work = padded(queries).saturating_mul(keys).saturating_mul(width + value_width);
        let [wide, value_wide] = [width, value_width].map(padded);
        let lens = [wide, width, value_wide, value_width, wide, value_wide, wide, TILE, TILE, TILE];
        let failure = FirstError::default();
        for round in 0..parts {
            threads::for_each_range(matrices * parts, TASK_WORK / 2 / work, |tasks| {
                failure.note(with_scratch(lens.map(|len| len * TILE), |mut scratch| {
                    for task in tasks {
                        let columns = part((task + round) % parts, columns);
                        for band in part(task % parts, bands) {
                            // SAFETY: in a round, each part of a matrix goes to one task.
                            unsafe {
                                self.band([task / parts, band], columns.clone(), &mut scratch)
                            };
                        }
                    }
                }));
            });
        }
        failure.check()
    }

    /// Adds what the tiles of one band in these `columns` give to the gradients.
    ///
    /// # Safety
    /// No other task uses the band's queries or the columns' keys.
    unsafe fn band(&self, at: [usize; 2], columns: Range<usize>, scratch: &mut [&mut [T]; 10]) {
        let [query_rows, query_columns, grad_rows, grad_columns, rest @ ..] = scratch;
        let [key_rows, value_rows, sums, weights, slopes, factors] = rest;
        let (Self { attention, inputs, gradients, .. }, [matrix, _]) = (self, at);
        let Sizes { queries, keys, width, value_width, .. } = inputs.sizes();
        let [query, key, value, out, gradient] = self.operands.each_ref().map(|x| x.at(matrix));
        let [of_keys, of_values] = [1, 2].map(|nth| gradients[nth].matrix(matrix));
        let (band, scale) = (Band::new(attention, inputs, at), T::of(attention.scale));
        let (rows, count) = (|| band.queries.clone(), band.queries.len());
        let mut softmax = None;
        band.look_ahead::<8>(|matrix, rows| {
            std::array::from_fn(|nth| match nth.checked_sub(gradients.len()) {
                Some(nth) => Ahead::of(self.operands[nth].at(matrix).rows(rows.clone())),
                None => gradients[nth].ahead(matrix, rows.clone()),
            })
        });

        band.for_each_piece(columns, &mut |piece| {
            let softmax = softmax.get_or_insert_with(|| {
                copy_rows(query, rows(), scale, query_rows);
                as_columns(query_rows, [count, width], query_columns);
                copy_rows(gradient, rows(), T::of(1.), grad_rows);
                as_columns(grad_rows, [count, value_width], grad_columns);
                copy_rows(out, rows(), T::of(1.), value_rows);
                sums[..count * padded(width)].fill(T::ZERO);
                Softmax::new(&self.norms[matrix * queries..][rows()], [grad_rows, value_rows])
            });
            piece.look_ahead([value, key]);
            let read_often = piece.count > LANES;
            let key_rows = nearby(key, piece.keys.clone(), read_often, key_rows);
            let value_rows = nearby(value, piece.keys.clone(), read_often, value_rows);
            // SAFETY: the rows have the widths of their partners, and the caller's word.
            unsafe {
                band.scores(piece, key_rows, query_columns, weights);
                piece.dots(value_rows, grad_columns, slopes, false);
                softmax.pull_back(&piece.span, [weights, slopes], band.dropout(piece, factors));
                piece.mix_queries(weights, grad_rows, of_values, value_width);
                piece.mix_queries(slopes, query_rows, of_keys, width);
                piece.mix_keys(slopes, key_rows, sums);
                let Some(of_scores) = self.of_scores else { return };
                for query in piece.span.queries.clone().take(piece.count) {
                    let row = (matrix * queries + band.queries.start + query) * keys;
                    let row = of_scores.part(row + piece.keys.start..row + piece.keys.end);
                    for (out, key) in row.iter_mut().zip(piece.span.keys.clone()) {
                        *out = slopes[key * TILE + query];
                    }
                }
            }
        });
        if softmax.is_some() {
            // SAFETY: the caller's word.
            unsafe { gradients[0].update((matrix, rows()), sums, true, move |_| scale) };
        }
    }
}

/// For each query, how forward turned its scores into weights, and the weighted mean of their
/// gradients.
struct Softmax<T> {
    shifts: Line<T>,
    factors: Line<T>,
    means: Line<T>,
}

impl<T: Real> Softmax<T> {
    /// That mean is the dot product of the result and its gradient, which are given as padded `rows`.
    fn new(norms: &[[T; 2]], rows: [&[T]; 2]) -> Self {
        let [mut shifts, mut factors, mut means] = [[[T::ZERO; LANES]; TILE / LANES]; 3];
        let [left, right] = rows.map(|rows| rows.as_chunks::<LANES>().0);
        let len = left.len() / TILE;
        vectorized(
            #[inline(always)]
            || {
                for (query, norm) in norms.iter().enumerate() {
                    let mut sums = [T::ZERO; LANES];
                    for (left, right) in
                        left[query * len..][..len].iter().zip(&right[query * len..])
                    {
                        sums = std::array::from_fn(|lane| sums[lane] + left[lane] * right[lane]);
                    }
                    for half in [8, 4, 2, 1] {
                        (0..half).for_each(|lane| sums[lane] = sums[lane] + sums[lane + half]);
                    }
                    let (group, lane) = (query / LANES, query % LANES);
                    [shifts[group][lane], factors[group][lane]] = *norm;
                    means[group][lane] = sums[0];
                }
            },
        );
        Self { shifts, factors, means }
    }

    /// Turns the scores of `span` into the weights after dropout, and the gradients of those into
    /// the gradients of the scores.
    fn pull_back(&self, span: &Span, tiles: [&mut [T]; 2], dropout: Option<&[Line<T>]>) {
        let [weights, slopes] = tiles.map(|tile| lines(tile, &span.keys));
        with_math(
            #[inline(always)]
            |math| {
                for group in span.groups() {
                    let [shifts, factors, means] =
                        [self.shifts[group], self.factors[group], self.means[group]];
                    for (key, (weights, slopes)) in weights.iter_mut().zip(&mut *slopes).enumerate()
                    {
                        let kept = dropout.map_or([T::of(1.); LANES], |lines| lines[key][group]);
                        let (mut scores, mut gradients) = (weights[group], slopes[group]);
                        for lane in 0..LANES {
                            let weight =
                                math.exp_of_negative(scores[lane] - shifts[lane]) * factors[lane];
                            gradients[lane] = weight * (gradients[lane] * kept[lane] - means[lane]);
                            scores[lane] = weight * kept[lane];
                        }
                        (weights[group], slopes[group]) = (scores, gradients);
                    }
                }
            },
        );
    }
}
