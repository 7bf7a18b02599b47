//! The forward pass on the CPU. A task takes bands of queries through all their keys.

use super::blocks::Span;
use super::operands::{Target, as_columns, copy_rows, nearby, padded};
use super::scores::{Band, Line, lines};
use super::{Attention, Inputs, OrderedLike, Sizes, TILE};
use crate::matmul::{Ahead, Batch, LANES, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::simd::with_math;
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result, with_real};

/// Fills `out`, and `norms` with each query's largest score and the factor on its exponentials.
pub(super) fn run(
    attention: &Attention,
    inputs: &Inputs,
    out: &mut OrderedLike,
    norms: &mut Array,
) -> Result<()> {
    with_real!(norms.dtype(), T => {
        run_as::<T>(attention, inputs, &Target::new(out), norms.as_mut_slice().as_chunks_mut().0)
    })
}

fn run_as<T: Real>(
    attention: &Attention,
    inputs: &Inputs,
    out: &Target<'_, T>,
    norms: &mut [[T; 2]],
) -> Result<()> {
    let Sizes { matrices, queries, keys, width, value_width } = inputs.sizes();
    let (bands, norms, failure) =
        (queries.div_ceil(TILE), Disjoint::new(norms), FirstError::default());
    let work = padded(queries.min(TILE)).saturating_mul(keys).saturating_mul(width + value_width);
    let [wide, value_wide] = [width, value_width].map(padded);
    let lens = [width, wide, value_wide, value_wide, TILE, TILE].map(|len| len * TILE);
    let operands = [&inputs.query, &inputs.key, &inputs.value].map(Batch::new);

    let attend = |at @ [matrix, _]: [usize; 2], scratch: &mut [&mut [T]; 6]| {
        let [columns, key_rows, value_rows, sums, tile, factors] = scratch;
        let band = Band::new(attention, inputs, at);
        let [query, key, value] = operands.each_ref().map(|x| x.at(matrix));
        band.look_ahead(|matrix, rows| {
            let [query, key, value] =
                operands.each_ref().map(|x| Ahead::of(x.at(matrix).rows(rows.clone())));
            [out.ahead(matrix, rows), value, key, query]
        });
        let count = band.queries.len();
        copy_rows(query, band.queries.clone(), T::of(attention.scale), key_rows);
        as_columns(key_rows, [count, width], columns);
        sums[..count * value_wide].fill(T::ZERO);
        let mut softmax = Softmax::new();

        band.for_each_piece(0..keys.div_ceil(TILE), &mut |piece| {
            piece.look_ahead([value, key]);
            let read_often = piece.count > LANES;
            let keys = nearby(key, piece.keys.clone(), read_often, key_rows);
            // SAFETY: the keys are as long as the queries.
            unsafe { band.scores(piece, keys, columns, tile) };
            let sums_so_far = &mut sums[..count * value_wide];
            let dropout = band.dropout(piece, factors);
            softmax.take_in(&piece.span, tile, dropout, (sums_so_far, value_wide));
            let values = nearby(value, piece.keys.clone(), read_often, value_rows);
            // SAFETY: the values are padded, as the sums are.
            unsafe { piece.mix_keys(tile, values, sums) };
        });

        let rows = matrix * queries + band.queries.start..matrix * queries + band.queries.end;
        // SAFETY: the band's rows belong to this task.
        unsafe {
            let norms = norms.part(rows);
            norms.iter_mut().enumerate().for_each(|(query, norm)| *norm = softmax.norm(query));
            let norms = &*norms;
            out.update((matrix, band.queries), sums, false, move |query| norms[query][1]);
        }
    };
    threads::for_each_range(matrices * bands, TASK_WORK / work, |tasks| {
        failure.note(with_scratch(lens, |mut scratch| {
            tasks.for_each(|task| attend([task / bands, task % bands], &mut scratch));
        }));
    });
    failure.check()
}

/// For each query, the largest score so far, and the sum of the exponentials relative to it.
struct Softmax<T> {
    peaks: Line<T>,
    totals: Line<T>,
}

/// What scores are taken relative to, which must be finite while all are masked.
#[inline(always)]
fn shift_for<T: Real>(peak: T) -> T {
    if peak == T::LOWEST { T::ZERO } else { peak }
}

impl<T: Real> Softmax<T> {
    fn new() -> Self {
        let [peaks, totals] = [T::LOWEST, T::ZERO].map(|start| [[start; LANES]; TILE / LANES]);
        Self { peaks, totals }
    }

    /// Turns the scores of `span` into weights, and brings the rows of `sums` to their scale.
    fn take_in(
        &mut self,
        span: &Span,
        tile: &mut [T],
        dropout: Option<&[Line<T>]>,
        (sums, width): (&mut [T], usize),
    ) {
        let lines = lines(tile, &span.keys);
        with_math(
            #[inline(always)]
            |math| {
                for group in span.groups() {
                    let (old, mut peaks) = (self.peaks[group], self.peaks[group]);
                    // A NaN that this maximum misses still reaches the result through the sum.
                    for line in &*lines {
                        for (peak, &score) in peaks.iter_mut().zip(&line[group]) {
                            *peak = if *peak > score { *peak } else { score };
                        }
                    }
                    let (shifts, mut totals) = (peaks.map(shift_for), [T::ZERO; LANES]);
                    for line in &mut *lines {
                        for lane in 0..LANES {
                            let weight = math.exp_of_negative(line[group][lane] - shifts[lane]);
                            (line[group][lane], totals[lane]) = (weight, totals[lane] + weight);
                        }
                    }
                    let mut fades = [T::ZERO; LANES];
                    for lane in 0..LANES {
                        fades[lane] = math.exp_of_negative(old[lane] - shifts[lane]);
                        totals[lane] = totals[lane] + fades[lane] * self.totals[group][lane];
                    }
                    (self.peaks[group], self.totals[group]) = (peaks, totals);
                    let rows = sums[group * LANES * width..].chunks_exact_mut(width);
                    for (row, fade) in rows.zip(fades).filter(|_| old != [T::LOWEST; LANES]) {
                        for sums in row.as_chunks_mut::<LANES>().0 {
                            *sums = sums.map(|sum| sum * fade);
                        }
                    }
                    for (line, factors) in lines.iter_mut().zip(dropout.unwrap_or_default()) {
                        let (weights, factors) = (line[group], factors[group]);
                        line[group] = std::array::from_fn(|lane| weights[lane] * factors[lane]);
                    }
                }
            },
        );
    }

    /// The shift of a query's scores, and the factor that makes its weights add up to 1, or to 0.
    fn norm(&self, query: usize) -> [T; 2] {
        let [peak, total] = [&self.peaks, &self.totals].map(|line| line.as_flattened()[query]);
        [shift_for(peak), if total == T::ZERO { total } else { T::of(1.) / total }]
    }
}
