//! The gradient of the filters on the CPU: the rows of a [`Stage`] times the result's gradient.
//!
//! A task sums over some bands, for some inputs and outputs. Each such piece of the bands has its
//! own transposed result, and those are added up in order.

use std::ops::Range;

use super::stage::{Bands, Stage, Staged};
use super::{Convolution, even_part, part};
use crate::matmul::{Ahead, Dots, LANES, Panel, Product, Rows, STRIP, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::simd::vectorized;
use crate::threads::{self, Disjoint};
use crate::windows::lines::copy_lines;
use crate::{Array, Fold, Real, Result, Segments, with_real};

/// The most taps and outputs of a task, whose sums stay in the L2 cache.
const SHARE: [usize; 2] = [576, 128];

/// The tasks to aim for. More serve more threads, and have more results to add up.
const TASKS: usize = 64;

/// The fewest windows in a piece, which pay for its result.
const MIN_PIECE: usize = 1024;

pub(super) fn run(of: Convolution, [x, gradient]: [&Array; 2], out: &mut Array) -> Result<()> {
    let bands = Bands::new(of, if of.outputs < LANES { 1024 } else { 256 });
    let shares =
        [even_part(of.inputs, SHARE[0] / of.taps(), 1), even_part(of.outputs, SHARE[1], LANES)];
    let grid = [of.groups, of.inputs.div_ceil(shares[0]), of.outputs.div_ceil(shares[1])];
    let per_piece: usize = grid.iter().product();
    let pieces = TASKS.div_ceil(per_piece).min((of.batch * of.windows()).div_ceil(MIN_PIECE));
    let pieces = pieces.min(bands.count());
    let depth = of.inputs * of.taps();
    let mut sums = Array::empty(&[pieces, of.groups, depth, of.outputs], x.dtype(), x.device())?;

    with_real!(x.dtype(), T => {
        let (stage, gradient) = (Stage::new(of, bands, x.as_slice::<T>())?, gradient.as_slice());
        let (sums, failure) = (Disjoint::new(sums.as_mut_slice::<T>()), FirstError::default());
        let lens = [stage.len(), shares[1] * bands.pitch(), shares[1].next_multiple_of(STRIP) * bands.pitch()];
        let work = (shares[0] * of.taps() * shares[1].max(4)).saturating_mul(of.batch * of.windows() / pieces);
        threads::for_each_range(pieces * per_piece, TASK_WORK / work.max(1), |tasks| {
            failure.note(with_scratch(lens, |[memory, joined, packed]| {
                let mut task = Task { stage: &stage, gradient, staged: Staged::new(memory), joined, packed };
                for nth in tasks {
                    let (piece, group) = (nth / per_piece, nth / (grid[1] * grid[2]) % of.groups);
                    let inputs = part(nth / grid[2] % grid[1], shares[0], of.inputs);
                    let outputs = part(nth % grid[2], shares[1], of.outputs);
                    let sums = sums.as_mut_ptr().wrapping_add((piece * of.groups + group) * depth * of.outputs);
                    let [first, end] = [piece, piece + 1].map(|piece| piece * bands.count() / pieces);
                    for band in first..end {
                        // SAFETY: these inputs and outputs of this piece and group belong to this task.
                        unsafe { task.add(band, group, [&inputs, &outputs], sums, band > first) };
                    }
                }
            }));
        });
        failure.check()?;
    });
    if pieces > 1 {
        sums = Segments::Even { count: 1, len: pieces }.fold(&sums, Fold::Sum)?;
    }
    *out = sums
        .reshape(&[of.groups, depth, of.outputs])?
        .transpose(1, 2)
        .contiguous()?
        .reshape(out.shape())?;
    Ok(())
}

struct Task<'a, T> {
    stage: &'a Stage<'a, T>,
    gradient: &'a [T],
    staged: Staged<'a, T>,
    /// For the gradient of a band of several images.
    joined: &'a mut [T],
    /// For its transpose.
    packed: &'a mut [T],
}

impl<T: Real> Task<'_, T> {
    /// Writes or `adds` what the `nth` band gives to these inputs and outputs of the `sums` of a `group`.
    ///
    /// # Safety
    /// `sums` is `[inputs, taps, outputs]`, and nothing else uses that part of it.
    unsafe fn add(
        &mut self,
        nth: usize,
        group: usize,
        [inputs, outputs]: [&Range<usize>; 2],
        sums: *mut T,
        adds: bool,
    ) {
        let (stage, of, bands) = (self.stage, self.stage.of, self.stage.bands);
        let (band, next) = (&bands.at(nth), &bands.at((nth + 1) % bands.count()));
        let (windows, width) = (band.rows.len() * bands.line(), of.axes[1].count);
        let image_pitch = of.groups * of.outputs * of.windows();
        let planes = &self.gradient[(group * of.outputs + outputs.start) * of.windows()..];
        let (memory, pitch) = match bands.images {
            1 => {
                (&planes[band.images.start * image_pitch + band.rows.start * width..], of.windows())
            }
            _ => {
                if band.images.len() < bands.images {
                    self.joined.fill(T::ZERO);
                }
                vectorized(
                    #[inline(always)]
                    || {
                        for (nth, out) in
                            self.joined.chunks_mut(bands.pitch()).take(outputs.len()).enumerate()
                        {
                            for (place, image) in band.images.clone().enumerate() {
                                let plane = &planes[image * image_pitch + nth * of.windows()..];
                                copy_lines(
                                    (&mut out[place * width..], bands.line()),
                                    (plane, [width, 1]),
                                    [bands.rows, width],
                                );
                            }
                        }
                    },
                );
                (&*self.joined, bands.pitch())
            }
        };
        let gradient = Panel { memory, shape: [outputs.len(), windows], strides: [pitch, 1] };
        let by_dots = of.outputs < LANES;
        if !by_dots {
            gradient.t().pack(STRIP, self.packed);
        }
        let channels = |first: usize| {
            let [start, end] = [first, first + stage.block].map(|at| at.min(inputs.end));
            group * of.inputs + start..group * of.inputs + end
        };
        for first in inputs.clone().step_by(stage.block) {
            stage.fill(band, channels(first), &mut self.staged);
            let (taps, rows) = (channels(first).len() * of.taps(), Rows::Listed(&stage.offsets));
            let out = sums.wrapping_add(first * of.taps() * of.outputs + outputs.start);
            if by_dots {
                let dots = Dots {
                    sizes: [taps, outputs.len(), windows],
                    a: (self.staged.memory.as_ptr(), rows),
                    b: (memory.as_ptr(), Rows::Even(pitch)),
                    out: (out, [of.outputs, 1]),
                    start: adds.then_some((out.cast_const(), [of.outputs, 1])),
                };
                // SAFETY: both have rows of `windows`, and the caller's word.
                unsafe { dots.run() };
                continue;
            }
            let mut ahead = [stage.ahead(band, channels(first + stage.block)), Ahead::NOTHING];
            if first + stage.block >= inputs.end {
                let start =
                    planes[next.images.start * image_pitch + next.rows.start * width..].as_ptr();
                let rows =
                    Ahead::of_rows(start, [outputs.len(), next.rows.len() * width], of.windows());
                ahead = [stage.ahead(next, channels(inputs.start)), rows];
            }
            for column in (0..outputs.len()).step_by(STRIP) {
                let product = Product {
                    sizes: [taps, STRIP.min(outputs.len() - column), windows],
                    a: (self.staged.memory.as_ptr(), rows, 1),
                    b: (self.packed[column * windows..].as_ptr(), Rows::Even(STRIP)),
                    out: (out.wrapping_add(column), of.outputs),
                    start: None,
                };
                // SAFETY: the strip has a row for each window, and the caller's word.
                unsafe { product.adding(adds).run(ahead) };
                ahead = [Ahead::NOTHING; 2];
            }
        }
    }
}
