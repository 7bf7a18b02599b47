//! A pattern as kernels see it: a matrix that builds its rows and those of its transpose once.

use std::sync::{Arc, OnceLock};

use rushlight_dense::memory::{Footprint, Tally};
use rushlight_dense::{
    Array, Device, Groups, IndexMap, Indices, MAX_ENTRIES, Offsets, Result, ensure, footprint,
    shape,
};

use super::rows::Rows;
use crate::Pattern;

/// Entries with a row and a column each. Its rows and those of its transpose are built on first
/// use and shared by all clones.
#[derive(Clone)]
pub struct Matrix {
    sides: Arc<[Side; 2]>,
    /// Which side are the rows.
    row_side: usize,
}

struct Side {
    positions: Positions,
    /// The positions as a list, once a GPU has asked for that.
    listed: OnceLock<Indices>,
    rows: OnceLock<Rows>,
}

/// Each entry's position along one side of a matrix.
pub(super) enum Positions {
    Listed(IndexMap),
    /// The entries are sorted along this side, and most kernels never need more than this.
    Compressed(Offsets),
}

impl Positions {
    pub(super) fn bound(&self) -> usize {
        match self {
            Self::Listed(map) => map.bound(),
            Self::Compressed(offsets) => offsets.count(),
        }
    }

    fn groups(&self) -> Result<Groups> {
        match self {
            Self::Listed(map) => map.groups().cloned(),
            Self::Compressed(offsets) => Ok(Groups { offsets: offsets.clone(), members: None }),
        }
    }

    fn to_list(&self) -> Result<Indices> {
        match self {
            Self::Listed(map) => Ok(map.sources().clone()),
            Self::Compressed(offsets) => offsets.segment_of_each_entry(),
        }
    }
}

footprint!(Matrix: sides);
footprint!(Side: positions, listed, rows);
impl Footprint for Positions {
    fn tally(&self, tally: &mut Tally) {
        match self {
            Self::Listed(map) => map.tally(tally),
            Self::Compressed(offsets) => offsets.tally(tally),
        }
    }
}

impl Pattern {
    /// The pattern as a matrix whose rows run over `row_dims` and columns over `column_dims`.
    pub fn matrix(&self, row_dims: &[usize], column_dims: &[usize]) -> Result<Matrix> {
        let (owner, rows) = self.view_owner(row_dims);
        let columns = self.view_owner(column_dims).1;
        if rows > columns {
            return Ok(owner.matrix(&columns, &rows)?.t());
        }
        owner.view("matrix", &shape::join(&[&rows, &[usize::MAX], &columns]), || {
            let side = |dims: &[usize]| match owner.offsets_of(dims) {
                Some(offsets) => Ok(Positions::Compressed(offsets)),
                None => owner.positions_in(dims).map(Positions::Listed),
            };
            let sides = [side(&rows)?, side(&columns)?];
            ensure!(
                sides.iter().all(|side| side.bound() < MAX_ENTRIES),
                OutOfMemory,
                "a product with a dense operand takes fewer than {MAX_ENTRIES} rows and columns, \
                 got size {:?}",
                self.shape()
            );
            Ok(Matrix::new(sides))
        })
    }
}

impl Matrix {
    /// From each entry's row and column, whose bounds fit in 32 bits.
    pub(super) fn new(sides: [Positions; 2]) -> Self {
        let side = |positions| Side { positions, listed: OnceLock::new(), rows: OnceLock::new() };
        Self { sides: Arc::new(sides.map(side)), row_side: 0 }
    }

    /// From each entry's row and column. Entries may repeat and come in any order.
    pub fn of_maps(rows: IndexMap, columns: IndexMap) -> Self {
        let fits = |map: &IndexMap| map.is_total() && map.bound() < MAX_ENTRIES;
        assert!(fits(&rows) && fits(&columns) && rows.targets() == columns.targets());
        Self::new([rows, columns].map(Positions::Listed))
    }

    /// The transpose, with the same entries in the same order.
    pub fn t(&self) -> Self {
        Self { sides: self.sides.clone(), row_side: 1 - self.row_side }
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.sides[self.row_side].positions.bound()
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.sides[1 - self.row_side].positions.bound()
    }

    /// The number of entries.
    pub fn entries(&self) -> usize {
        match &self.sides[0].positions {
            Positions::Listed(map) => map.targets(),
            Positions::Compressed(offsets) => offsets.total(),
        }
    }

    /// The number of entries in each row, as `I32`.
    pub fn row_lengths(&self, device: Device) -> Result<Array> {
        self.rows()?.offsets.lengths(device)
    }

    /// Gives each entry its row.
    pub fn row_map(&self) -> Result<IndexMap> {
        match &self.sides[self.row_side].positions {
            Positions::Listed(map) => Ok(map.clone()),
            Positions::Compressed(_) => Ok(IndexMap::new(self.row_list()?.clone(), self.height())),
        }
    }

    /// Each entry's row. The list is kept, and with it its copy on a GPU.
    pub(super) fn row_list(&self) -> Result<&Indices> {
        let Side { positions, listed, .. } = &self.sides[self.row_side];
        if let Some(list) = listed.get() {
            return Ok(list);
        }
        let list = positions.to_list()?;
        Ok(listed.get_or_init(|| list))
    }

    pub(super) fn rows(&self) -> Result<&Rows> {
        let slot = &self.sides[self.row_side].rows;
        if let Some(rows) = slot.get() {
            return Ok(rows);
        }
        let [own, other] = [self.row_side, 1 - self.row_side].map(|side| &self.sides[side]);
        let rows =
            Rows::new(own.positions.groups()?, other.positions.to_list()?, other.rows.get())?;
        Ok(slot.get_or_init(|| rows))
    }
}
