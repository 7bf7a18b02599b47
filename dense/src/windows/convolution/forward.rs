//! The result on the CPU: filters times the rows of a [`Stage`], a band of windows at a time.

use std::ops::Range;

use super::stage::{Band, Bands, Stage, Staged};
use super::{Convolution, even_part, part};
use crate::matmul::{Ahead, LANES, Product, ROWS, Rows, TASK_WORK, with_scratch};
use crate::memory::FirstError;
use crate::simd::vectorized;
use crate::threads::{self, Disjoint};
use crate::windows::lines::copy_lines;
use crate::{Number, Result};

/// The most filters of a task. Their sums over a band stay in the L2 cache.
const FILTERS: usize = 256;

/// The bands of a product with the filters of `of`. With few of those, the overlap of bands counts.
pub(super) fn bands(of: Convolution) -> Bands {
    Bands::new(of, (32768 / of.outputs).clamp(256, 1024))
}

/// How many of its `len` items, each with so many `filters`, a task takes. Any cut gives the same sums.
pub(super) fn share(len: usize, filters: usize, other_cuts: usize) -> usize {
    let wanted = (2 * rayon::current_num_threads()).div_ceil(other_cuts);
    let most = (len * filters / wanted).clamp(FILTERS / 4, FILTERS);
    even_part(len, most / filters, if filters == 1 { ROWS } else { 1 })
}

pub(super) fn run<T: Number>(
    of: Convolution,
    x: &[T],
    filters: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
) -> Result<()> {
    let bands = bands(of);
    let (stage, share) =
        (Stage::new(of, bands, x)?, share(of.outputs, 1, bands.count() * of.groups));
    let (shares, depth, pitch) = (of.outputs.div_ceil(share), of.inputs * of.taps(), bands.pitch());
    let (image_pitch, width) = (of.groups * of.outputs * of.windows(), of.axes[1].count);
    let (out, failure) = (Disjoint::new(out), FirstError::default());

    let per_band = of.groups * shares;
    // The band, the group and the channels of the result.
    let place_of = |task: usize| {
        let (group, own) = (task % per_band / shares, part(task % shares, share, of.outputs));
        (
            bands.at(task / per_band),
            group,
            group * of.outputs + own.start..group * of.outputs + own.end,
        )
    };
    let first = |band: &Band, channel: usize| {
        band.images.start * image_pitch + channel * of.windows() + band.rows.start * width
    };
    let upcoming = |task: usize| {
        let (band, group, channels) = place_of(task);
        let start = out.as_mut_ptr().wrapping_add(first(&band, channels.start));
        let rows = Ahead::of_rows(start, [channels.len(), band.rows.len() * width], of.windows());
        [stage.ahead(&band, group * of.inputs..(group + 1) * of.inputs), rows]
    };
    let convolve = |task: usize, staged: &mut Staged<'_, T>, sums: &mut [T]| {
        let (band, group, channels) = place_of(task);
        let filters = &filters[channels.start * depth..channels.end * depth];
        if let Some(bias) = bias {
            fill_rows(sums, pitch, &bias[channels.clone()]);
        }
        let looks_ahead = share > ROWS && task + 1 < bands.count() * per_band;
        let ahead = if looks_ahead { upcoming(task + 1) } else { [Ahead::NOTHING; 2] };
        let start = first(&band, channels.start);
        let in_place =
            (bands.images == 1).then(|| (out.as_mut_ptr().wrapping_add(start), of.windows()));
        // SAFETY: the band of these channels belongs to this task.
        unsafe {
            stage.multiply((&band, group), filters, staged, (sums, bias.is_some()), in_place, ahead)
        };
        if in_place.is_some() {
            return;
        }
        vectorized(
            #[inline(always)]
            || {
                for image in 0..band.images.len() {
                    let start = start + image * image_pitch;
                    // SAFETY: as above, and such a band has whole planes.
                    let planes = unsafe { out.part(start..start + channels.len() * of.windows()) };
                    for (plane, sums) in planes.chunks_mut(of.windows()).zip(sums.chunks(pitch)) {
                        copy_lines(
                            (plane, width),
                            (&sums[image * width..], [bands.line(), 1]),
                            [bands.rows, width],
                        );
                    }
                }
            },
        );
    };
    let work = (share.max(ROWS) * depth).saturating_mul(pitch);
    threads::for_each_range(bands.count() * per_band, TASK_WORK / work, |tasks| {
        failure.note(with_scratch([stage.len(), share * pitch], |[memory, sums]| {
            let mut staged = Staged::new(memory);
            tasks.for_each(|task| convolve(task, &mut staged, sums));
        }));
    });
    failure.check()
}

/// Fills a row of `pitch` with each of the `numbers`.
fn fill_rows<T: Number>(rows: &mut [T], pitch: usize, numbers: &[T]) {
    vectorized(
        #[inline(always)]
        move || {
            for (row, &number) in rows.chunks_mut(pitch).zip(numbers) {
                row.fill(number);
            }
        },
    );
}

impl<T: Number> Stage<'_, T> {
    /// Writes the product of some `filters` of a `group` with `band` to `out`, or else to `sums`. If
    /// it `adds`, it starts from those. It ends by fetching what is `upcoming`.
    ///
    /// # Safety
    /// `out` is the start and pitch of a row of the band's windows for each filter, which nothing
    /// else uses.
    pub(super) unsafe fn multiply(
        &self,
        (band, group): (&Band, usize),
        filters: &[T],
        staged: &mut Staged<'_, T>,
        (sums, adds): (&mut [T], bool),
        out: Option<(*mut T, usize)>,
        upcoming: [Ahead; 2],
    ) {
        let (Convolution { inputs, .. }, taps, pitch) =
            (self.of, self.of.taps(), self.bands.pitch());
        let (count, windows) =
            (filters.len() / (inputs * taps), band.rows.len() * self.bands.line());
        let sums = (sums[..count * pitch].as_mut_ptr(), pitch);
        let channels = |own: &Range<usize>| group * inputs + own.start..group * inputs + own.end;
        for block in 0..inputs.div_ceil(self.block) {
            let [own, next] = [block, block + 1].map(|nth| part(nth, self.block, inputs));
            self.fill(band, channels(&own), staged);
            let out = out.filter(|_| next.is_empty());
            let width = if out.is_some() { windows } else { windows.next_multiple_of(LANES) };
            let product = Product {
                sizes: [count, width, own.len() * taps],
                a: (filters[own.start * taps..].as_ptr(), Rows::Even(inputs * taps), 1),
                b: (staged.memory.as_ptr(), Rows::Listed(&self.offsets)),
                out: out.unwrap_or(sums),
                start: (adds || block > 0).then_some((sums.0.cast_const(), pitch)),
            };
            let ahead = match next.is_empty() {
                true => upcoming,
                false => {
                    let start = filters[next.start * taps..].as_ptr();
                    let of_filters =
                        Ahead::of_rows(start, [count, next.len() * taps], inputs * taps);
                    [self.ahead(band, channels(&next)), of_filters]
                }
            };
            // SAFETY: the stage has a padded row for each tap, and the caller's word.
            unsafe { product.run(ahead) };
        }
    }
}
