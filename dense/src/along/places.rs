//! `gather` and `scatter` straight from a user's index, which is checked as it is read.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;

use super::with_ints;
use crate::dtype::with_bits;
use crate::simd::vectorized;
use crate::threads::{self, Disjoint, GRAIN, for_each_strip, strip_width};
use crate::{Array, DType, Device, Fold, IndexMap, Number, Result, ensure, error, shape};

/// The most `f32` to add one after another. Longer sums are kept in `f64`.
const MAX_TERMS: usize = 4096;

/// For each element of an index on the CPU, a place along one dimension of an array that has the
/// index's other sizes. Cheap to clone.
#[derive(Clone)]
pub struct Places {
    index: Array,
    /// The index, contiguous, and without its repeats over all matrices or all columns.
    list: Array,
    dim: usize,
    /// That of the array along `dim`.
    size: usize,
}

/// How a scattered element combines with what its place holds.
#[derive(Clone, Copy, PartialEq)]
pub enum ScatterOp {
    /// The two are combined.
    Fold(Fold),
    /// It takes the place.
    Replace,
}

/// The index as matrices of `len` rows, and the array as matrices of `size` rows.
#[derive(Clone, Copy)]
struct Matrices<'a, I> {
    list: &'a [I],
    /// From one matrix of the list to the next.
    step: usize,
    /// Whether the list has one place for each whole row.
    has_rows: bool,
    len: usize,
    size: usize,
    width: usize,
}

impl Places {
    /// The places that `index` names among `size` along `dim`.
    pub fn new(index: &Array, dim: usize, size: usize) -> Result<Self> {
        let dtype = index.dtype();
        ensure!(
            matches!(dtype, DType::I32 | DType::I64),
            DType,
            "an index must be i32 or i64, got {dtype}"
        );
        let (mut list, compact) = (index.clone(), index.unexpanded());
        for dims in [0..dim, dim + 1..index.rank()] {
            if compact.shape()[dims.clone()].iter().all(|&size| size == 1) {
                list = dims.fold(list, |list, dim| list.narrow(dim, 0, 1));
            }
        }
        Ok(Self { index: index.clone(), list: list.contiguous()?, dim, size })
    }

    /// The shape of the index.
    pub fn shape(&self) -> &[usize] {
        self.index.shape()
    }

    /// The dimension along which the places lie.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// The shape of the array.
    pub(crate) fn array_shape(&self) -> shape::Dims {
        shape::resized(self.shape(), self.dim, self.size)
    }

    /// The same places as a map of elements in row-major order.
    pub fn to_map(&self) -> Result<IndexMap> {
        IndexMap::from_index_along(&self.index, &self.array_shape(), self.dim)
    }

    fn matrices<'a, I>(&self, list: &'a [I]) -> Matrices<'a, I> {
        let ([_, len, width], size) = (shape::around(self.shape(), self.dim), self.size);
        let [count, _, columns] = shape::around(self.list.shape(), self.dim);
        let step = if count == 1 { 0 } else { len * columns };
        Matrices { list, step, has_rows: columns == 1, len, size, width }
    }

    /// Fails if a kernel met a place that is out of range, and names the first.
    fn check(&self, has_stray: AtomicBool) -> Result<()> {
        if !has_stray.into_inner() {
            return Ok(());
        }
        IndexMap::from_index(&self.list, self.size)?;
        Err(error!(Index, "an index is out of range for size {}", self.size))
    }

    /// The element of `x` at each place.
    pub fn gather(&self, x: &Array) -> Result<Array> {
        assert!(x.shape() == &self.array_shape()[..]);
        let mut out = Array::empty(self.shape(), x.dtype(), Device::Cpu)?;
        if out.numel() == 0 {
            return Ok(out);
        }
        let (x, has_stray) = (x.contiguous()?, AtomicBool::new(false));
        with_ints!(&self.list, list => with_bits!(x.dtype(), T => {
            self.matrices(list).gather::<T>(x.as_slice(), out.as_mut_slice(), &has_stray);
        }));
        self.check(has_stray).map(|()| out)
    }

    /// `base` after each element of `source` has landed on its place, in their order. The result has
    /// the dtype of `base`, which broadcasts to the array's shape.
    pub fn scatter(&self, base: &Array, source: &Array, how: ScatterOp) -> Result<Array> {
        assert!(source.shape() == self.shape());
        let shape = self.array_shape();
        if source.numel() == 0 || shape.contains(&0) {
            return self.check((source.numel() > 0).into()).and_then(|()| base.expand(&shape));
        }
        let is_long = how == ScatterOp::Fold(Fold::Sum) && self.shape()[self.dim] > MAX_TERMS;
        let dtype = if is_long && base.dtype().is_float() { DType::F64 } else { base.dtype() };
        let dtype = dtype.widened();
        let start = if base.is_one_number() { base.unexpanded() } else { base.expand(&shape)? };
        let (start, source) = (start.packed(dtype)?, source.packed(dtype)?);
        let (mut out, has_stray) = (Array::empty(&shape, dtype, Device::Cpu)?, false.into());
        with_ints!(&self.list, list => crate::with_number!(dtype, T => {
            let (all, inputs) = (self.matrices(list), [start.as_slice::<T>(), source.as_slice()]);
            let out = out.as_mut_slice();
            match how {
                ScatterOp::Fold(Fold::Sum) => all.scatter(inputs, out, &has_stray, T::plus),
                ScatterOp::Fold(Fold::Max) => all.scatter(inputs, out, &has_stray, T::larger),
                ScatterOp::Fold(Fold::Min) => all.scatter(inputs, out, &has_stray, T::smaller),
                ScatterOp::Fold(Fold::Product) => all.scatter(inputs, out, &has_stray, T::times),
                ScatterOp::Replace => all.scatter(inputs, out, &has_stray, |_, new| new),
            }
        }));
        self.check(has_stray)?;
        out.to_dtype(base.dtype())
    }
}

impl<I: Copy + Into<i64> + Sync> Matrices<'_, I> {
    #[inline(always)]
    fn place(self, given: I) -> Option<usize> {
        Some(given.into() as usize).filter(|&place| place < self.size)
    }

    fn gather<T: Pod + Send + Sync>(self, x: &[T], out: &mut [T], has_stray: &AtomicBool) {
        let Self { len, size, width, .. } = self;
        threads::for_each_chunk(out, (GRAIN / 2 / width).max(1) * width, |start, mut out| {
            let (mut matrix, mut first) = (start / width / len, start / width % len);
            while !out.is_empty() {
                let (part, rest) = out.split_at_mut(out.len().min((len - first) * width));
                let x = &x[matrix * size * width..][..size * width];
                if self.gather_rows(x, &self.list[matrix * self.step..], first, part).is_none() {
                    return has_stray.store(true, Relaxed);
                }
                (out, matrix, first) = (rest, matrix + 1, 0);
            }
        });
    }

    /// Fills rows of one matrix, from the row `first` on.
    #[inline(always)]
    fn gather_rows<T: Pod>(self, x: &[T], list: &[I], first: usize, out: &mut [T]) -> Option<()> {
        let width = self.width;
        if width == 1 {
            for (out, &given) in out.iter_mut().zip(&list[first..]) {
                *out = *x.get(given.into() as usize)?;
            }
            return Some(());
        }
        for (row, out) in (first..).zip(out.chunks_exact_mut(width)) {
            if self.has_rows {
                out.copy_from_slice(&x[self.place(list[row])? * width..][..width]);
                continue;
            }
            for (column, (out, &given)) in out.iter_mut().zip(&list[row * width..]).enumerate() {
                *out = x[self.place(given)? * width + column];
            }
        }
        Some(())
    }

    /// `start` has one number, or one for each of `out`.
    fn scatter<T: Number>(
        self,
        [start, source]: [&[T]; 2],
        out: &mut [T],
        has_stray: &AtomicBool,
        land: impl Fn(T, T) -> T + Copy + Sync,
    ) {
        let Self { len, size, width, .. } = self;
        let begin = |first: usize, out: &mut [T]| match start {
            [number] => out.fill(*number),
            all => out.copy_from_slice(&all[first..][..out.len()]),
        };
        let (area, work) = (size * width, [source.len() / len / width, len + size, width]);
        // A task with whole matrices starts them itself, which leaves them in its cache.
        let is_whole = strip_width(work) == width;
        if !is_whole {
            threads::for_each_chunk(out, GRAIN, begin);
        }
        let out = Disjoint::new(out);
        for_each_strip(work, &|matrices, columns| {
            if is_whole {
                let first = matrices.start * area;
                // SAFETY: the matrices are this task's.
                begin(first, unsafe { out.part(first..matrices.end * area) });
            }
            let landed = vectorized(
                #[inline(always)]
                || {
                    for matrix in matrices {
                        let source = &source[matrix * len * width..][..len * width];
                        // SAFETY: these columns of the matrix are this task's.
                        unsafe { self.scatter_rows(matrix, &columns, source, out, land) }?;
                    }
                    Some(())
                },
            );
            if landed.is_none() {
                has_stray.store(true, Relaxed);
            }
        });
    }

    /// # Safety
    /// No other task uses these `columns` of that `matrix` in `out`.
    #[inline(always)]
    unsafe fn scatter_rows<T: Number>(
        self,
        matrix: usize,
        columns: &Range<usize>,
        source: &[T],
        out: Disjoint<'_, T>,
        land: impl Fn(T, T) -> T,
    ) -> Option<()> {
        let (width, list) = (self.width, &self.list[matrix * self.step..]);
        let first = matrix * self.size * width + columns.start;
        // SAFETY: the caller's word, for the parts below.
        let part =
            |start: usize, len: usize| unsafe { out.part(first + start..first + start + len) };
        if width == 1 {
            let out = part(0, self.size);
            for (&x, &given) in source.iter().zip(list) {
                let out = out.get_mut(given.into() as usize)?;
                *out = land(*out, x);
            }
            return Some(());
        }
        for (row, source) in source.chunks_exact(width).enumerate() {
            let source = &source[columns.clone()];
            if self.has_rows {
                let out = part(self.place(list[row])? * width, source.len());
                out.iter_mut().zip(source).for_each(|(out, &x)| *out = land(*out, x));
                continue;
            }
            let list = &list[row * width + columns.start..];
            for (column, (&x, &given)) in source.iter().zip(list).enumerate() {
                let out = &mut part(self.place(given)? * width + column, 1)[0];
                *out = land(*out, x);
            }
        }
        Some(())
    }
}
