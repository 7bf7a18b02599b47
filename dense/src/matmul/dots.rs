//! A product with few columns, as dot products of contiguous rows.

use pulp::{Simd, WithSimd};

use super::Rows;
use super::partial::load_first;
use super::product::dispatch;
use crate::Number;

/// Rows of the left operand that are read side by side.
const GROUP: usize = 4;

/// `out = start + a * b.t()`
#[derive(Clone, Copy)]
pub(crate) struct Dots<'a, T> {
    /// The rows of `a` and of `b`, and their length.
    pub(crate) sizes: [usize; 3],
    pub(crate) a: (*const T, Rows<'a>),
    pub(crate) b: (*const T, Rows<'a>),
    /// With its strides.
    pub(crate) out: (*mut T, [usize; 2]),
    /// Likewise. It may be `out`.
    pub(crate) start: Option<(*const T, [usize; 2])>,
}

impl<T: Number> Dots<'_, T> {
    /// # Safety
    /// The pointers cover the sizes, and nothing else uses the elements of `out`.
    #[inline(never)]
    pub(crate) unsafe fn run(&self) {
        dispatch::<T>(self.sizes[2], Kernel(self));
    }

    /// Computes `N` columns of a group of rows.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and the columns exist.
    #[inline(always)]
    unsafe fn fill<S: Simd, const N: usize>(&self, simd: S, [row, column]: [usize; 2]) {
        let Self { sizes: [rows, _, len], a, b, out, start } = *self;
        let (mut left, mut right, lanes) = ([a.0; GROUP], [b.0; N], T::lanes::<S>());
        for (nth, first) in left.iter_mut().enumerate() {
            // A short group repeats its last row, and drops those results.
            *first = a.0.wrapping_add(a.1.offset((row + nth).min(rows - 1)));
        }
        for (nth, first) in right.iter_mut().enumerate() {
            *first = b.0.wrapping_add(b.1.offset(column + nth));
        }
        let (mut sums, whole) = ([[T::ZERO.splat(simd); N]; GROUP], len / lanes * lanes);
        macro_rules! add_products {
            (|$row:ident| $load:expr) => {
                for across in 0..N {
                    let $row = right[across];
                    let y = $load;
                    for along in 0..GROUP {
                        let $row = left[along];
                        sums[along][across] = T::mul_add_lanes(simd, $load, y, sums[along][across]);
                    }
                }
            };
        }
        // SAFETY: the caller's word.
        unsafe {
            for at in 0..len / lanes {
                add_products!(|row| row.cast::<T::Vector<S>>().add(at).read_unaligned());
            }
            if whole < len {
                add_products!(|row| load_first::<T, T::Vector<S>>(row.add(whole), len - whole));
            }
            let mut totals = [[T::ZERO; N]; GROUP];
            for along in 0..GROUP {
                for across in 0..N {
                    totals[along][across] = T::sum_lanes(simd, sums[along][across]);
                }
            }
            for (row, totals) in (row..rows).zip(totals) {
                for (column, total) in (column..).zip(totals) {
                    let place = |[down, across]: [usize; 2]| row * down + column * across;
                    let sum = start.map_or(total, |start| total.plus(*start.0.add(place(start.1))));
                    *out.0.add(place(out.1)) = sum;
                }
            }
        }
    }
}

struct Kernel<'a, T>(&'a Dots<'a, T>);

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let [rows, columns, _] = self.0.sizes;
        for row in (0..rows).step_by(GROUP) {
            for column in (0..columns).step_by(3) {
                // SAFETY: only `run` comes here, with its caller's word.
                unsafe {
                    match columns - column {
                        1 => self.0.fill::<S, 1>(simd, [row, column]),
                        2 => self.0.fill::<S, 2>(simd, [row, column]),
                        _ => self.0.fill::<S, 3>(simd, [row, column]),
                    }
                }
            }
        }
    }
}
