//! The largest element or the mean of each window of a plane.

mod largest;
mod mean;

use std::ops::Range;

use super::Axis;
use crate::cuda::Launch;
use crate::threads::GRAIN;
use crate::{Array, Result, shape};

const SOURCE: &str = concat!(include_str!("../axis.cuh"), include_str!("pooling.cu"));

/// Which elements the windows of an [`Axis`] take, and what a mean divides by.
#[derive(Clone, Copy, PartialEq)]
pub enum Spans {
    /// Those that the axis says. Only the input's count.
    Even,
    /// Likewise, but the padding counts too.
    Padded,
    /// Windows of about equal length that cover the input. Only its size and their number matter.
    Adaptive,
}

/// Windows with no dilation, each of which has an element of the input.
///
/// Its arrays have a widened dtype, and are planes of elements or of windows. An `I32` can count
/// the elements of a plane. Each method gives its result in the `shape` that it is told.
#[derive(Clone, Copy)]
pub struct Pooling {
    /// Down the planes and across them.
    pub axes: [Axis; 2],
    /// How the windows lie along both.
    pub spans: Spans,
}

impl Pooling {
    fn area(self) -> usize {
        self.axes[0].size * self.axes[1].size
    }

    fn windows(self) -> usize {
        self.axes[0].count * self.axes[1].count
    }

    /// The elements of a `window` along `dim`, and how many a mean counts.
    #[inline(always)]
    fn span(self, dim: usize, window: usize) -> (Range<usize>, usize) {
        let axis @ Axis { size, count, kernel, padding, .. } = self.axes[dim];
        if self.spans == Spans::Adaptive {
            let span = window * size / count..((window + 1) * size).div_ceil(count);
            return (span.clone(), span.len());
        }
        let start = axis.place(window, 0);
        let end = (start + kernel as isize).min(size as isize + padding);
        let span = start.max(0) as usize..size.min(end as usize);
        (
            span.clone(),
            if self.spans == Spans::Padded { (end - start) as usize } else { span.len() },
        )
    }

    /// The windows of a row that lie wholly in the input, if they are short enough to be taken side by side.
    fn inner(self) -> Range<usize> {
        let across @ Axis { count, kernel, .. } = self.axes[1];
        let [first, last] = [0, kernel - 1].map(|tap| across.inside(across.place(0, tap), count));
        let fits = self.spans != Spans::Adaptive && kernel <= 32 && first.start + 4 <= last.end;
        if fits { first.start..last.end } else { 0..0 }
    }

    fn planes_per_task(self) -> usize {
        (GRAIN / self.area().max(self.windows())).max(1)
    }

    /// An array for what comes from `source`, and its number of elements.
    fn result(source: &Array, shape: &[usize]) -> Result<(Array, usize)> {
        Ok((Array::empty(shape, source.dtype(), source.device())?, shape::count(shape)?))
    }

    /// A call with a thread for each of the `len` elements of `out`.
    fn launch<'a>(self, function: &'static str, out: &'a mut Array) -> Launch<'a> {
        let len = out.numel();
        Launch::new(SOURCE, function).output(out).int(len).group("Pooling", |launch| {
            let launch = self.axes.into_iter().fold(launch, |launch, axis| axis.pass_to(launch));
            launch.int(self.spans as usize)
        })
    }
}
