//! Where a product's kernel writes its rows.

use bytemuck::Pod;
use rushlight_dense::simd::{self, CACHE_LINE};
use rushlight_dense::threads::Grid;

/// A larger result is written past the caches: it would only push the dense operand out of them.
const STREAMED_BYTES: usize = 16 << 20;

/// The same for a result that is written in panels, whose lines the hardware does not fetch ahead.
const STREAMED_PANEL_BYTES: usize = 4 << 20;

/// Some columns of a task's rows of the result.
pub(super) struct Output<'a, T> {
    rows: Grid<'a, T>,
    is_large: bool,
}

impl<'a, T> Output<'a, T> {
    /// `rows` are part of a result of this `[height, width]`.
    pub(super) fn new(rows: Grid<'a, T>, [height, width]: [usize; 2]) -> Self {
        let limit = if rows.shape()[1] < width { STREAMED_PANEL_BYTES } else { STREAMED_BYTES };
        Self { rows, is_large: height * width * size_of::<T>() > limit }
    }

    #[inline(always)]
    fn finish(&self) {
        if self.is_large {
            simd::finish_streaming();
        }
    }

    /// A writer of the `N` vectors at these `places` among the columns, which rise.
    #[inline(always)]
    pub(super) fn tile<V: Pod, const N: usize>(&mut self, places: [usize; N]) -> Writer<V, N> {
        // This tile may overlap the one before.
        self.finish();
        let size = size_of::<T>();
        let span = (places[N - 1] - places[0]) * size + size_of::<V>();
        assert!(places[0] * size + span <= self.rows.shape()[1] * size);
        let (first, pitch) = self.rows.as_mut_ptr();
        let (start, pitch) = (first.addr() + places[0] * size, pitch * size);
        // Streaming a part of a line is slow, unless the next row supplies the rest at once.
        let unit = if span == pitch { size_of::<V>() } else { CACHE_LINE };
        let is_dense = span == N * size_of::<V>();
        let streams = self.is_large && is_dense && (start | span | pitch).is_multiple_of(unit);
        Writer { next: first.cast(), pitch, offsets: simd::array_of(|v| places[v] * size), streams }
    }
}

/// Writes a tile of each row in turn.
pub(super) struct Writer<V, const N: usize> {
    next: *mut V,
    pitch: usize,
    offsets: [usize; N],
    streams: bool,
}

impl<V: Pod, const N: usize> Writer<V, N> {
    /// # Safety
    /// The [`Output`] has another row.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, vectors: [V; N]) {
        // SAFETY: `Output::tile` has checked the places within a row, and their alignment.
        unsafe {
            if self.streams {
                (0..N).for_each(|v| simd::stream(self.next.byte_add(self.offsets[v]), vectors[v]));
            } else {
                (0..N)
                    .for_each(|v| self.next.byte_add(self.offsets[v]).write_unaligned(vectors[v]));
            }
        }
        self.next = self.next.wrapping_byte_add(self.pitch);
    }
}

impl<T> Drop for Output<'_, T> {
    fn drop(&mut self) {
        self.finish();
    }
}
