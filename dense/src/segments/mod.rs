//! Kernels over consecutive segments of an array's rows.
//!
//! A dense reduction has even segments and a sparse one ragged segments, so both share these.

mod cuda;
mod fold;
mod longest;
mod offsets;
mod scan;
mod softmax;
mod split;
mod tasks;
mod window;

use std::ops::Range;

pub(crate) use cuda::PackedFold;
pub(crate) use fold::fold_run;
pub use offsets::Offsets;
pub use split::Split;
pub use tasks::Task;

/// A split of an array's first dimension into consecutive segments.
#[derive(Clone)]
pub enum Segments {
    /// `count` segments of `len` rows each.
    Even {
        /// The number of segments.
        count: usize,
        /// The rows in each.
        len: usize,
    },
    /// Segments of any lengths.
    Ragged(Offsets),
}

impl Segments {
    /// The number of segments.
    pub fn count(&self) -> usize {
        match self {
            Self::Even { count, .. } => *count,
            Self::Ragged(offsets) => offsets.count(),
        }
    }

    /// The rows in all segments together.
    pub fn total(&self) -> usize {
        match self {
            Self::Even { count, len } => count * len,
            Self::Ragged(offsets) => offsets.total(),
        }
    }

    /// The rows of each of the task's segments, as far as they are the task's.
    #[inline(always)]
    pub(crate) fn spans(&self, task: &Task) -> impl Iterator<Item = Range<usize>> + Clone {
        let (len, bounds) = match self {
            Self::Even { len, .. } => (*len, None),
            Self::Ragged(offsets) => (0, Some(offsets.bounds())),
        };
        let (first, last) = (task.entries.start, task.entries.end);
        let bound = move |segment: usize| {
            bounds.map_or(segment * len, |bounds| bounds[segment] as usize).max(first).min(last)
        };
        task.segments.clone().map(move |segment| bound(segment)..bound(segment + 1))
    }
}

/// Softmax or its logarithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Softmax {
    /// `exp(x) / sum(exp(x))`
    Plain,
    /// Its logarithm.
    Log,
}

/// The elements in each row of `x`.
fn row_width(x: &crate::Array) -> usize {
    x.shape()[1..].iter().product()
}
