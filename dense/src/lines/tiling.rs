//! Cuts the matrix of a pass into tiles.

use std::ops::Range;

use crate::threads::{self, GRAIN};

/// The elements in a window: an AVX-512 vector of `f32`.
pub(super) const WINDOW: usize = 16;

/// The rows that a fold of columns takes at once. More store the totals less often, and read more
/// streams than the hardware follows.
pub(super) const STRIP: usize = 8;

/// The most columns and rows in a tile. They bound how many terms are added one after another.
const TILE: [usize; 2] = [2048, 256];

pub(super) struct Tile {
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// Its place among the tiles, down and across.
    pub(super) place: [usize; 2],
}

/// A cut of a matrix into tiles, which depends on nothing but its shape.
pub(super) struct Tiling {
    shape: [usize; 2],
    tile: [usize; 2],
    pub(super) counts: [usize; 2],
}

impl Tiling {
    pub(super) fn of(shape @ [height, width]: [usize; 2]) -> Self {
        let [columns, rows] = TILE;
        if height <= 4 * STRIP && width <= columns {
            return Self { shape, tile: shape, counts: [1, 1] };
        }
        let columns = width.div_ceil(width.div_ceil(columns)).next_multiple_of(WINDOW);
        let rows = (GRAIN / columns).clamp(4 * STRIP, rows);
        let counts = [height.div_ceil(rows), width.div_ceil(columns)];
        Self { shape, tile: [rows, columns], counts }
    }

    pub(super) fn for_each(&self, is_shared: bool, body: &(dyn Fn(&Tile) + Sync)) {
        let run = |nth: usize| {
            let place = [nth / self.counts[1], nth % self.counts[1]];
            let [rows, columns] = [0, 1].map(|dim| {
                let first = place[dim] * self.tile[dim];
                first..self.shape[dim].min(first + self.tile[dim])
            });
            body(&Tile { rows, columns, place });
        };
        let tiles = self.counts[0] * self.counts[1];
        if is_shared { threads::for_each(tiles, run) } else { (0..tiles).for_each(run) }
    }
}
