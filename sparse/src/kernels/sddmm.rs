//! A dense product, computed only at a pattern's entries.

use std::ops::Range;

use parking_lot::Mutex;
use rushlight_dense::pointwise::formulas;
use rushlight_dense::threads::{self, Disjoint};
use rushlight_dense::{Array, Backend, Device, Number, Result, Task, with_number};

use super::Matrix;
use super::banded_dots::{BandedDots, fills_vectors};
use super::dots::{Kernel, Operands};
use super::output::Output;
use super::panels::{Major, Panel, Panels};
use super::rows::{Rows, is_column_major};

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
        match a.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return super::cuda::sddmm(self, a, b),
        }
        let rows = self.checked_rows(a, b)?;
        let dots = with_number!(a.dtype(), T => rows.dots_in_panels::<T>(a, b, None))?;
        rows.unsort_values(dots.to_dtype(a.dtype())?)
    }

    /// [`sddmm(a, b)`](Self::sddmm) and [`spmm(values, b)`](Self::spmm), which read the same rows.
    pub fn sddmm_and_spmm(
        &self,
        a: &Array,
        b: &Array,
        values: &Array,
        major: Major,
    ) -> Result<[Array; 2]> {
        if self.entries() == 0 || a.numel() == 0 || a.device() != Device::Cpu {
            return Ok([self.sddmm(a, b)?, self.spmm(values, b, None, major)?]);
        }
        let (rows, dtype) = (self.checked_rows(a, b)?, a.dtype().widened());
        // Bands share no pass, and the transpose may have the entries' order.
        if rows.band_height.is_some() && !is_column_major(b) {
            return Ok([self.t().sddmm(b, a)?, self.spmm(values, b, None, major)?]);
        }
        let shape = [self.height(), a.shape()[1], a.shape()[2]];
        assert!(values.shape() == [self.entries(), shape[1]]);
        let weights = rows.weights(values, dtype)?;
        let (sums, dots) = with_number!(dtype, T => Panels::<T>::build(shape, (a.dtype(), major), |sums| {
            rows.dots_in_panels(a, b, Some((&weights, sums)))
        }))?;
        Ok([rows.unsort_values(dots.to_dtype(a.dtype())?)?, sums])
    }

    fn checked_rows(&self, a: &Array, b: &Array) -> Result<&Rows> {
        let &[height, heads, head_width] = a.shape() else { panic!("a is [rows, heads, width]") };
        assert!(height == self.height() && b.shape() == [self.width(), heads, head_width]);
        self.rows()
    }
}

/// The weights of the sums, with the step from one entry's to the next.
type Weights<'a> = &'a (Array, usize);

impl Rows {
    /// Gives the dots in the order of the rows, and fills the `sums` if there are any.
    fn dots_in_panels<T: Number>(
        &self,
        a: &Array,
        b: &Array,
        sums: Option<(Weights<'_>, &Panels<'_, T>)>,
    ) -> Result<Array> {
        let &[_, heads, head_width] = a.shape() else { panic!("a is [rows, heads, width]") };
        let of_columns = |columns: Range<usize>| {
            let [a, b] = [a, b].map(|x| x.narrow(2, columns.start, columns.len()));
            let Some((weights, sums)) = sums else { return self.dots::<T>(&a, &b, None) };
            let columns = columns.start..columns.start + heads * columns.len();
            // SAFETY: panels share no column.
            unsafe { sums.fill(columns, None, |panel| self.dots(&a, &b, Some((weights, panel)))) }
        };
        // Each panel costs a pass over the dots, so these are as wide as a tile, or two for bands.
        let widths = if self.band_height.is_some() { &[4, 2][..] } else { &[2] };
        let step = widths.iter().map(|times| times * self.panel_width(b)).find(|&step| {
            step < head_width && b.shape()[0] * step * size_of::<T>() <= MAX_PANEL_BYTES
        });
        let pays =
            self.columns.len() <= MAX_PANEL_ENTRIES && (sums.is_some() || is_column_major(b));
        let Some(step) = step.filter(|_| pays) else { return of_columns(0..head_width) };

        let totals = [const { Mutex::new(None) }; GROUPS];
        threads::for_each_part(GROUPS.min(head_width.div_ceil(step)), |group| {
            for first in (group * step..head_width).step_by(GROUPS * step) {
                let dots = of_columns(first..head_width.min(first + step))?;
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
        weighted: Option<(Weights<'_>, Panel<'_, T>)>,
    ) -> Result<Array> {
        let (heads, head_width) = (a.shape()[1], a.shape()[2]);
        let mut result = Array::empty(&[self.columns.len(), heads], T::DTYPE, a.device())?;
        let (left, right) = (a.packed(T::DTYPE)?, b.packed(T::DTYPE)?);
        let (bounds, columns) = (self.offsets.bounds(), self.columns.narrow());
        let (a, b) = (left.as_slice(), right.as_slice());
        if let Some(height) =
            self.band_height.filter(|_| heads == 1 && fills_vectors::<T>(head_width))
        {
            BandedDots::<T> { height, bounds, columns, a, b, width: head_width }
                .run(result.as_mut_slice());
            weighted.map_or(Ok(()), |(weights, sums)| self.multiply(weights, &right, sums))?;
            return Ok(result);
        }
        let operands = Operands::<T> {
            bounds,
            columns,
            a,
            b,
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
            Some((_, Panel { rows, whole, .. })) => self.segments().reduce_into_grid(
                rows,
                |task, out| run(task, Some(Output::new(out, whole))),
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
