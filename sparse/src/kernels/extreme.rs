//! The terms that win when a product takes the maximum or minimum in place of the sum.

use rushlight_dense::memory::{FirstError, try_filled};
use rushlight_dense::simd::vectorized;
use rushlight_dense::threads::Disjoint;
use rushlight_dense::{
    Array, Backend, Fold, IndexMap, Indices, Number, Result, shape, with_number,
};

use super::Matrix;

impl Matrix {
    /// For each element of the result of [`spmm`](Self::spmm), the largest or smallest term: which
    /// element of `values` and which of `x` it is the product of. An empty row has none.
    ///
    /// NaN wins, and ties go to the lowest column.
    pub fn extreme_terms(&self, values: &Array, x: &Array, fold: Fold) -> Result<[IndexMap; 2]> {
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return super::cuda::extreme_terms(self, values, x, fold),
        }
        let &[_, heads, head_width] = x.shape() else { panic!("x is [columns, heads, width]") };
        let (rows, width, dtype) = (self.rows()?, heads * head_width, x.dtype().widened());
        let len = shape::count(&[self.height(), width])?;
        let (sorted, packed) = (rows.sort_values(values, dtype)?, x.packed(dtype)?);
        let (columns, failure) = (rows.columns.narrow(), FirstError::default());

        let winners = Indices::build(len, |winners| {
            let winners = Disjoint::new(winners);
            rows.segments().for_each_whole(width, |task| {
                // SAFETY: each row belongs to one task.
                let winners = unsafe { winners.part(task.segments.start * width..task.segments.end * width) };
                with_number!(dtype, T => {
                    let (values, x) = (sorted.as_slice::<T>(), packed.as_slice::<T>());
                    let Some(mut best) = failure.note(try_filled(T::ZERO, head_width)) else { return };
                    let heads_of_rows = task.segments.clone().flat_map(|row| (0..heads).map(move |head| (row, head)));
                    for ((row, head), winners) in heads_of_rows.zip(winners.chunks_exact_mut(head_width.max(1))) {
                        winners.fill(-1);
                        let terms = rows.offsets.span(row).map(|place| {
                            let start = columns[place] as usize * width + head * head_width;
                            (place as i32, values[place * heads + head], &x[start..][..head_width])
                        });
                        vectorized(#[inline(always)] || compete(terms, fold == Fold::Max, &mut best, winners));
                    }
                });
            });
        })?;
        failure.check()?;

        let (winners, order) = (winners.ints(), rows.order.as_ref().map(Indices::ints));
        let map = |bound: usize, source: &(dyn Fn(usize, usize) -> usize + Sync)| {
            let source = |element: usize| match winners.at(element) {
                Indices::NONE => Indices::NONE,
                place => source(place, element % width),
            };
            Ok::<_, rushlight_dense::Error>(IndexMap::partial(
                Indices::from_fn(len, bound, source)?,
                bound,
            ))
        };
        let entry_at = |place: usize| order.map_or(place, |order| order.at(place));
        Ok([
            map(values.numel(), &|place, feature| entry_at(place) * heads + feature / head_width)?,
            map(x.numel(), &|place, feature| columns[place] as usize * width + feature)?,
        ])
    }
}

#[inline(always)]
fn compete<'a, T: Number>(
    terms: impl Iterator<Item = (i32, T, &'a [T])>,
    largest: bool,
    best: &mut [T],
    winners: &mut [i32],
) {
    for (place, weight, x) in terms {
        for ((best, winner), &x) in best.iter_mut().zip(&mut *winners).zip(x) {
            let term = weight.times(x);
            let beats = if largest { term > *best } else { term < *best };
            let wins = (*winner < 0) | beats | (term.is_unordered() & !best.is_unordered());
            (*best, *winner) = if wins { (term, place) } else { (*best, *winner) };
        }
    }
}
