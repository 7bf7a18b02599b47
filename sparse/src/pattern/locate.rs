//! Finds positions among a pattern's entries.

use rushlight_dense::Extent::{Below, BelowOrNone};
use rushlight_dense::{Device, Indices, MAX_ENTRIES, Offsets, Result, rule, shape};

use super::{Pattern, Storage};

impl Pattern {
    /// For each of `len` positions, the entry of this coalesced pattern that lies there, or
    /// [`Indices::NONE`]. `wanted` has a list of coordinates in range for each dimension.
    pub fn locate(&self, wanted: &[Indices], len: usize) -> Result<Indices> {
        let entries = self.entries();
        let (offsets, plain) = match self.storage() {
            Storage::Compressed { offsets, plain, .. } => (offsets, plain),
            // For so many positions, it pays to find where each row starts.
            Storage::Coordinates { lists, .. }
                if lists.len() == 2
                    && entries.max(self.shape()[0]) / 16 < len
                    && self.shape()[0] < MAX_ENTRIES =>
            {
                let rows = self.positions_in(&[0])?;
                return find_in_lines(&rows.groups()?.offsets, &lists[1], [&wanted[0], &wanted[1]]);
            }
            Storage::Coordinates { lists, .. } => {
                let entry =
                    rule!([lists, entries, wanted], |query| lists.find(entries, &wanted, query));
                return Indices::map(len, BelowOrNone(entries), entry);
            }
        };
        let [(lines, _), (indices, _)] = self.layout().cells_of(wanted, len, self.shape())?;
        let cells = find_in_lines(offsets, plain, [&lines, &indices])?;
        let Some((places, area)) = self.layout().places_in_cells(wanted)? else { return Ok(cells) };
        let entry = rule!([cells, area, places], |query| {
            let cell = cells.at(query);
            if cell == NONE { NONE } else { cell * area + places.at(query) }
        });
        Indices::map(len, BelowOrNone(entries), entry)
    }
}

/// Where each of the `indices` lies among the `plain` ones of its line, if it does.
fn find_in_lines(
    offsets: &Offsets,
    plain: &Indices,
    [lines, indices]: [&Indices; 2],
) -> Result<Indices> {
    let place = rule!([offsets, plain, lines, indices], |query| {
        let line = lines.at(query);
        plain.find(offsets.at(line), offsets.at(line + 1), indices.at(query))
    });
    Indices::map(lines.len(), BelowOrNone(plain.len()), place)
}

/// Each entry's row-major position among `sizes`, from its coordinates there. Without any, the
/// list is made on `device`.
pub(crate) fn ravel(
    lists: &[Indices],
    sizes: &[usize],
    len: usize,
    device: Device,
) -> Result<Indices> {
    let Some((first, rest)) = lists.split_first() else { return Indices::zeros(len, device) };
    rest.iter().enumerate().try_fold(first.clone(), |outer, (nth, inner)| {
        let (size, bound) = (sizes[nth + 1], shape::count(&sizes[..nth + 2])?);
        let position =
            rule!([outer, size, inner], |entry| outer.at(entry) * size + inner.at(entry));
        Indices::map(len, Below(bound), position)
    })
}

/// The coordinates among `sizes` of row-major `positions`.
pub(crate) fn unravel(positions: &Indices, sizes: &[usize]) -> Result<Vec<Indices>> {
    let digits = sizes.iter().zip(shape::row_major_strides(sizes)).map(|(&size, stride)| {
        let digit = rule!([positions, stride, size], |entry| positions.at(entry) / stride % size);
        Indices::map(positions.len(), Below(size), digit)
    });
    digits.collect()
}

/// Each element of `list`, which is below `bound`, over `step`.
pub(crate) fn divided(list: &Indices, step: usize, bound: usize) -> Result<Indices> {
    if step == 1 {
        return Ok(list.clone());
    }
    let quotient = rule!([list, step], |entry| list.at(entry) / step);
    Indices::map(list.len(), Below(bound.div_ceil(step)), quotient)
}

impl crate::Layout {
    /// For `len` positions in `shape`, the line through all batches and the plain index of the cell
    /// that holds each, with their bounds.
    pub(crate) fn cells_of(
        self,
        lists: &[Indices],
        len: usize,
        shape: &[usize],
    ) -> Result<[(Indices, usize); 2]> {
        let (rows, cell) = (shape.len() - 2, self.cell());
        let along = |axis: usize| {
            let size = shape[rows + axis];
            divided(&lists[rows + axis], cell[axis], size).map(|list| (list, size / cell[axis]))
        };
        let [major, minor] = self.axes();
        let (line, lines) = along(major)?;
        let (outer, sizes) =
            ([&lists[..rows], &[line]].concat(), shape::join(&[&shape[..rows], &[lines]]));
        Ok([(ravel(&outer, &sizes, len, Device::Cpu)?, shape::count(&sizes)?), along(minor)?])
    }

    /// Each position's place in its block, and the area of one, unless that is 1.
    pub(crate) fn places_in_cells(self, lists: &[Indices]) -> Result<Option<(Indices, usize)>> {
        let ([height, width], [rows, columns]) =
            (self.cell(), lists.last_chunk().expect("a matrix"));
        let place = rule!([rows, columns, height, width], |entry| {
            rows.at(entry) % height * width + columns.at(entry) % width
        });
        let area = height * width;
        (area > 1).then(|| Ok((Indices::map(rows.len(), Below(area), place)?, area))).transpose()
    }
}
