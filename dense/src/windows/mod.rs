//! Windows that slide over the planes of images: convolution and pooling.

mod convolution;
mod lines;
mod pooling;

use std::ops::Range;

pub use convolution::Convolution;
pub use pooling::{Pooling, Spans};

use crate::cuda::Launch;

/// How equal windows lie along one dimension. No position, padding included, is beyond an `i32`.
#[derive(Clone, Copy, PartialEq)]
pub struct Axis {
    /// The elements of the input.
    pub size: usize,
    /// The windows.
    pub count: usize,
    /// The taps of a window.
    pub kernel: usize,
    /// From one window to the next.
    pub stride: usize,
    /// From one tap to the next.
    pub dilation: usize,
    /// How far before the input the first window starts.
    pub padding: isize,
}

impl Axis {
    /// Each of `size` elements is a window.
    pub const fn pointwise(size: usize) -> Self {
        Self { size, count: size, kernel: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// Where a `tap` of a `window` lies, which may be outside the input.
    #[inline(always)]
    fn place(self, window: usize, tap: usize) -> isize {
        (window * self.stride + tap * self.dilation) as isize - self.padding
    }

    /// Which of `count` places lie in the input, if they are a stride apart from `first` on.
    fn inside(self, first: isize, count: usize) -> Range<usize> {
        let [start, end] = [0, self.size as isize]
            .map(|bound| ((bound - first).max(0) as usize).div_ceil(self.stride).min(count));
        start..end
    }

    /// Adds this as the next argument of a kernel.
    fn pass_to(self, launch: Launch<'_>) -> Launch<'_> {
        let Self { size, count, kernel, stride, dilation, padding } = self;
        let fields = [size, count, kernel, stride, dilation, padding as usize];
        launch.group("Axis", |launch| fields.into_iter().fold(launch, Launch::int))
    }
}
