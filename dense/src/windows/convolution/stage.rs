//! Lays a band of the input out so that what each tap meets is one contiguous row.
//!
//! Each horizontal tap gets its own copy, with one element for each window. Vertical taps share
//! those copies: a tap further down starts some lines later. So a product can read the unfolded
//! input in place, from a few times the band's memory and not the kernel's area times as much.

use std::ops::Range;

use super::{Convolution, SMALL_PLANE, even_part, part};
use crate::matmul::{Ahead, LANES, STRIP};
use crate::memory::try_with_capacity;
use crate::simd::vectorized;
use crate::windows::Axis;
use crate::windows::lines::{add_line, copy_line, copy_lines};
use crate::{Number, Result, shape};

/// The taps that are laid out at a time. A strip of them stays in the L1 cache.
const DEPTH: usize = 144;

/// Some rows of windows of some images. Its windows go by row, then by image, then by column.
#[derive(Clone, PartialEq)]
pub(super) struct Band {
    pub(super) images: Range<usize>,
    pub(super) rows: Range<usize>,
}

/// How the windows of a convolution are cut into bands.
#[derive(Clone, Copy)]
pub(super) struct Bands {
    batch: usize,
    /// The rows and columns of windows in a plane.
    counts: [usize; 2],
    /// The places for images in each band. If there are several, it has all their rows.
    pub(super) images: usize,
    pub(super) rows: usize,
}

impl Bands {
    /// Bands of about this many `windows`.
    pub(super) fn new(of: Convolution, windows: usize) -> Self {
        let counts @ [height, width] = of.axes.map(|axis| axis.count);
        let joins = of.windows() < SMALL_PLANE;
        let images = if joins { even_part(of.batch, windows / of.windows(), 1) } else { 1 };
        let (most, whole_strips) = (windows / width, STRIP / gcd(STRIP, width));
        let rows = even_part(height, most, if whole_strips <= most { whole_strips } else { 1 });
        Self { batch: of.batch, counts, images, rows: if images > 1 { height } else { rows } }
    }

    pub(super) fn count(self) -> usize {
        self.batch.div_ceil(self.images) * self.counts[0].div_ceil(self.rows)
    }

    pub(super) fn at(self, nth: usize) -> Band {
        let down = self.counts[0].div_ceil(self.rows);
        let rows = part(nth % down, self.rows, self.counts[0]);
        Band { images: part(nth / down, self.images, self.batch), rows }
    }

    /// The windows in one row of a band.
    pub(super) fn line(self) -> usize {
        self.images * self.counts[1]
    }

    /// From one channel's row of a band's windows to the next, in scratch memory.
    pub(super) fn pitch(self) -> usize {
        spaced(self.rows * self.line())
    }
}

/// Room for `len` elements in an odd number of vectors, so that rows spread over the cache's sets.
fn spaced(len: usize) -> usize {
    (len.div_ceil(LANES) | 1) * LANES
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Taps that are this many apart meet the same elements, from windows that are so many apart.
pub(super) fn recurrence(axis: Axis) -> [usize; 2] {
    [axis.stride, axis.dilation].map(|step| step / gcd(axis.stride, axis.dilation))
}

/// The elements of a plane that one tap meets in some lines of windows.
pub(super) struct Patch {
    /// The first one's place among the windows, and in the plane.
    first: [usize; 2],
    shape: [usize; 2],
    /// From line to line and from column to column, in the plane.
    steps: [usize; 2],
    /// From line to line, among the windows.
    pitch: usize,
}

impl Patch {
    /// For `lines` that lie `pitch` apart, the first of which has the tap at `corner`.
    pub(super) fn new(
        axes: [Axis; 2],
        corner: [isize; 2],
        lines: usize,
        pitch: usize,
    ) -> Option<Self> {
        let [down, across] = axes;
        let (rows, columns) =
            (down.inside(corner[0], lines), across.inside(corner[1], across.count));
        if rows.is_empty() || columns.is_empty() {
            return None;
        }
        let top = (rows.start * down.stride).wrapping_add_signed(corner[0]);
        let left = (columns.start * across.stride).wrapping_add_signed(corner[1]);
        let first = [rows.start * pitch + columns.start, top * across.size + left];
        let (shape, steps) =
            ([rows.len(), columns.len()], [down.stride * across.size, across.stride]);
        Some(match pitch {
            1 => Self { first, shape: [1, shape[0]], steps: [0, steps[0]], pitch: shape[0] },
            _ => Self { first, shape, steps, pitch },
        })
    }

    /// Writes the elements to their windows. Between the lines, it may write zeros.
    #[inline(always)]
    fn copy<T: Number>(&self, plane: &[T], windows: &mut [T], is_alone: bool) {
        let Self { first, shape: [lines, len], steps, pitch } = *self;
        let (windows, plane) = (&mut windows[first[0]..], &plane[first[1]..]);
        if is_alone && steps == [pitch, 1] && pitch - len <= 4 {
            copy_line(&mut windows[..(lines - 1) * pitch + len], plane);
            for gap in len..pitch {
                (0..lines - 1).for_each(|line| windows[line * pitch + gap] = T::ZERO);
            }
            return;
        }
        copy_lines((windows, pitch), (plane, steps), [lines, len]);
    }

    /// Adds what their `windows` hold to the elements.
    #[inline(always)]
    pub(super) fn add<T: Number>(&self, plane: &mut [T], windows: &[T]) {
        let Self { first, shape: [lines, len], steps, pitch } = *self;
        for line in 0..lines {
            let out = &mut plane[first[1] + line * steps[0]..];
            add_line(out, steps[1], &windows[first[0] + line * pitch..][..len]);
        }
    }
}

/// The input of a convolution, and how a block of its channels is laid out.
pub(super) struct Stage<'a, T> {
    pub(super) of: Convolution,
    pub(super) bands: Bands,
    x: &'a [T],
    /// The channels in a block.
    pub(super) block: usize,
    /// The copies for each horizontal tap, and the lines between two taps that share one.
    recurrence: [usize; 2],
    /// From one copy to the next.
    pitch: usize,
    /// Where the row of each tap of each channel starts.
    pub(super) offsets: Vec<usize>,
}

/// A thread's memory for one block.
pub(super) struct Staged<'a, T> {
    pub(super) memory: &'a mut [T],
    /// The rows and the number of images that the zeros in `memory` and the `patches` are for.
    fitted: Option<(Range<usize>, usize)>,
    /// Each with the number of its copy.
    patches: Vec<(usize, Patch)>,
}

impl<'a, T> Staged<'a, T> {
    pub(super) fn new(memory: &'a mut [T]) -> Self {
        Self { memory, fitted: None, patches: Vec::new() }
    }
}

impl<'a, T: Number> Stage<'a, T> {
    pub(super) fn new(of: Convolution, bands: Bands, x: &'a [T]) -> Result<Self> {
        let [down, across] = of.axes;
        let [period, gap] = recurrence(down);
        // Taps that lie further apart than a band is high have nothing to share.
        let period = if gap > bands.rows { down.kernel } else { period.min(down.kernel) };
        let pitch = spaced((bands.rows + (down.kernel - 1) / period * gap) * bands.line());
        let block = even_part(of.inputs, DEPTH.div_ceil(of.taps()), 1);
        shape::count(&[block, across.kernel, period, pitch, size_of::<T>()])?;
        let mut offsets = try_with_capacity(block * of.taps())?;
        for channel in 0..block {
            for row in 0..down.kernel {
                let start = row % period * pitch + row / period * gap * bands.line();
                let copies = channel * across.kernel..(channel + 1) * across.kernel;
                offsets.extend(copies.map(|copy| copy * period * pitch + start));
            }
        }
        Ok(Self { of, bands, x, block, recurrence: [period, gap], pitch, offsets })
    }

    fn channel_len(&self) -> usize {
        self.of.axes[1].kernel * self.recurrence[0] * self.pitch
    }

    /// The elements of a [`Staged`], with room to read whole vectors at its end.
    pub(super) fn len(&self) -> usize {
        self.block * self.channel_len() + LANES
    }

    fn fit(&self, band: &Band, staged: &mut Staged<'_, T>) {
        let ([down, across], [period, gap]) = (self.of.axes, self.recurrence);
        let mut is_full = band.images.len() == self.bands.images;
        staged.patches.clear();
        for copy in 0..across.kernel * period {
            let (row, column) = (copy % period, copy / period);
            let lines = band.rows.len() + (down.kernel - 1 - row) / period * gap;
            let corner = [down.place(band.rows.start, row), across.place(0, column)];
            let patch = Patch::new(self.of.axes, corner, lines, self.bands.line());
            is_full &=
                patch.as_ref().is_some_and(|it| it.shape[0] * it.shape[1] == lines * across.count);
            staged.patches.extend(patch.map(|patch| (copy, patch)));
        }
        if !is_full {
            staged.memory.fill(T::ZERO);
        }
    }

    /// Lays out `band` for at most a block of `channels`, which count through all groups.
    pub(super) fn fill(&self, band: &Band, channels: Range<usize>, staged: &mut Staged<'_, T>) {
        let fitted = Some((band.rows.clone(), band.images.len()));
        if staged.fitted != fitted {
            self.fit(band, staged);
            staged.fitted = fitted;
        }
        let (of, is_alone) = (self.of, self.bands.images == 1);
        vectorized(
            #[inline(always)]
            || {
                for (channel, out) in channels.zip(staged.memory.chunks_mut(self.channel_len())) {
                    for (nth, image) in band.images.clone().enumerate() {
                        let plane =
                            &self.x[(image * of.groups * of.inputs + channel) * of.area()..];
                        for (copy, patch) in &staged.patches {
                            let windows = &mut out[copy * self.pitch + nth * of.axes[1].count..];
                            patch.copy(plane, windows, is_alone);
                        }
                    }
                }
            },
        );
    }

    /// What [`fill`](Self::fill) will read of the first image of `band`, for a block from the first
    /// of these `channels` on.
    pub(super) fn ahead(&self, band: &Band, channels: Range<usize>) -> Ahead {
        let (of, [down, across]) = (self.of, self.of.axes);
        let [top, end] =
            [down.place(band.rows.start, 0), down.place(band.rows.end - 1, down.kernel - 1) + 1]
                .map(|row| row.clamp(0, down.size as isize) as usize);
        // Hardware fetches what is read in order, and rows that no tap meets are not wanted.
        let is_in_order = end - top == down.size && self.bands.images == 1 && of.inputs == 1;
        if is_in_order || end - top > band.rows.len() * down.stride * down.kernel {
            return Ahead::NOTHING;
        }
        let plane = band.images.start * of.groups * of.inputs + channels.start;
        let start = self.x.as_ptr().wrapping_add(plane * of.area() + top * across.size);
        Ahead::of_rows(
            start,
            [channels.len().min(self.block), (end - top) * across.size],
            of.area(),
        )
    }
}
