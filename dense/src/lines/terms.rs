//! What a pass computes from each element, and how a fold combines that.

use crate::Real;
use crate::simd::Math;

/// A way to combine terms: the result for none, and that for two.
pub(super) trait Merge: Copy + Sync {
    fn start<T: Real>(self) -> T;
    fn merge<T: Real>(self, a: T, b: T) -> T;
}

#[derive(Clone, Copy)]
pub(super) struct Sum;

/// The maximum, which may miss a NaN.
#[derive(Clone, Copy)]
pub(super) struct Peak;

impl Merge for Sum {
    #[inline(always)]
    fn start<T: Real>(self) -> T {
        T::ZERO
    }

    #[inline(always)]
    fn merge<T: Real>(self, a: T, b: T) -> T {
        a + b
    }
}

impl Merge for Peak {
    #[inline(always)]
    fn start<T: Real>(self) -> T {
        T::LOWEST
    }

    #[inline(always)]
    fn merge<T: Real>(self, a: T, b: T) -> T {
        if a > b { a } else { b }
    }
}

/// Gives `K` numbers from those of an element, its row and its column.
pub(super) trait Terms<T, const N: usize, const R: usize, const C: usize, const K: usize>:
    Fn(Math, [T; N], [T; R], [T; C]) -> [T; K] + Copy + Sync
{
}

impl<F, T, const N: usize, const R: usize, const C: usize, const K: usize> Terms<T, N, R, C, K>
    for F
where
    F: Fn(Math, [T; N], [T; R], [T; C]) -> [T; K] + Copy + Sync,
{
}

/// A closure as [`Terms`], which is compiled into the loop that calls it.
macro_rules! terms {
    (|$math:pat_param, $elements:pat_param, $of_row:pat_param, $of_column:pat_param| $body:expr) => {
        std::convert::identity(
            #[inline(always)]
            |$math: $crate::simd::Math, $elements: [T; _], $of_row: [T; _], $of_column: [T; _]| {
                $body
            },
        )
    };
}
pub(super) use terms;
