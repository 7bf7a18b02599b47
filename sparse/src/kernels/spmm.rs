//! Sparse times dense.
//!
//! A result row is built in registers, a *tile* of up to eight vectors at a time, and stored once.
//! The last vector of a row overlaps the one before it, so any width needs only whole vectors.

use pulp::{Simd, WithSimd};
use rushlight_dense::simd::{self, CACHE_LINE};
use rushlight_dense::threads::{self, Grid};
use rushlight_dense::{Array, Device, Number, Result, Task, with_number};

use super::Matrix;
use super::banded::Banded;
use super::output::Output;
use super::reader::Reader;

/// Vectors in a tile: enough independent sums to keep two FMA units busy, within 16 registers.
const TILE: usize = 8;

/// From this mean length of its rows on, a task with a narrow tile unrolls its loop.
const LONG_ROW: usize = 32;

impl Matrix {
    /// `out[i, h, :] = bias[h, :] + sum of values[e, h] * x[j, h, :]` over the entries `e` at `(i, j)`.
    ///
    /// All operands have one dtype and device.
    pub fn spmm(&self, values: &Array, x: &Array, bias: Option<&Array>) -> Result<Array> {
        let &[columns, heads, head_width] = x.shape() else {
            panic!("x is [columns, heads, width]")
        };
        assert!(columns == self.width() && values.shape() == [self.entries(), heads]);
        if x.device() != Device::Cpu && self.height() > 0 && heads * head_width > 0 {
            return super::cuda::spmm(self, values, x, bias);
        }
        let dtype = x.dtype().widened();
        let mut out = Array::empty(&[self.height(), heads, head_width], dtype, x.device())?;
        if out.numel() == 0 {
            return out.to_dtype(x.dtype());
        }

        let rows = self.rows()?;
        let (values, value_step) = rows.weights(values, dtype)?;
        let bias = bias.map(|bias| bias.packed(dtype)).transpose()?;
        let (shape @ [height, width], step) =
            ([self.height(), heads * head_width], rows.panel_width(x));
        with_number!(dtype, T => {
            let out = Grid::new(out.as_mut_slice::<T>(), width);
            threads::for_each_part(head_width.div_ceil(step), |panel| {
                let part = x.narrow(2, panel * step, step.min(head_width - panel * step));
                let part = part.packed(dtype)?;
                let columns = panel * step..panel * step + heads * part.shape()[2];
                let operands = Operands::<T> {
                    bounds: rows.offsets.bounds(),
                    columns: rows.columns.narrow(),
                    values: values.as_slice(),
                    value_step,
                    x: part.as_slice(),
                    bias: bias.as_ref().map(|bias| &bias.as_slice()[columns.clone()]),
                    heads,
                    head_width: part.shape()[2],
                    prefetches: rows.needs_prefetch(&part),
                };
                // SAFETY: panels share no column.
                let out = unsafe { out.part(0..height, columns) };
                if let Some(height) = rows.band_height.filter(|_| value_step == 1) {
                    let Operands { bounds, columns, values, x, bias, .. } = operands;
                    Banded { height, bounds, columns, values, x, bias }.run(out);
                    return Ok(());
                }
                let kernel = |task: &Task, out: Grid<'_, T>| operands.run(task, Output::new(out, shape));
                rows.segments().reduce_into_grid(out, kernel, T::plus)
            })?;
        });
        out.to_dtype(x.dtype())
    }
}

#[derive(Clone, Copy)]
struct Operands<'a, T> {
    bounds: &'a [i32],
    columns: &'a [i32],
    values: &'a [T],
    /// From one entry's values to the next one's.
    value_step: usize,
    x: &'a [T],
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
        let is_long = self.task.entries.len() >= LONG_ROW * self.task.segments.len();
        let mut first = 0;
        while first < vectors {
            let left = vectors - first;
            first += match (heads, left.div_ceil(left.div_ceil(TILE))) {
                (1, 1) if is_long => self.tile::<S, 1, false, true>(simd, first),
                (1, 2) if is_long => self.tile::<S, 2, false, true>(simd, first),
                (1, 1) => self.tile::<S, 1, false, false>(simd, first),
                (1, 2) => self.tile::<S, 2, false, false>(simd, first),
                (1, 3) => self.tile::<S, 3, false, false>(simd, first),
                (1, 4) => self.tile::<S, 4, false, false>(simd, first),
                (1, 5) => self.tile::<S, 5, false, false>(simd, first),
                (1, 6) => self.tile::<S, 6, false, false>(simd, first),
                (1, 7) => self.tile::<S, 7, false, false>(simd, first),
                (1, _) => self.tile::<S, 8, false, false>(simd, first),
                _ if left >= 8 => self.tile::<S, 8, true, false>(simd, first),
                _ if left >= 4 => self.tile::<S, 4, true, false>(simd, first),
                _ if left >= 2 => self.tile::<S, 2, true, false>(simd, first),
                _ => self.tile::<S, 1, true, false>(simd, first),
            };
        }
    }
}

impl<T: Number> Kernel<'_, T> {
    /// Computes `N` vectors of each of the task's rows, from vector `first` on. Returns `N`.
    #[inline(always)]
    fn tile<S: Simd, const N: usize, const HEADS: bool, const LONG: bool>(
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
        let reader = Reader::new((x, width), covered, columns, &self.task.entries);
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
                        reader.fetch_ahead(entry, size_of_val(&sums), CACHE_LINE);
                    }
                    let (row, weights) =
                        (reader.row(entry), values.as_ptr().add(entry * value_step));
                    for v in 0..N {
                        let weight = (*weights.add(if HEADS { head[v] } else { 0 })).splat(simd);
                        let vector = row.add(place[v] - place[0]).cast::<T::Vector<S>>();
                        sums[v] = T::mul_add_lanes(simd, weight, vector.read_unaligned(), sums[v]);
                    }
                    if LONG {
                        (sums, others) = (others, sums);
                    }
                    entry = if LONG || N > 2 { entry + 1 } else { simd::opaque(entry + 1) };
                }
                if LONG {
                    sums = std::array::from_fn(|v| T::add_lanes(simd, sums[v], others[v]));
                }
                writer.push(sums);
            }
        }
        N
    }
}
