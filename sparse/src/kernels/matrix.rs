//! A pattern as kernels see it: compressed rows with 32-bit indices.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rushlight_dense::{Array, DType, Groups, IndexMap, Indices, Offsets, Result, Segments, Stamp};

/// Entries with a row and a column each. Its rows and those of its transpose are built on first
/// use and shared by all clones.
#[derive(Clone)]
pub struct Matrix {
    sides: Arc<[Side; 2]>,
    /// Which side are the rows.
    front: usize,
}

struct Side {
    /// Each entry's position along this side.
    map: IndexMap,
    rows: OnceLock<Rows>,
}

/// Compressed rows. Each column is below the matrix's width; the kernels' `unsafe` rests on that.
pub(super) struct Rows {
    pub(super) offsets: Offsets,
    pub(super) columns: Indices,
    /// The entry at each place, unless that is the place's own number.
    pub(super) order: Option<Indices>,
    /// Whether neighbouring rows share their columns, as those of blocks do.
    pub(super) has_bands: bool,
    /// Whether most columns follow the one before, as in finite-element matrices.
    has_runs: bool,
    /// The last values that were brought into this order. A fixed graph has the same ones each step.
    sorted_values: Mutex<Option<(Stamp, Array)>>,
}

impl Matrix {
    /// From each entry's row and column, whose bounds fit in 32 bits.
    pub(crate) fn new(maps: [IndexMap; 2]) -> Self {
        Self { sides: Arc::new(maps.map(|map| Side { map, rows: OnceLock::new() })), front: 0 }
    }

    /// The transpose, with the same entries in the same order.
    pub fn t(&self) -> Self {
        Self { sides: self.sides.clone(), front: 1 - self.front }
    }

    /// Maps each entry to its row.
    pub fn row_map(&self) -> &IndexMap {
        &self.sides[self.front].map
    }

    /// Maps each entry to its column.
    pub fn column_map(&self) -> &IndexMap {
        &self.sides[1 - self.front].map
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.row_map().bound()
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.column_map().bound()
    }

    /// The number of entries.
    pub fn entries(&self) -> usize {
        self.row_map().targets()
    }

    pub(super) fn rows(&self) -> Result<&Rows> {
        let slot = &self.sides[self.front].rows;
        if let Some(rows) = slot.get() {
            return Ok(rows);
        }
        let Groups { mut offsets, members: order } = self.row_map().groups()?.clone();
        let mut columns = self.column_map().sources().reordered(order.as_ref())?.narrowed()?;
        // A symmetric pattern keeps one copy, which then also stays in the cache for both passes.
        if let Some(other) = self.sides[1 - self.front].rows.get()
            && (&other.offsets, &other.columns) == (&offsets, &columns)
        {
            (offsets, columns) = (other.offsets.clone(), other.columns.clone());
        }
        let is_on_host = [offsets.list(), &columns]
            .iter()
            .all(|list| list.home() == rushlight_dense::Device::Cpu);
        let has_bands = is_on_host && super::banded::has_bands(&offsets, &columns);
        let has_runs = is_on_host && {
            let follows = columns.narrow().windows(2).filter(|pair| pair[1] - pair[0] == 1);
            follows.count() > columns.len() / 4 * 3
        };
        Ok(slot.get_or_init(|| Rows {
            has_runs,
            offsets,
            columns,
            order,
            has_bands,
            sorted_values: Mutex::new(None),
        }))
    }
}

impl Rows {
    /// Whether a kernel should fetch the rows of the dense operand `x` ahead. That only costs time
    /// if `x` stays in the L2 cache, or if the hardware sees the order by itself.
    pub(super) fn needs_prefetch(&self, x: &Array) -> bool {
        const CACHED_BYTES: usize = 512 << 10;
        !self.has_runs && x.stored_bytes() > CACHED_BYTES
    }

    pub(super) fn segments(&self) -> Segments {
        Segments::Ragged(self.offsets.clone())
    }

    /// The entries' `values`, contiguous, as `dtype` and in the order of the rows.
    pub(super) fn sort_values(&self, values: &Array, dtype: DType) -> Result<Array> {
        let Some(order) = &self.order else { return Ok(values.packed(dtype)?.into_owned()) };
        let stamp = values.stamp();
        // Taken out, so that stale values are freed before new ones are allocated.
        let cached = self.sorted_values.lock().take();
        let cached =
            cached.filter(|(old, sorted)| Some(old) == stamp.as_ref() && sorted.dtype() == dtype);
        let sorted = match cached {
            Some((_, sorted)) => sorted,
            None => order.gather_rows(values)?.to_dtype(dtype)?,
        };
        *self.sorted_values.lock() = stamp.map(|stamp| (stamp, sorted.clone()));
        Ok(sorted)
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
        match &self.order {
            Some(order) => order.scatter_rows(&sorted),
            None => Ok(sorted),
        }
    }
}
