//! From one layout to another, and new patterns from nothing.

use rushlight_dense::memory::try_with_capacity;
use rushlight_dense::{
    DType, Device, IndexMap, Indices, MAX_ENTRIES, Result, bail, ensure, shape, sort_order,
};

use super::{Entries, Plan, Projection, Transfer};
use crate::pattern::{check_cells, index_dtype_for, unravel};
use crate::{Layout, Pattern};

/// A layout as part of a memo's key.
fn key(layout: Layout) -> [usize; 4] {
    let [height, width] = layout.block().unwrap_or([0, 0]);
    [usize::from(layout.is_compressed()), layout.axes()[0], height, width]
}

impl Pattern {
    /// Moves values that are sorted by the coordinates in `dims` into the order of the entries.
    pub fn unsorting(&self, dims: &[usize]) -> Result<Transfer> {
        self.view("unsorting", dims, || {
            let lists =
                dims.iter().map(|&dim| self.coordinates(dim)).collect::<Result<Vec<_>>>()?;
            let keys: Vec<_> = lists.iter().zip(shape::pick(self.shape(), dims)).collect();
            let order = sort_order(&keys, self.entries())?;
            Ok(order.map_or(Transfer::Same, |order| {
                Transfer::Sum(IndexMap::injective(order, self.entries()))
            }))
        })
    }

    /// The COO pattern of the row-major `positions` in `shape`, which rise.
    pub fn from_positions(positions: &Indices, shape: &[usize]) -> Result<Self> {
        Ok(Self::listing(unravel(positions, shape)?, positions.len(), shape, true))
    }

    /// The pattern in `layout` of distinct positions in any order, from a list for each dimension.
    pub fn arranged(lists: Vec<Indices>, shape: &[usize], layout: Layout) -> Result<Plan> {
        let len = lists[0].len();
        Entries::new(shape, lists, len, DType::I64).arrange(layout)
    }

    /// A COO pattern without entries.
    pub fn empty(shape: &[usize]) -> Result<Self> {
        crate::pattern::check_sizes(shape)?;
        Ok(Self::from_coordinates(vec![Indices::from_slice(&[], 0)?; shape.len()], 0, shape))
    }

    /// The COO pattern of the main diagonal of each matrix of `shape`, at home on `device`.
    pub fn identity(shape: &[usize], device: Device) -> Result<Self> {
        crate::pattern::check_sizes(shape)?;
        let (batch, &[rows, columns]) = shape.split_last_chunk().expect("a matrix");
        let grid = shape::join(&[batch, &[rows.min(columns)]]);
        let len = shape::count(&grid)?;
        let mut lists = unravel(&Indices::range(0..len, device)?, &grid)?;
        lists.push(lists[batch.len()].clone());
        Ok(Self::listing(lists, len, shape, true))
    }

    /// The [identity](Self::identity) of this pattern's shape.
    pub fn main_diagonal(&self) -> Result<Self> {
        self.derive("main diagonal", &[], || Self::identity(self.shape(), self.home()))
    }

    /// The same entries in `layout`, or in the nearest one that can hold them.
    pub fn fit_to(&self, layout: Layout, index_dtype: DType) -> Result<Plan> {
        if layout == self.layout() {
            return Ok(Plan::keeping_values(self.clone()));
        }
        let arguments = shape::join(&[&key(layout), &[index_dtype.size_in_bytes()]]);
        self.derive("fit_to", &arguments, || {
            Entries::of(self)?.shown_as(index_dtype).arrange(layout)
        })
    }

    /// The entries in exactly `layout`, with blocks filled up by stored zeros. With `pad_batches`,
    /// more of those give all matrices of a batch the same count.
    pub fn convert(&self, layout: Layout, pad_batches: bool) -> Result<Plan> {
        if layout == self.layout() || !layout.is_compressed() {
            return self.fit_to(layout, self.index_dtype());
        }
        check_cells(layout, self.shape())?;
        let arguments = shape::join(&[&key(layout), &[usize::from(pad_batches)]]);
        self.derive("convert", &arguments, || {
            if layout.block().is_none() && !pad_batches {
                return compress(&Entries::of(self)?, layout);
            }
            let mut cells = self.cells(layout.cell())?;
            if pad_batches {
                cells = with_equal_batches(&cells)?;
            }
            let [height, width] = layout.cell();
            Indices::check_len(cells.len.saturating_mul(height * width))?;
            let storage = compress(&cells, layout.unblocked())?.pattern.storage().clone();
            let index_dtype = index_dtype_for(self.index_dtype(), self.shape());
            let pattern = Self::new(layout, self.shape().into(), index_dtype, storage);
            let places = pattern.locate(&self.all_coordinates()?, self.entries())?;
            let transfer = Transfer::Sum(IndexMap::injective(places, pattern.entries()));
            Ok(Plan { pattern, transfer })
        })
    }

    /// The cells of this size that hold an entry, in row-major order.
    fn cells(&self, cell: [usize; 2]) -> Result<Entries> {
        let mut entries = Entries::of(self)?;
        for (dim, size) in (self.rank() - 2..).zip(cell) {
            entries.divide(dim, size)?;
        }
        Entries::of(&Projection::of(&entries.lists, entries.len, &entries.shape)?.pattern)
    }
}

fn compress(entries: &Entries, layout: Layout) -> Result<Plan> {
    let (shape, [lines, _]) = (&entries.shape, check_cells(layout, &entries.shape)?);
    ensure!(
        shape[..shape.len() - 2].iter().product::<usize>().saturating_mul(lines) < MAX_ENTRIES,
        OutOfMemory,
        "size {shape:?} needs more pointers than the limit of {MAX_ENTRIES}; use the COO layout"
    );
    let Some(plan) = entries.try_compress(layout)? else {
        bail!(
            Layout,
            "the matrices of this batch store different numbers of entries, which a compressed \
             layout can't hold; use `sparse::pad_batches`, or the COO layout"
        );
    };
    Ok(plan)
}

/// The row-major `cells`, plus the first free ones of each matrix that has fewer than the fullest.
/// The host works them out.
fn with_equal_batches(cells: &Entries) -> Result<Entries> {
    let (batch, &[_, columns]) = cells.shape.split_last_chunk().expect("a matrix");
    let pattern = Pattern::listing(cells.lists.clone(), cells.len, &cells.shape, true)
        .to_device(Device::Cpu)?;
    let matrices = pattern.positions_in(&shape::others(batch.len(), &[]))?;
    let offsets = &matrices.groups()?.offsets;
    let nnz = (0..offsets.count()).map(|matrix| offsets.span(matrix).len()).max().unwrap_or(0);
    let len = nnz.saturating_mul(offsets.count());
    Indices::check_len(len)?;

    let lists = pattern.all_coordinates()?;
    let at = [lists[batch.len()].ints(), lists[batch.len() + 1].ints()];
    let mut places = try_with_capacity(len)?;
    for matrix in 0..offsets.count() {
        let stored = offsets.span(matrix).map(|cell| at.map(|list| list.at(cell)));
        places.extend(stored.clone());
        let mut stored = stored.peekable();
        let every = (0..).map(|position: usize| [position / columns, position % columns]);
        let free = every.filter(|place| stored.next_if_eq(place).is_none());
        places.extend(free.take(nnz - offsets.span(matrix).len()));
    }
    let matrices = Indices::from_fn(len, offsets.count(), |cell| cell / nnz)?;
    let mut lists = unravel(&matrices, batch)?;
    for (axis, &size) in cells.shape[batch.len()..].iter().enumerate() {
        lists.push(Indices::from_fn(len, size, |cell| places[cell][axis])?);
    }
    let lists = lists.iter().map(|list| list.to_device(cells.home())).collect::<Result<_>>()?;
    Ok(Entries::new(&cells.shape, lists, len, DType::I64))
}
