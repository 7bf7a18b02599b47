//! Fetches panels bit by bit, so that memory works while a kernel computes.

use bytemuck::Pod;

use super::Panel;
use crate::simd::{CACHE_LINE, prefetch};

/// The cache lines of a panel that are still to be fetched.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    next: *const u8,
    /// Where the present run ends.
    end: *const u8,
    /// The length of a run, and the distance to the next one.
    bytes: usize,
    stride: usize,
    runs: usize,
    per_step: usize,
}

impl Ahead {
    pub(crate) const NOTHING: Self = Self {
        next: std::ptr::null(),
        end: std::ptr::null(),
        bytes: 0,
        stride: 0,
        runs: 0,
        per_step: 0,
    };

    #[inline(always)]
    pub(crate) fn of<T: Pod>(panel: Panel<'_, T>) -> Self {
        let is_by_rows = panel.has_contiguous_rows() && panel.shape[1] > 1;
        let Panel { memory, shape, strides } = if is_by_rows { panel } else { panel.t() };
        if strides[1] == 1 {
            Self::of_rows(memory.as_ptr(), shape, strides[0])
        } else {
            Self::NOTHING
        }
    }

    /// Contiguous rows that lie `pitch` apart.
    #[inline(always)]
    pub(crate) fn of_rows<T>(start: *const T, [runs, len]: [usize; 2], pitch: usize) -> Self {
        let [runs, len] = if pitch == len { [1, runs * len] } else { [runs, len] };
        let (bytes, next) = (len * size_of::<T>(), start.cast::<u8>());
        let (end, stride) = (next.wrapping_add(bytes), pitch * size_of::<T>());
        Self { next, end, bytes, stride, runs, per_step: 0 }
    }

    /// To be fetched in this many `steps`.
    #[inline(always)]
    pub(super) fn spread_over(self, steps: usize) -> Self {
        if self.runs == 0 {
            return self;
        }
        Self { per_step: (self.runs * self.bytes.div_ceil(CACHE_LINE)).div_ceil(steps), ..self }
    }

    #[inline(always)]
    pub(super) fn step(&mut self) {
        for _ in 0..self.per_step {
            if self.runs == 0 {
                return;
            }
            prefetch(self.next);
            self.next = self.next.wrapping_add(CACHE_LINE);
            if self.next >= self.end {
                self.end = self.end.wrapping_add(self.stride);
                (self.next, self.runs) = (self.end.wrapping_sub(self.bytes), self.runs - 1);
            }
        }
    }
}
