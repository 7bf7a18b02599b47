//! Where a sparse tensor's entries are.

mod check;
mod export;
mod home;
mod locate;
mod memo;
mod views;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub(crate) use check::{check_cells, check_sizes, index_dtype_for};
pub(crate) use locate::{divided, ravel, unravel};
use memo::Memo;
use rushlight_dense::Extent::Below;
use rushlight_dense::memory::{Footprint, Tally};
use rushlight_dense::{DType, Device, Dims, Indices, Offsets, Result, footprint, rule, shape};

use crate::Layout;

static LIVE: AtomicUsize = AtomicUsize::new(0);

/// The number of patterns that exist in this process.
pub fn live_patterns() -> usize {
    LIVE.load(Relaxed)
}

/// The positions of a sparse tensor's entries: checked once, immutable and cheap to clone.
///
/// It serves values on any device, and remembers what kernels and structure ops derive from it.
#[derive(Clone)]
pub struct Pattern(Arc<Inner>);

struct Inner {
    /// Unique, and larger in a younger pattern.
    id: u64,
    layout: Layout,
    shape: Dims,
    index_dtype: DType,
    storage: Storage,
    /// The pattern that this one is the transpose of. That one remembers this one, hence weak.
    transpose_of: Weak<Inner>,
    memo: Memo,
}

#[derive(Clone)]
pub(crate) enum Storage {
    Coordinates {
        /// One for each dimension.
        lists: Vec<Indices>,
        len: usize,
        /// Whether they are in row-major order, without duplicates.
        coalesced: bool,
    },
    /// A *cell* is a block, or one element in a layout without blocks.
    Compressed {
        /// A segment for each row (or column) of cells, through all batches.
        offsets: Offsets,
        /// Each cell's column (or row). They rise within a segment.
        plain: Indices,
        /// The cells in each batch.
        nnz: usize,
    },
}

footprint!(Pattern: 0);
footprint!(Inner: storage);

impl Footprint for Storage {
    fn tally(&self, tally: &mut Tally) {
        match self {
            Self::Coordinates { lists, .. } => lists.tally(tally),
            Self::Compressed { offsets, plain, .. } => {
                offsets.tally(tally);
                plain.tally(tally);
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Relaxed);
    }
}

impl Pattern {
    pub(crate) fn new(layout: Layout, shape: Dims, index_dtype: DType, storage: Storage) -> Self {
        Self::linked(layout, shape, index_dtype, storage, Weak::new())
    }

    fn linked(
        layout: Layout,
        shape: Dims,
        index_dtype: DType,
        storage: Storage,
        transpose_of: Weak<Inner>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        LIVE.fetch_add(1, Relaxed);
        let (id, memo) = (NEXT_ID.fetch_add(1, Relaxed), Memo::default());
        let index_dtype = if layout == Layout::Coo { DType::I64 } else { index_dtype };
        Self(Arc::new(Inner { id, layout, shape, index_dtype, storage, transpose_of, memo }))
    }

    /// Adds the entries of `more` to the end. Both are COO patterns of one dimension and size.
    ///
    /// While nothing else holds this pattern, a run of calls costs what they add.
    pub fn append(&mut self, more: &Self) -> Result<()> {
        Indices::check_len(self.entries() + more.entries())?;
        let (mut list, added) = (self.coordinates(0)?, more.coordinates(0)?);
        let rises = Indices::home_of([&list, &added]) == Device::Cpu
            && list.iter().next_back().zip(added.iter().next()).is_none_or(|(a, b)| a < b);
        let (was_coalesced, len, shape) = (self.is_coalesced(), self.entries(), more.shape());
        // This lets go of the list, which can then grow in place.
        *self = more.clone();
        let appended = list.append(&added);
        let coalesced = was_coalesced && (list.len() == len || rises && more.is_coalesced());
        let storage = Storage::Coordinates { len: list.len(), lists: vec![list], coalesced };
        *self = Self::new(Layout::Coo, shape.into(), DType::I64, storage);
        appended
    }

    /// The transpose of a compressed pattern, on the same index arrays.
    pub(crate) fn sharing_transpose(&self) -> Self {
        let mut shape = self.0.shape.clone();
        shape.swap(self.rank() - 2, self.rank() - 1);
        let (layout, storage) = (self.layout().transposed(), self.storage().clone());
        Self::linked(layout, shape, self.index_dtype(), storage, Arc::downgrade(&self.0))
    }

    /// The pattern with an element in place of each block.
    pub fn of_blocks(&self) -> Self {
        let Some(block) = self.layout().block() else { return self.clone() };
        let mut shape = self.0.shape.clone();
        (0..2).for_each(|axis| shape[self.batch_dim() + axis] /= block[axis]);
        Self::new(self.layout().unblocked(), shape, self.index_dtype(), self.storage().clone())
    }

    /// The pattern that this one was transposed from, if it still exists.
    pub(crate) fn transpose_of(&self) -> Option<Self> {
        self.0.transpose_of.upgrade().map(Self)
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.0.storage
    }

    /// The layout; never `Strided`.
    pub fn layout(&self) -> Layout {
        self.0.layout
    }

    /// The sizes of the batch and sparse dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of batch and sparse dimensions.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of batch dimensions, which only compressed layouts have.
    pub fn batch_dim(&self) -> usize {
        if self.layout().is_compressed() { self.rank() - 2 } else { 0 }
    }

    /// The dtype in which the index arrays are shown.
    pub fn index_dtype(&self) -> DType {
        self.0.index_dtype
    }

    /// PyTorch's count: entries for COO, else the elements or blocks in one batch.
    pub fn nnz(&self) -> usize {
        match self.storage() {
            Storage::Coordinates { len, .. } => *len,
            Storage::Compressed { nnz, .. } => *nnz,
        }
    }

    /// The number of entries, in all batches and blocks.
    pub fn entries(&self) -> usize {
        let [height, width] = self.layout().cell();
        match self.storage() {
            Storage::Coordinates { len, .. } => *len,
            Storage::Compressed { plain, .. } => plain.len() * height * width,
        }
    }

    /// The leading dimensions of the values as users see them: batches, nnz, and a block.
    pub fn values_shape(&self) -> Dims {
        let block = self.layout().block();
        let block = block.as_ref().map_or(&[][..], |block| block);
        shape::join(&[&self.shape()[..self.batch_dim()], &[self.nnz()], block])
    }

    /// Whether no position is stored twice, and COO's entries are in row-major order.
    pub fn is_coalesced(&self) -> bool {
        !matches!(self.storage(), Storage::Coordinates { coalesced: false, .. })
    }

    /// Whether both are the very same pattern, and so share their caches.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Each entry's coordinate in `dim`.
    pub fn coordinates(&self, dim: usize) -> Result<Indices> {
        let (offsets, plain) = match self.storage() {
            Storage::Coordinates { lists, coalesced: true, .. } if dim == 0 => {
                return Ok(lists[0].clone().assume_sorted());
            }
            Storage::Coordinates { lists, .. } => return Ok(lists[dim].clone()),
            Storage::Compressed { offsets, plain, .. } => (offsets, plain),
        };
        let (batch_dim, size, entries) = (self.batch_dim(), self.shape()[dim], self.entries());
        self.view("coordinates", &[dim], || {
            if dim < batch_dim {
                let batches: usize = self.shape()[..=dim].iter().product();
                let each = entries / batches.max(1);
                let batch = rule!([each, size], |entry| entry / each % size).near(self.home());
                return Indices::map(entries, Below(size), batch);
            }
            let (axis, cell) = (dim - batch_dim, self.layout().cell());
            let (area, side, step) = (cell[0] * cell[1], cell[axis], [cell[1], 1][axis]);
            let is_major = axis == self.layout().axes()[0];
            let cells = if is_major { offsets.segment_of_each_entry()? } else { plain.clone() };
            let lines = size / side;
            match (area, is_major && offsets.count() != lines) {
                (1, false) => Ok(cells),
                (1, true) => Indices::map(
                    entries,
                    Below(size),
                    rule!([cells, lines], |entry| cells.at(entry) % lines),
                ),
                _ => {
                    let coordinate = rule!([cells, lines, area, side, step], |entry| {
                        let cell = cells.at(entry / area);
                        (if cell < lines { cell } else { cell % lines }) * side
                            + entry / step % side
                    });
                    Indices::map(entries, Below(size), coordinate)
                }
            }
        })
    }

    /// Each entry's coordinate in each dimension.
    pub fn all_coordinates(&self) -> Result<Vec<Indices>> {
        (0..self.rank()).map(|dim| self.coordinates(dim)).collect()
    }
}
