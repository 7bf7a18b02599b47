//! The gradient of the input on the CPU, as convolutions of the result's with the filters turned round.
//!
//! With a stride of 1, that is all. Otherwise the rows of the input fall into phases, each of which
//! only some vertical taps meet. A phase is one vertical convolution, with a result for each
//! horizontal tap, and those results are added to the elements that the taps met.

use std::ops::Range;

use super::forward::{self, share};
use super::stage::{Band, Patch, Stage, Staged, recurrence};
use super::{Convolution, part};
use crate::matmul::{Ahead, ROWS, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::simd::{prefetch, vectorized};
use crate::threads::{self, Disjoint, GRAIN};
use crate::windows::Axis;
use crate::{Array, Real, Result, with_real};

pub(super) fn run(
    of: Convolution,
    [gradient, filters]: [&Array; 2],
    out: &mut Array,
) -> Result<()> {
    with_real!(out.dtype(), T => {
        let (gradient, out) = (gradient.as_slice::<T>(), out.as_mut_slice::<T>());
        // A result for each horizontal tap also makes more rows out of few inputs.
        if of.axes.iter().any(|axis| axis.stride > 1) || of.inputs < ROWS && of.outputs > ROWS {
            return by_phases(of, gradient, filters, out);
        }
        let axes = of.axes.map(|axis| {
            let padding = ((axis.kernel - 1) * axis.dilation) as isize - axis.padding;
            Axis { size: axis.count, count: axis.size, padding, ..axis }
        });
        let turned = turned::<T>(of, filters, 1, of.taps(), |_, tap| of.taps() - 1 - tap)?;
        let back = Convolution { inputs: of.outputs, outputs: of.inputs, axes, ..of };
        forward::run(back, gradient, turned.as_slice(), None, out)
    })
}

/// The filters as `[groups, inputs, sets, outputs, len]`, where `pick` gives the taps of each set.
fn turned<T: Real>(
    of: Convolution,
    filters: &Array,
    sets: usize,
    len: usize,
    pick: impl Fn(usize, usize) -> usize + Sync,
) -> Result<Array> {
    let Convolution { groups, inputs, outputs, .. } = of;
    if of.taps() == 1 {
        return filters.reshape(&[groups, outputs, inputs])?.transpose(1, 2).contiguous();
    }
    let mut out =
        Array::empty(&[groups, inputs, sets, outputs, len], filters.dtype(), filters.device())?;
    let (filters, row, taps) = (filters.as_slice::<T>(), sets * outputs * len, of.taps());
    let picks: Vec<_> = (0..sets * len).map(|at| pick(at / len, at % len)).collect();
    // Neighbouring inputs go together, since they share cache lines, and so do outputs.
    let together = (GRAIN / row).max(16);
    threads::for_each_chunk(out.as_mut_slice::<T>(), together * row, |start, out| {
        for first in (0..outputs).step_by(8) {
            for (channel, out) in (start / row..).zip(out.chunks_exact_mut(row)) {
                let source =
                    &filters[(channel / inputs * outputs * inputs + channel % inputs) * taps..];
                for output in first..outputs.min(first + 8) {
                    let source = &source[output * inputs * taps..];
                    prefetch(source.as_ptr().wrapping_add(8 * inputs * taps));
                    for set in 0..sets {
                        let out = &mut out[(set * outputs + output) * len..][..len];
                        out.iter_mut()
                            .zip(&picks[set * len..])
                            .for_each(|(out, &tap)| *out = source[tap]);
                    }
                }
            }
        }
    });
    Ok(out)
}

/// The rows of the input that are `first` modulo the stride.
struct Phase<'a, T> {
    first: usize,
    stage: Stage<'a, T>,
    filters: Array,
}

fn by_phases<T: Real>(
    of: Convolution,
    gradient: &[T],
    filters: &Array,
    out: &mut [T],
) -> Result<()> {
    let ([down, across], [period, gap]) = (of.axes, recurrence(of.axes[0]));
    let vertical = |kernel: usize, padding: isize| {
        let (size, count) = (down.count, down.size.div_ceil(down.stride));
        let down = Axis { size, count, kernel, stride: 1, dilation: gap, padding };
        let axes = [down, Axis::pointwise(across.count)];
        Convolution { inputs: of.outputs, outputs: of.inputs * across.kernel, axes, ..of }
    };
    let bands = forward::bands(vertical(1, 0));
    let phase = |tap: usize| {
        let (len, top, stride) =
            ((down.kernel - tap).div_ceil(period), down.place(0, tap), down.stride as isize);
        let stage = Stage::new(
            vertical(len, ((len - 1) * gap) as isize + top.div_euclid(stride)),
            bands,
            gradient,
        )?;
        let pick = |column, nth| (tap + (len - 1 - nth) * period) * across.kernel + column;
        let filters = turned::<T>(of, filters, across.kernel, len, pick)?;
        Ok(Phase { first: top.rem_euclid(stride) as usize, stage, filters })
    };
    let phases = (0..period.min(down.kernel)).map(phase).collect::<Result<Vec<_>>>()?;

    let share = share(of.inputs, across.kernel, bands.count() * of.groups);
    let (shares, pitch, out) = (of.inputs.div_ceil(share), bands.pitch(), Disjoint::new(out));
    let pull_back = |band: &Band,
                     group: usize,
                     own: Range<usize>,
                     memory: &mut [T],
                     sums: &mut [T]| {
        let rows = band.rows.start * down.stride..down.size.min(band.rows.end * down.stride);
        let channels = group * of.inputs + own.start..group * of.inputs + own.end;
        let target = |image: usize, channel: usize| {
            let plane = (image * of.groups * of.inputs + channel) * of.area();
            // SAFETY: these rows of the band's images and channels belong to this task.
            unsafe { out.part(plane + rows.start * across.size..plane + rows.end * across.size) }
        };
        for (nth, Phase { first, stage, filters }) in phases.iter().enumerate() {
            let len = filters.numel() / (of.groups * of.inputs);
            let filters = &filters.as_slice::<T>()[channels.start * len..channels.end * len];
            let mut staged = Staged::new(&mut memory[..stage.len()]);
            // SAFETY: there is no `out`.
            unsafe {
                stage.multiply(
                    (band, group),
                    filters,
                    &mut staged,
                    (sums, false),
                    None,
                    [Ahead::NOTHING; 2],
                )
            };
            let axes = [Axis { size: rows.len(), ..down }, across];
            let patch = |tap| {
                Patch::new(
                    axes,
                    [*first as isize, across.place(0, tap)],
                    band.rows.len(),
                    bands.line(),
                )
            };
            let patches: Vec<_> =
                (0..across.kernel).filter_map(|tap| Some((tap, patch(tap)?))).collect();
            vectorized(
                #[inline(always)]
                || {
                    for (channel, sums) in channels.clone().zip(sums.chunks(across.kernel * pitch))
                    {
                        for (place, image) in band.images.clone().enumerate() {
                            let target = target(image, channel);
                            if nth == 0 {
                                target.fill(T::ZERO);
                            }
                            for (tap, patch) in &patches {
                                patch.add(target, &sums[tap * pitch + place * across.count..]);
                            }
                        }
                    }
                },
            );
        }
    };
    let (per_band, failure) = (of.groups * shares, FirstError::default());
    let work = (share * of.outputs * of.taps()).saturating_mul(pitch * 2);
    let longest = phases.iter().map(|phase| phase.stage.len()).fold(0, usize::max);
    threads::for_each_range(bands.count() * per_band, TASK_WORK / work, |tasks| {
        failure.note(with_scratch([longest, share * across.kernel * pitch], |[memory, sums]| {
            for task in tasks {
                let (band, own) =
                    (bands.at(task / per_band), part(task % shares, share, of.inputs));
                pull_back(&band, task % per_band / shares, own, memory, sums);
            }
        }));
    });
    failure.check()
}
