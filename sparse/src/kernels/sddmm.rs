//! A dense product, computed only at a pattern's entries.

use parking_lot::Mutex;
use rushlight_dense::pointwise::formulas;
use rushlight_dense::threads::{self, Disjoint, Grid};
use rushlight_dense::{Array, Device, Number, Result, Task, with_number};

use super::Matrix;
use super::dots::{Kernel, Operands};
use super::matrix::Rows;
use super::output::Output;

/// Panels pay for their extra dots only while they stay in or near the L2 cache.
const MAX_PANEL_BYTES: usize = 1 << 20;

/// More entries would take too much memory for the dots of each group and panel.
const MAX_PANEL_ENTRIES: usize = 1 << 20;

/// Panels are dealt out to this many groups, each of which adds up its own dots.
const GROUPS: usize = 4;

impl Matrix {
    /// `out[e, h] = sum of a[i, h, :] * b[j, h, :]` for each entry `e` at `(i, j)`.
    ///
    /// The operands have one dtype and device.
    pub fn sddmm(&self, a: &Array, b: &Array) -> Result<Array> {
        if self.entries() == 0 || a.numel() == 0 {
            return Array::zeros(&[self.entries(), a.shape()[1]], a.dtype(), a.device());
        }
        if a.device() != Device::Cpu {
            return super::cuda::sddmm(self, a, b);
        }
        let rows = self.checked_rows(a, b)?;
        let dots = with_number!(a.dtype().widened(), T => rows.dots::<T>(a, b, None))?;
        rows.unsort_values(dots.to_dtype(a.dtype())?)
    }

    /// [`sddmm(a, b)`](Self::sddmm) and [`spmm(values, b)`](Self::spmm), which read the same rows.
    pub fn sddmm_and_spmm(&self, a: &Array, b: &Array, values: &Array) -> Result<[Array; 2]> {
        if self.entries() == 0 || a.numel() == 0 || a.device() != Device::Cpu {
            return Ok([self.sddmm(a, b)?, self.spmm(values, b, None)?]);
        }
        let (rows, dtype) = (self.checked_rows(a, b)?, a.dtype().widened());
        // Bands have a faster product of their own, and the transpose may have the entries' order.
        if rows.band_height.is_some() {
            return Ok([self.t().sddmm(b, a)?, self.spmm(values, b, None)?]);
        }
        assert!(values.shape() == [self.entries(), a.shape()[1]]);
        let (weights, mut sums) =
            (rows.weights(values, dtype)?, Array::empty(a.shape(), dtype, a.device())?);
        let dots = with_number!(dtype, T => rows.dots_and_sums::<T>(a, b, &weights, &mut sums))?;
        Ok([rows.unsort_values(dots.to_dtype(a.dtype())?)?, sums.to_dtype(a.dtype())?])
    }

    fn checked_rows(&self, a: &Array, b: &Array) -> Result<&Rows> {
        let &[height, heads, head_width] = a.shape() else { panic!("a is [rows, heads, width]") };
        assert!(height == self.height() && b.shape() == [self.width(), heads, head_width]);
        self.rows()
    }
}

/// The weights of the sums with the step from one entry's to the next, where the sums go, and the
/// shape of the result that this is a part of.
type Weighted<'a, T> = (&'a (Array, usize), Grid<'a, T>, [usize; 2]);

impl Rows {
    /// Fills `sums`, and gives the dots in the order of the rows.
    fn dots_and_sums<T: Number>(
        &self,
        a: &Array,
        b: &Array,
        weights: &(Array, usize),
        sums: &mut Array,
    ) -> Result<Array> {
        let &[height, heads, head_width] = a.shape() else { panic!("a is [rows, heads, width]") };
        // Each panel costs a pass over the dots, so these are as wide as a tile.
        let (step, shape) = (2 * self.panel_width(b), [height, heads * head_width]);
        let sums = Grid::new(sums.as_mut_slice::<T>(), shape[1]);
        let is_small = b.shape()[0] * step * size_of::<T>() <= MAX_PANEL_BYTES
            && self.columns.len() <= MAX_PANEL_ENTRIES;
        if step >= head_width || !is_small {
            return self.dots(a, b, Some((weights, sums, shape)));
        }
        let totals = [const { Mutex::new(None) }; GROUPS];
        threads::for_each_part(GROUPS.min(head_width.div_ceil(step)), |group| {
            for first in (group * step..head_width).step_by(GROUPS * step) {
                let columns = first..head_width.min(first + step);
                let [a, b] = [a, b].map(|x| x.narrow(2, first, columns.len()));
                // SAFETY: panels share no column.
                let sums = unsafe { sums.part(0..height, columns) };
                let dots = self.dots(&a, &b, Some((weights, sums, shape)))?;
                let mut total = totals[group].lock();
                *total = Some(added(total.take(), dots)?);
            }
            Ok(())
        })?;
        let mut totals = totals.into_iter().filter_map(Mutex::into_inner);
        let first = totals.next().expect("there are panels");
        totals.try_fold(first, |total, dots| added(Some(total), dots))
    }

    /// The dots in the order of the rows, as `T`.
    fn dots<T: Number>(
        &self,
        a: &Array,
        b: &Array,
        weighted: Option<Weighted<'_, T>>,
    ) -> Result<Array> {
        let (heads, head_width) = (a.shape()[1], a.shape()[2]);
        let mut result = Array::empty(&[self.columns.len(), heads], T::DTYPE, a.device())?;
        let (left, right) = (a.packed(T::DTYPE)?, b.packed(T::DTYPE)?);
        let operands = Operands::<T> {
            bounds: self.offsets.bounds(),
            columns: self.columns.narrow(),
            a: left.as_slice(),
            b: right.as_slice(),
            values: weighted.as_ref().map_or((&[], 0), |((all, step), ..)| (all.as_slice(), *step)),
            heads,
            head_width,
            prefetches: self.needs_prefetch(&right),
        };
        let dots = Disjoint::new(result.as_mut_slice::<T>());
        let run = |task: &Task, sums: Option<Output<'_, T>>| {
            let span = task.entries.start * heads..task.entries.end * heads;
            // SAFETY: each entry belongs to one task.
            Kernel { operands, task, dots: unsafe { dots.part(span) }, sums }.run();
        };
        match weighted {
            None => self.segments().for_each_task(heads * head_width, |task| run(task, None)),
            Some((_, sums, shape)) => self.segments().reduce_into_grid(
                sums,
                |task, out| run(task, Some(Output::new(out, shape))),
                T::plus,
            )?,
        }
        Ok(result)
    }
}

/// The sum of the writable `total`, if there is one, and `dots`.
fn added(total: Option<Array>, dots: Array) -> Result<Array> {
    let Some(mut total) = total else { return Ok(dots) };
    total.update(&formulas::ADD, &[(&dots).into()])?;
    Ok(total)
}
