//! The innermost loops of every dense product: a patch of the result stays in registers, while
//! elements of the left operand are spread over vectors of the right one.

use pulp::{Simd, WithSimd};

use super::Ahead;
use super::partial::{load_first, store_first};
use crate::simd::Level;
use crate::{DType, Number};

/// Rows of a patch. With two vectors each they fill 12 of 16 registers, with four 24 of 32.
pub(crate) const ROWS: usize = 6;

/// The most lanes of any vector. Rows of a right operand are read up to a multiple of this.
pub(crate) const LANES: usize = 16;

/// The most columns in a strip of patches.
pub(crate) const STRIP: usize = 4 * LANES;

/// Where the rows of a matrix start.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    /// This many elements apart.
    Even(usize),
    /// At these offsets.
    Listed(&'a [usize]),
}

impl Rows<'_> {
    #[inline(always)]
    pub(super) fn offset(self, row: usize) -> usize {
        match self {
            Self::Even(pitch) => row * pitch,
            Self::Listed(offsets) => offsets[row],
        }
    }
}

/// Runs `kernel` with vectors that suit rows of this `len`. Fewer kinds than elsewhere, since each
/// is much code.
#[inline(always)]
pub(super) fn dispatch<T: Number>(len: usize, kernel: impl WithSimd<Output = ()>) {
    if const { matches!(T::DTYPE, DType::I64) } {
        return kernel.with_simd(pulp::Scalar);
    }
    match (Level::current(), len * size_of::<T>()) {
        (Level::Portable, _) => kernel.with_simd(pulp::Scalar),
        #[cfg(target_arch = "x86_64")]
        (Level::Avx512(simd), 33..) => Simd::vectorize(simd, kernel),
        #[cfg(target_arch = "x86_64")]
        (Level::Avx512(simd), _) => Simd::vectorize(*simd, kernel),
        #[cfg(target_arch = "x86_64")]
        (Level::Avx2(simd), _) => Simd::vectorize(simd, kernel),
        #[cfg(target_arch = "aarch64")]
        (Level::Neon(simd), _) => Simd::vectorize(simd, kernel),
    }
}

/// Runs `body` with the instructions of `simd`. The bound makes it a plain `FnOnce`: any other
/// closure is called through a shim that is not inlined, and so loses them.
#[inline(always)]
fn compiled_for<S: Simd>(simd: S, body: impl FnOnce()) {
    simd.vectorize(body);
}

/// `out = start + a * b`, for operands that are in the cache.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a, T> {
    /// The rows and columns of the result, and the summed size.
    pub(crate) sizes: [usize; 3],
    /// With the distance between the elements of a row.
    pub(crate) a: (*const T, Rows<'a>, usize),
    pub(crate) b: (*const T, Rows<'a>),
    /// With the distance between its rows.
    pub(crate) out: (*mut T, usize),
    /// Likewise. It may be `out`, or one row with a distance of 0.
    pub(crate) start: Option<(*const T, usize)>,
}

impl<T: Number> Product<'_, T> {
    /// The product that adds to what `out` holds, if it `adds`.
    #[inline(always)]
    pub(crate) fn adding(self, adds: bool) -> Self {
        if adds {
            Self { start: Some((self.out.0.cast_const(), self.out.1)), ..self }
        } else {
            self
        }
    }

    /// Computes the result, and meanwhile fetches what lies `ahead`.
    ///
    /// # Safety
    /// The pointers cover the sizes, and `b` also the columns up to a multiple of [`LANES`]. Nothing
    /// else uses the elements of `out`.
    #[inline(never)]
    pub(crate) unsafe fn run(&self, ahead: [Ahead; 2]) {
        dispatch::<T>(self.sizes[1], Patches(self, ahead));
    }

    /// The columns in a strip of whole patches.
    #[inline(always)]
    pub(super) fn strip_width<S: Simd>() -> usize {
        T::lanes::<S>() * if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
    }

    /// Computes `height` rows from `row` on, in the strip at `column`.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and there are at most [`ROWS`] of them.
    #[inline(never)]
    pub(super) unsafe fn patch<S: Simd>(&self, simd: S, row: usize, height: usize, column: usize) {
        let width = Self::strip_width::<S>().min(self.sizes[1] - column);
        let (at, shape) = ([row, column], [height, width]);
        macro_rules! by_height {
            ($vectors:literal) => {
                match height {
                    5.. => self.fill::<S, ROWS, $vectors>(simd, at, shape),
                    3.. => self.fill::<S, 4, $vectors>(simd, at, shape),
                    2 => self.fill::<S, 2, $vectors>(simd, at, shape),
                    _ => self.fill::<S, 1, $vectors>(simd, at, shape),
                }
            };
        }
        compiled_for(
            simd,
            #[inline(always)]
            // SAFETY: the caller's word.
            move || unsafe {
                match width.div_ceil(T::lanes::<S>()) {
                    4 if const { S::REGISTER_COUNT >= 32 } => by_height!(4),
                    3 if const { S::REGISTER_COUNT >= 32 } => by_height!(3),
                    2 => by_height!(2),
                    _ => by_height!(1),
                }
            },
        );
    }

    /// # Safety
    /// As for [`run`](Self::run), and the patch has at most `R` rows, of which each needs `N` vectors.
    #[inline(always)]
    unsafe fn fill<S: Simd, const R: usize, const N: usize>(
        &self,
        simd: S,
        [row, column]: [usize; 2],
        [height, width]: [usize; 2],
    ) {
        let Self { sizes: [.., depth], a: (a, a_rows, step), b: (b, b_rows), out, start } = *self;
        let mut rows = [a; R];
        for (nth, first) in rows.iter_mut().enumerate() {
            // A short patch repeats its last row, and drops those results.
            *first = a.wrapping_add(a_rows.offset(row + nth.min(height - 1)));
        }
        let (b, mut sums) = (b.wrapping_add(column), [[T::ZERO.splat(simd); N]; R]);
        // SAFETY: the caller's word.
        unsafe {
            match b_rows {
                Rows::Even(pitch) => {
                    for at in 0..depth {
                        add_outer(simd, &mut sums, rows, at * step, b.add(at * pitch));
                    }
                }
                Rows::Listed(offsets) => {
                    for (at, &offset) in offsets[..depth].iter().enumerate() {
                        add_outer(simd, &mut sums, rows, at * step, b.add(offset));
                    }
                }
            }
            let (out, pitch) = (out.0.add(row * out.1 + column), out.1);
            let start = start.map(|(start, pitch)| (start.add(row * pitch + column), pitch));
            if [height, width] != [R, N * T::lanes::<S>()] {
                // A copy, so that the sums above need no address and stay in registers.
                let edge = std::hint::black_box(sums);
                return store_edge(
                    simd,
                    edge.as_flattened(),
                    N,
                    [height, width],
                    (out, pitch),
                    start,
                );
            }
            if let Some((start, pitch)) = start {
                for (row, sums) in sums.iter_mut().enumerate() {
                    let old = start.add(row * pitch).cast::<[T::Vector<S>; N]>().read_unaligned();
                    for v in 0..N {
                        sums[v] = T::add_lanes(simd, sums[v], old[v]);
                    }
                }
            }
            for (row, &sums) in sums.iter().enumerate() {
                out.add(row * pitch).cast::<[T::Vector<S>; N]>().write_unaligned(sums);
            }
        }
    }
}

/// Adds element `at` of each of the `rows` times the vectors at `b`.
///
/// # Safety
/// Those can be read.
#[inline(always)]
unsafe fn add_outer<T: Number, S: Simd, const R: usize, const N: usize>(
    simd: S,
    sums: &mut [[T::Vector<S>; N]; R],
    rows: [*const T; R],
    at: usize,
    b: *const T,
) {
    // SAFETY: the caller's word.
    unsafe {
        let vectors = b.cast::<[T::Vector<S>; N]>().read_unaligned();
        for row in 0..R {
            let factor = (*rows[row].add(at)).splat(simd);
            for v in 0..N {
                sums[row][v] = T::mul_add_lanes(simd, factor, vectors[v], sums[row][v]);
            }
        }
    }
}

/// Writes a part of the `sums`, whose rows have `len` vectors.
///
/// # Safety
/// `out` and `start` cover that part, which reaches into the last vector.
#[inline(never)]
unsafe fn store_edge<T: Number, S: Simd>(
    simd: S,
    sums: &[T::Vector<S>],
    len: usize,
    [height, width]: [usize; 2],
    (out, pitch): (*mut T, usize),
    start: Option<(*const T, usize)>,
) {
    compiled_for(
        simd,
        #[inline(always)]
        move || {
            for vector in 0..len {
                let column = vector * T::lanes::<S>();
                let lanes = T::lanes::<S>().min(width - column);
                for row in 0..height {
                    let mut sum = sums[row * len + vector];
                    // SAFETY: the caller's word.
                    unsafe {
                        if let Some((start, pitch)) = start {
                            sum = T::add_lanes(
                                simd,
                                sum,
                                load_first(start.add(row * pitch + column), lanes),
                            );
                        }
                        store_first(out.add(row * pitch + column), lanes, sum);
                    }
                }
            }
        },
    );
}

/// The rows of the next patch, when so many are `left`. Two patches of four beat six and two.
#[inline(always)]
pub(super) fn next_height(left: usize) -> usize {
    if left == ROWS + 1 || left == ROWS + 2 { 4 } else { left.min(ROWS) }
}

struct Patches<'a, T>(&'a Product<'a, T>, [Ahead; 2]);

impl<T: Number> WithSimd for Patches<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let ([rows, columns, _], width) = (self.0.sizes, Product::<T>::strip_width::<S>());
        let steps = (rows.div_ceil(ROWS) * columns.div_ceil(width)).max(1);
        let [mut first, mut second] = self.1.map(|ahead| ahead.spread_over(steps));
        for column in (0..columns).step_by(width) {
            let mut row = 0;
            while row < rows {
                let height = next_height(rows - row);
                first.step();
                second.step();
                // SAFETY: only `run` comes here, with its caller's word.
                unsafe { self.0.patch(simd, row, height, column) };
                row += height;
            }
        }
    }
}
