//! Sparse times dense.
//!
//! A result row is built in registers, a *tile* of up to eight vectors at a time, and stored once.
//! The last vector of a row overlaps the one before it, so any width needs only whole vectors.

use half::{bf16, f16};
use pulp::{Simd, WithSimd};
use rushlight_dense::simd::{self, CACHE_LINE};
use rushlight_dense::threads::{self, Grid};
use rushlight_dense::{Array, Backend, DType, Number, Result, Stored, Task, with_number};

use super::Matrix;
use super::banded::Banded;
use super::output::Output;
use super::panels::{Major, Panel, Panels};
use super::reader::Reader;
use super::rows::Rows;

/// Vectors in a tile: enough independent sums to keep two FMA units busy, within 16 registers.
const TILE: usize = 8;

/// From this mean length of its rows on, a task with a narrow tile unrolls its loop.
const LONG_ROW: usize = 32;

impl Matrix {
    /// `out[i, h, :] = bias[h, :] + sum of values[e, h] * x[j, h, :]` over the entries `e` at `(i, j)`.
    ///
    /// All operands have one dtype and device. A result that is wanted by columns has `bias[i]`.
    pub fn spmm(
        &self,
        values: &Array,
        x: &Array,
        bias: Option<&Array>,
        major: Major,
    ) -> Result<Array> {
        let &[columns, heads, head_width] = x.shape() else {
            panic!("x is [columns, heads, width]")
        };
        assert!(columns == self.width() && values.shape() == [self.entries(), heads]);
        let shape = [self.height(), heads, head_width];
        if shape.contains(&0) {
            return Array::empty(&shape, x.dtype(), x.device());
        }
        match x.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return super::cuda::spmm(self, values, x, bias, major),
        }

        let (rows, dtype) = (self.rows()?, x.dtype().widened());
        let (weights, step) = (rows.weights(values, dtype)?, rows.panel_width(x));
        let bias = bias.map(|bias| bias.packed(dtype)).transpose()?;
        let (result, ()) = with_number!(dtype, T => Panels::<T>::build(shape, (x.dtype(), major), |panels| {
            threads::for_each_part(head_width.div_ceil(step), |panel| {
                let part = x.narrow(2, panel * step, step.min(head_width - panel * step));
                let columns = panel * step..panel * step + heads * part.shape()[2];
                let bias = bias.as_ref().map(|bias| bias.as_slice());
                // SAFETY: panels share no column.
                unsafe { panels.fill(columns, bias, |panel| rows.multiply(&weights, &part, panel)) }
            })
        }))?;
        Ok(result)
    }
}

impl Rows {
    /// Fills the panel with the product of the [`weights`](Self::weights) and `x`.
    pub(super) fn multiply<T: Number>(
        &self,
        (values, value_step): &(Array, usize),
        x: &Array,
        Panel { rows: out, bias, whole }: Panel<'_, T>,
    ) -> Result<()> {
        let &[rows, heads, head_width] = x.shape() else { panic!("x is [rows, heads, width]") };
        let (bounds, columns) = (self.offsets.bounds(), self.columns.narrow());
        let (values, value_step) = (values.as_slice(), *value_step);
        if let Some(height) = self.band_height.filter(|_| value_step == 1) {
            let x = x.packed(T::DTYPE)?;
            Banded { height, bounds, columns, values, x: x.as_slice(), bias }.run(out);
            return Ok(());
        }
        // Widening an element each time that it is read pays if wide rows would miss the cache, or
        // if it is seldom read.
        let stays_narrow = x.dtype().is_float()
            && x.is_contiguous()
            && heads == 1
            && (self.needs_prefetch(x) || columns.len() < 2 * rows);
        let x = x.packed(if stays_narrow { x.dtype() } else { T::DTYPE })?;
        let prefetches = self.needs_prefetch(&x);
        let operands = Operands {
            bounds,
            columns,
            values,
            value_step,
            x: &x,
            bias,
            heads,
            head_width,
            prefetches,
        };
        let kernel = |task: &Task, out: Grid<'_, T>| operands.run(task, Output::new(out, whole));
        self.segments().reduce_into_grid(out, kernel, T::plus)
    }
}

#[derive(Clone, Copy)]
struct Operands<'a, T> {
    bounds: &'a [i32],
    columns: &'a [i32],
    values: &'a [T],
    /// From one entry's values to the next one's.
    value_step: usize,
    /// Contiguous, and of `T` or of a narrower float.
    x: &'a Array,
    bias: Option<&'a [T]>,
    heads: usize,
    head_width: usize,
    prefetches: bool,
}

impl<T: Number> Operands<'_, T> {
    fn run(mut self, task: &Task, out: Output<'_, T>) {
        // Only the first piece of a long row starts from the bias.
        if task.entries.start != self.bounds[task.segments.start] as usize {
            self.bias = None;
        }
        let kernel = Kernel { operands: self, task, out };
        if const { T::DTYPE.is_float() } {
            simd::dispatch(self.head_width * size_of::<T>(), kernel);
        } else {
            kernel.with_simd(pulp::Scalar);
        }
    }
}

struct Kernel<'a, T> {
    operands: Operands<'a, T>,
    task: &'a Task,
    out: Output<'a, T>,
}

impl<T: Number> WithSimd for Kernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let Operands { heads, head_width, .. } = self.operands;
        assert!(head_width >= T::lanes::<S>());
        let vectors = heads * head_width.div_ceil(T::lanes::<S>());
        if const { matches!(T::DTYPE, DType::F32) } {
            match self.operands.x.dtype() {
                DType::F16 => return self.narrow_tiles::<S, f16>(simd, vectors),
                DType::BF16 => return self.narrow_tiles::<S, bf16>(simd, vectors),
                _ => {}
            }
        }
        let is_long = self.task.entries.len() >= LONG_ROW * self.task.segments.len();
        let mut first = 0;
        while first < vectors {
            let left = vectors - first;
            first += match (heads, left.div_ceil(left.div_ceil(TILE))) {
                (1, 1) if is_long => self.tile::<S, T, 1, false, true>(simd, first),
                (1, 2) if is_long => self.tile::<S, T, 2, false, true>(simd, first),
                (1, 1) => self.tile::<S, T, 1, false, false>(simd, first),
                (1, 2) => self.tile::<S, T, 2, false, false>(simd, first),
                (1, 3) => self.tile::<S, T, 3, false, false>(simd, first),
                (1, 4) => self.tile::<S, T, 4, false, false>(simd, first),
                (1, 5) => self.tile::<S, T, 5, false, false>(simd, first),
                (1, 6) => self.tile::<S, T, 6, false, false>(simd, first),
                (1, 7) => self.tile::<S, T, 7, false, false>(simd, first),
                (1, _) => self.tile::<S, T, 8, false, false>(simd, first),
                _ if left >= 8 => self.tile::<S, T, 8, true, false>(simd, first),
                _ if left >= 4 => self.tile::<S, T, 4, true, false>(simd, first),
                _ if left >= 2 => self.tile::<S, T, 2, true, false>(simd, first),
                _ => self.tile::<S, T, 1, true, false>(simd, first),
            };
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Computes all `vectors` of one head from rows of `X`, with few kinds of tile.
    #[inline(always)]
    fn narrow_tiles<S: Simd, X: Stored>(&mut self, simd: S, vectors: usize) {
        let mut first = 0;
        while first < vectors {
            first += match vectors - first {
                1 => self.tile::<S, X, 1, false, false>(simd, first),
                2 | 3 => self.tile::<S, X, 2, false, false>(simd, first),
                4..8 => self.tile::<S, X, 4, false, false>(simd, first),
                _ => self.tile::<S, X, 8, false, false>(simd, first),
            };
        }
    }

    /// Computes `N` vectors of each of the task's rows, from vector `first` on. Returns `N`.
    #[inline(always)]
    fn tile<S: Simd, X: Stored, const N: usize, const HEADS: bool, const LONG: bool>(
        &mut self,
        simd: S,
        first: usize,
    ) -> usize {
        let Operands {
            bounds,
            columns,
            values,
            value_step,
            x,
            bias,
            heads,
            head_width,
            prefetches,
        } = self.operands;
        let (lanes, width) = (T::lanes::<S>(), heads * head_width);
        let per_head = head_width.div_ceil(lanes);
        let (mut head, mut place) = ([0; N], [0; N]);
        for v in 0..N {
            // Spelled out for one head, so that the compiler sees constant distances.
            (head[v], place[v]) = if HEADS || v == N - 1 {
                let (head, nth) = ((first + v) / per_head, (first + v) % per_head);
                (head, head * head_width + (nth * lanes).min(head_width - lanes))
            } else {
                (0, (first + v) * lanes)
            };
        }
        let covered = place[0]..place[N - 1] + lanes;
        let reader = Reader::new((x.as_slice::<X>(), width), covered, columns, &self.task.entries);
        let mut start = [T::ZERO.splat(simd); N];
        if let Some(bias) = bias {
            for v in 0..N {
                start[v] =
                    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&bias[place[v]..][..lanes]));
            }
        }

        let mut entry = self.task.entries.start;
        let ends = &bounds[self.task.segments.start + 1..=self.task.segments.end];
        let mut writer = self.out.tile(place);
        for &end in ends {
            let end = self.task.entries.end.min(end as usize);
            // A long row takes turns between two sums, so as not to wait for the entry before.
            let (mut sums, mut others) = (start, [T::ZERO.splat(simd); N]);
            // SAFETY: entries are below the offsets' total, which is the length of `columns` and
            // the rows of `values`. Columns are below the rows of `x` (see `Rows`), and each place
            // leaves a whole vector within a row of `x`. The output has the task's rows.
            unsafe {
                while entry < end {
                    if prefetches {
                        reader.fetch_ahead(entry, N * lanes * size_of::<X>(), CACHE_LINE);
                    }
                    let (row, weights) =
                        (reader.row(entry), values.as_ptr().add(entry * value_step));
                    for v in 0..N {
                        let weight = (*weights.add(if HEADS { head[v] } else { 0 })).splat(simd);
                        let vector = X::load(row.add(place[v] - place[0]));
                        sums[v] = T::mul_add_lanes(simd, weight, vector, sums[v]);
                    }
                    if LONG {
                        (sums, others) = (others, sums);
                    }
                    entry = if LONG || N > 2 { entry + 1 } else { simd::opaque(entry + 1) };
                }
                if LONG {
                    sums = simd::array_of(|v| T::add_lanes(simd, sums[v], others[v]));
                }
                writer.push(sums);
            }
        }
        N
    }
}
