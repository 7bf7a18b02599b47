//! A dense product, computed only at a pattern's entries.

use pulp::{Simd, WithSimd};
use rushlight_dense::simd::{self, CACHE_LINE, prefetch};
use rushlight_dense::threads::Disjoint;
use rushlight_dense::{Array, Device, Number, Result, Task, with_number};

use super::{AHEAD, Matrix};

/// The most of a row to prefetch. On longer rows the hardware takes over.
const PREFETCH_BYTES: usize = 8 * CACHE_LINE;

impl Matrix {
    /// `out[e, h] = sum of a[i, h, :] * b[j, h, :]` for each entry `e` at `(i, j)`.
    ///
    /// The operands have one dtype and device.
    pub fn sddmm(&self, a: &Array, b: &Array) -> Result<Array> {
        let &[height, heads, head_width] = a.shape() else { panic!("a is [rows, heads, width]") };
        assert!(height == self.height() && b.shape() == [self.width(), heads, head_width]);
        let (shape, dtype) = ([self.entries(), heads], a.dtype().widened());
        if self.entries() * heads * head_width == 0 {
            return Array::zeros(&shape, a.dtype(), a.device());
        }
        if a.device() != Device::Cpu {
            return super::cuda::sddmm(self, a, b);
        }

        let rows = self.rows()?;
        let mut result = Array::empty(&shape, dtype, a.device())?;
        let (left, right) = (a.packed(dtype)?, b.packed(dtype)?);
        let prefetches = rows.needs_prefetch(&right);
        with_number!(dtype, T => {
            let out = Disjoint::new(result.as_mut_slice::<T>());
            rows.segments().for_each_task(heads * head_width, |task| {
                let kernel = Kernel::<T> {
                    bounds: rows.offsets.bounds(),
                    columns: rows.columns.narrow(),
                    a: left.as_slice(),
                    b: right.as_slice(),
                    heads,
                    head_width,
                    prefetches,
                    task,
                    // SAFETY: each entry belongs to one task.
                    out: unsafe { out.part(task.entries.start * heads..task.entries.end * heads) },
                };
                simd::dispatch(head_width * size_of::<T>(), kernel);
            });
        });
        rows.unsort_values(result.to_dtype(a.dtype())?)
    }
}

struct Kernel<'a, T> {
    bounds: &'a [i32],
    columns: &'a [i32],
    a: &'a [T],
    b: &'a [T],
    heads: usize,
    head_width: usize,
    prefetches: bool,
    task: &'a Task,
    out: &'a mut [T],
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let lanes = T::lanes::<S>();
        match (self.head_width / lanes, self.head_width % lanes) {
            (1, 0) => self.run::<S, 1>(simd),
            (2, 0) => self.run::<S, 2>(simd),
            (4, 0) => self.run::<S, 4>(simd),
            (8, 0) => self.run::<S, 8>(simd),
            _ => self.run::<S, 0>(simd),
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// `VECTORS` is a head's width in vectors, so that its loop unrolls, or 0 for any width.
    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize>(self, simd: S) {
        let Self { bounds, columns, a, b, heads, task, out, .. } = self;
        let head_width = if VECTORS == 0 { self.head_width } else { VECTORS * T::lanes::<S>() };
        let width = heads * head_width;
        let prefetched = match self.prefetches {
            true => PREFETCH_BYTES.min(width * size_of::<T>()),
            false => 0,
        };
        let mut entry = task.entries.start;
        let mut out = out.as_mut_ptr();
        for row in task.segments.clone() {
            let left = a[row * width..][..width].as_ptr();
            let end = task.entries.end.min(bounds[row + 1] as usize);
            // SAFETY: entries are below the length of `columns`, and columns below the rows of `b`
            // (see `Rows`). `out` has a place for each head of each of the task's entries.
            unsafe {
                let row_of =
                    |entry: usize| b.as_ptr().add(*columns.get_unchecked(entry) as usize * width);
                while entry < end {
                    let ahead = row_of((entry + AHEAD).min(columns.len() - 1)).cast::<u8>();
                    let mut offset = 0;
                    while offset < prefetched {
                        prefetch(ahead.add(offset));
                        offset += CACHE_LINE;
                    }
                    let right = row_of(entry);
                    for start in (0..heads).map(|head| head * head_width) {
                        *out = dot(simd, left.add(start), right.add(start), head_width);
                        out = out.add(1);
                    }
                    entry += 1;
                }
            }
        }
    }
}

/// # Safety
/// `a` and `b` point to `len` elements each.
#[inline(always)]
unsafe fn dot<S: Simd, T: Number>(simd: S, a: *const T, b: *const T, len: usize) -> T {
    let lanes = T::lanes::<S>();
    // SAFETY: the caller's word; no read goes past `len`.
    unsafe {
        let load = |from: *const T, at: usize| from.add(at).cast::<T::Vector<S>>().read_unaligned();
        let (mut even, mut odd, mut at) = (T::ZERO.splat(simd), T::ZERO.splat(simd), 0);
        while at + 2 * lanes <= len {
            even = T::mul_add_lanes(simd, load(a, at), load(b, at), even);
            odd = T::mul_add_lanes(simd, load(a, at + lanes), load(b, at + lanes), odd);
            at += 2 * lanes;
        }
        if len >= 2 * lanes {
            even = T::mul_add_lanes(simd, T::from_scalar(1.into()).splat(simd), odd, even);
        }
        if at + lanes <= len {
            even = T::mul_add_lanes(simd, load(a, at), load(b, at), even);
            at += lanes;
        }
        (at..len).fold(T::sum_lanes(simd, even), |sum, at| sum.plus((*a.add(at)).times(*b.add(at))))
    }
}
