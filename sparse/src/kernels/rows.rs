//! The compressed rows of a matrix, with 32-bit indices, as kernels read them.

use std::sync::OnceLock;

use rushlight_dense::memory::Memo;
use rushlight_dense::simd::{CACHE_LINE, Level, prefetch};
use rushlight_dense::{
    Array, Backend, DType, Device, Groups, Indices, Offsets, Result, Segments, Stamp, footprint,
};

use super::AHEAD;
use super::banded::band_height;

/// Compressed rows. Each column is below the matrix's width; the kernels' `unsafe` rests on that.
pub(super) struct Rows {
    pub(super) offsets: Offsets,
    pub(super) columns: Indices,
    /// The entry at each place, unless that is the place's own number.
    pub(super) order: Option<Indices>,
    /// The place of each entry: the inverse of `order`.
    places: OnceLock<Indices>,
    /// How many neighbouring rows share their columns, as those of blocks do.
    pub(super) band_height: Option<usize>,
    /// Whether most columns follow the one before, as in finite-element matrices.
    has_runs: bool,
    /// The last values that were brought into this order. A fixed graph has the same ones each step.
    sorted_values: Memo<1>,
}

/// Values in the order of the rows, and the stamp of those that they came from.
#[derive(Clone)]
struct Sorted(Stamp, Array);

footprint!(Rows: offsets, columns, order, places);
footprint!(Sorted: 1);

/// Whether the dense operand `x`, `[rows, heads, width]`, has to be transposed before it is read.
pub(super) fn is_column_major(x: &Array) -> bool {
    x.strides()[2] > 1
}

/// Whether most columns follow the one before, judged by a sample.
fn has_runs(columns: &[i32]) -> bool {
    let sample = columns.windows(2).step_by((columns.len() / 4096) | 1);
    sample.clone().filter(|pair| pair[1] - pair[0] == 1).count() > sample.len() / 4 * 3
}

impl Rows {
    /// From the entries of each row and the column of each entry. `transposed` is that matrix's, if built.
    pub(super) fn new(groups: Groups, columns: Indices, transposed: Option<&Self>) -> Result<Self> {
        let Groups { mut offsets, members: order } = groups;
        let mut columns = columns.reordered(order.as_ref())?.narrowed()?;
        let mut places = OnceLock::new();
        // A symmetric pattern keeps one copy, which then also stays in the cache for both passes.
        if let Some(other) = transposed
            && (&other.offsets, &other.columns) == (&offsets, &columns)
        {
            (offsets, columns) = (other.offsets.clone(), other.columns.clone());
            // Each entry then changes places with its mirror image, so the order undoes itself.
            if let (Some(order), None) = (&order, &other.order) {
                places = order.clone().into();
            }
        }
        let is_on_host = [offsets.list(), &columns].iter().all(|list| list.home() == Device::Cpu);
        let band_height = is_on_host.then(|| band_height(&offsets, &columns)).flatten();
        let has_runs = is_on_host && has_runs(columns.narrow());
        Ok(Self {
            has_runs,
            offsets,
            columns,
            order,
            places,
            band_height,
            sorted_values: Memo::new(),
        })
    }

    /// Whether a kernel should fetch the rows of the dense operand `x` ahead. That only costs time
    /// if `x` stays in the L2 cache, or if the hardware sees the order by itself.
    pub(super) fn needs_prefetch(&self, x: &Array) -> bool {
        const CACHED_BYTES: usize = 384 << 10;
        !self.has_runs && x.stored_bytes() > CACHED_BYTES
    }

    /// How many columns of the dense operand `x`, `[rows, heads, width]`, to take at a time.
    ///
    /// A narrow copy of some columns stays in a cache that the whole would not, and its rows don't
    /// crowd into a few cache sets. That pays if rows and columns both have many entries, and the
    /// fewer panels there are, the more it takes.
    pub(super) fn panel_width(&self, x: &Array) -> usize {
        const MIN_ENTRIES: usize = 4096;
        let &[rows, heads, width] = x.shape() else { panic!("x is [rows, heads, width]") };
        // Fewer vectors would spend more on an entry's index and weight than on its row.
        let roomy = (4 * Level::current().vector_bytes()).max(2 * CACHE_LINE);
        // A transposed panel shares the L2 cache with its result's, and with what both come from.
        let is_crowded = is_column_major(x) && rows.max(self.offsets.count()) * roomy > 256 << 10;
        let panel_bytes = if is_crowded { 2 * CACHE_LINE } else { roomy };
        let panel = panel_bytes / x.dtype().widened().size_in_bytes();
        let reads = self.columns.len() / rows.max(self.offsets.count());
        let is_worth_copying = reads >= 8 && reads * (width / panel) >= 80 || is_column_major(x);
        let pays = match width / panel {
            0 | 1 => false,
            2 | 3 => is_worth_copying && !self.has_runs && width.is_multiple_of(panel),
            _ => is_worth_copying,
        };
        if pays && heads == 1 && self.columns.len() >= MIN_ENTRIES { panel } else { width }
    }

    pub(super) fn lookup(&self) -> Lookup<'_> {
        Lookup { bounds: self.offsets.bounds(), columns: self.columns.narrow() }
    }

    pub(super) fn segments(&self) -> Segments {
        Segments::Ragged(self.offsets.clone())
    }

    /// The entries' `values`, contiguous, as `dtype` and in the order of the rows.
    pub(super) fn sort_values(&self, values: &Array, dtype: DType) -> Result<Array> {
        let Some(order) = &self.order else { return Ok(values.packed(dtype)?.into_owned()) };
        if let Some(Sorted(old, sorted)) = self.sorted_values.get("values", &[])
            && (Some(old), sorted.dtype()) == (values.stamp(), dtype)
        {
            return Ok(sorted);
        }
        // Stale values are freed before new ones are allocated.
        self.sorted_values.clear();
        let sorted = order.gather_rows(values)?.to_dtype(dtype)?;
        let Some(stamp) = values.stamp() else { return Ok(sorted) };
        let sorted = Sorted(stamp, sorted);
        self.sorted_values.put("values", &[], &sorted);
        Ok(sorted.1)
    }

    /// The sorted `values` of shape `[entries, heads]`, and the step from one entry's to the next.
    pub(super) fn weights(&self, values: &Array, dtype: DType) -> Result<(Array, usize)> {
        // Values that are all the same, such as the ones of a bare pattern, are read in place.
        Ok(match self.columns.len() > 1 && values.strides()[0] == 0 {
            true => (values.narrow(0, 0, 1).packed(dtype)?.into_owned(), 0),
            false => (self.sort_values(values, dtype)?, values.shape()[1]),
        })
    }

    /// Brings values from the order of the rows back into that of the entries.
    pub(super) fn unsort_values(&self, sorted: Array) -> Result<Array> {
        let Some(order) = &self.order else { return Ok(sorted) };
        match sorted.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return order.scatter_rows(&sorted),
        }
        // Reading at random beats writing at random, where threads fight over cache lines.
        let places = match self.places.get() {
            Some(places) => places,
            None => {
                let places = order.inverse()?;
                self.places.get_or_init(|| places)
            }
        };
        places.gather_rows(&sorted)
    }
}

/// Compressed rows that a kernel visits in the order of a list.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    bounds: &'a [i32],
    columns: &'a [i32],
}

impl<'a> Lookup<'a> {
    #[inline(always)]
    pub(super) fn row(self, row: i32) -> &'a [i32] {
        &self.columns[self.bounds[row as usize] as usize..self.bounds[row as usize + 1] as usize]
    }

    /// Copies `row` to the start of `out`, whose next `SPARE` places it may spoil. Gives its length.
    #[inline(always)]
    pub(super) fn copy_row<const SPARE: usize>(self, row: i32, out: &mut [i32]) -> usize {
        let (start, columns) = (self.bounds[row as usize] as usize, self.row(row));
        match self.columns[start..].first_chunk::<SPARE>().filter(|_| columns.len() <= SPARE) {
            Some(chunk) => out[..SPARE].copy_from_slice(chunk),
            None => out[..columns.len()].copy_from_slice(columns),
        }
        columns.len()
    }

    /// Starts to load rows that `list` names a little after `position`: first where they start,
    /// and later the first lines of their columns and `values`.
    #[inline(always)]
    pub(super) fn fetch_ahead<T>(self, list: &[i32], position: usize, values: &[T]) {
        let Some(&far) = list.get(position + AHEAD) else { return };
        prefetch(self.bounds.as_ptr().wrapping_add(far as usize));
        let start = self.bounds[list[position + AHEAD / 2] as usize] as usize;
        for first in [start, start + CACHE_LINE / 4] {
            prefetch(self.columns.as_ptr().wrapping_add(first));
            if size_of::<T>() > 0 {
                prefetch(values.as_ptr().wrapping_add(first));
            }
        }
    }
}
