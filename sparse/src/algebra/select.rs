//! Some of a pattern's entries.

use std::ops::Range;

use rushlight_dense::{Answer, Extent, Groups, IndexMap, Indices, Offsets, Result, rule, shape};

use super::{Entries, Plan, Transfer};
use crate::pattern::Storage;
use crate::{Layout, Pattern};

/// A run of less than this share of a dimension is found in a grouping that is built once. So
/// cutting a pattern into any number of parts takes at most this many passes over it.
const NARROW_SHARE: usize = 16;

impl Pattern {
    /// The offsets and plain indices, if `dim` is the compressed one of a single matrix.
    fn lines_along(&self, dim: usize) -> Option<(&Offsets, &Indices)> {
        let Storage::Compressed { offsets, plain, .. } = self.storage() else { return None };
        (self.rank() == 2 && dim == self.layout().axes()[0]).then_some((offsets, plain))
    }

    fn with_lines(&self, dim: usize, size: usize, offsets: Offsets, plain: Indices) -> Self {
        let storage = Storage::Compressed { nnz: plain.len(), offsets, plain };
        let shape = shape::resized(self.shape(), dim, size);
        Self::new(self.layout(), shape, self.index_dtype(), storage)
    }

    /// The entries at `start..start + len` along `dim`.
    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Result<Plan> {
        if len == self.shape()[dim] {
            return Ok(Plan::keeping_values(self.clone()));
        }
        let cell = self.layout().cell();
        let step = dim
            .checked_sub(self.batch_dim())
            .and_then(|axis| cell.get(axis))
            .map_or(1, |&step| step);
        let aligned = start.is_multiple_of(step) && len.is_multiple_of(step);
        self.derive("narrow", &[dim, start, len], || {
            if let Some((offsets, plain)) = self.lines_along(dim).filter(|_| aligned) {
                let (offsets, cells) = offsets.slice(start / step..(start + len) / step)?;
                let area = cell[0] * cell[1];
                let transfer = Transfer::Slice(cells.start * area..cells.end * area);
                return Ok(Plan {
                    pattern: self.with_lines(dim, len, offsets, plain.slice(cells)),
                    transfer,
                });
            }
            let mut entries =
                Entries::of(self)?.pick(&self.entries_within(dim, start..start + len)?)?;
            entries.shift(dim, len, start, 0)?;
            entries.arrange(if aligned { self.layout() } else { self.layout().unblocked() })
        })
    }

    /// The entries whose coordinate in `dim` lies in `run`, in any order.
    fn entries_within(&self, dim: usize, run: Range<usize>) -> Result<Indices> {
        let (list, start, end) = (self.coordinates(dim)?, run.start, run.end);
        // How many elements of a sorted list come before each end of the run.
        let ranks = |sorted: &Indices| {
            let len = sorted.len();
            let rank = |at: usize| {
                Answer::sum(1, rule!([sorted, len, at], |_once| sorted.search(0, len, at)))
            };
            Answer::get_each([rank(start)?, rank(end)?])
        };
        // The entries are sorted along the first dimension of COO and of a batch.
        if dim == 0 && (self.layout() == Layout::Coo || self.batch_dim() > 0) {
            let [first, last] = ranks(&list)?;
            return Indices::range(first..last, self.home());
        }
        if run.len() >= self.shape()[dim].div_ceil(NARROW_SHARE) {
            let is_within =
                rule!([list, start, end], |entry| start <= list.at(entry) && list.at(entry) < end);
            return Indices::compact(self.entries(), is_within);
        }
        let slices = self.project(&[dim])?;
        let Groups { offsets, members } = slices.map.groups()?;
        let bounds = ranks(&slices.pattern.coordinates(0)?)?
            .map(|rank| Answer::element(offsets.list(), rank));
        let [first, last] = Answer::get_each(bounds)?;
        members.as_ref().map_or_else(
            || Indices::range(first..last, self.home()),
            |list| Ok(list.slice(first..last)),
        )
    }

    /// The entries with the coordinates in `dim` that `place` makes of theirs, one to one.
    pub fn move_along(
        &self,
        dim: usize,
        place: impl FnOnce(&Indices) -> Result<Indices>,
    ) -> Result<Plan> {
        let mut entries = Entries::of(self)?;
        entries.set(dim, self.shape()[dim], place(&entries.lists[dim])?);
        entries.arrange(if dim < self.batch_dim() {
            self.layout()
        } else {
            self.layout().unblocked()
        })
    }

    /// The slices along `dim` that `index` lists, which are in range.
    ///
    /// Beyond a grouping that is built once, this costs what is selected.
    pub fn index_select(&self, dim: usize, index: &Indices) -> Result<Plan> {
        if let Some((lines, plain)) =
            self.lines_along(dim).filter(|_| self.layout().block().is_none())
        {
            let (offsets, chosen) = lines.select(index)?;
            let pattern = self.with_lines(dim, index.len(), offsets, plain.pick(&chosen)?);
            return Ok(Plan {
                pattern,
                transfer: Transfer::Gather(IndexMap::new(chosen, self.entries())),
            });
        }
        self.slices_at(&[dim], std::slice::from_ref(index))?
            .arrange(self.layout_after_selecting(dim))
    }

    /// The slices at the positions that `lists` give in `dims`, side by side along the first of those.
    pub(super) fn slices_at(&self, dims: &[usize], lists: &[Indices]) -> Result<Entries> {
        let (slices, dim, len) = (self.project(dims)?, dims[0], lists[0].len());
        let Groups { offsets, members } = slices.map.groups()?;
        let found = slices.pattern.locate(lists, len)?;
        let (offsets, chosen) = offsets.select(&found)?;
        let chosen =
            members.as_ref().map_or(Ok(chosen.clone()), |members| members.pick(&chosen))?;

        let mut entries = Entries::of(self)?.repeat(&chosen)?;
        entries.set(dim, len, offsets.segment_of_each_entry()?);
        Ok(entries)
    }

    /// Blocks survive a choice of whole matrices only.
    pub(super) fn layout_after_selecting(&self, dim: usize) -> Layout {
        if dim < self.batch_dim() { self.layout() } else { self.layout().unblocked() }
    }

    /// The entries with these numbers, which rise.
    pub fn keep(&self, entries: &Indices) -> Result<Plan> {
        Entries::of(self)?.pick(entries)?.arrange(self.layout().unblocked())
    }

    /// The blocks with these numbers, which rise.
    pub fn keep_blocks(&self, blocks: &Indices) -> Result<Plan> {
        let area: usize = self.layout().cell().iter().product();
        let entry = rule!([blocks, area], |nth| blocks.at(nth / area) * area + nth % area);
        let entries = Indices::map(blocks.len() * area, Extent::Below(self.entries()), entry)?
            .assume_sorted();
        Entries::of(self)?.pick(&entries)?.arrange(self.layout())
    }

    /// The entries whose column minus row, in the last two dimensions, lies within `low..=high`,
    /// or those outside.
    pub fn band(&self, low: i64, high: i64, inside: bool) -> Result<Plan> {
        let arguments = [low as usize, high as usize, usize::from(inside)];
        self.derive("band", &arguments, || {
            self.entries_in_band(low, high, inside)?.arrange(self.layout().unblocked())
        })
    }

    fn entries_in_band(&self, low: i64, high: i64, inside: bool) -> Result<Entries> {
        let (rows, columns) =
            (self.coordinates(self.rank() - 2)?, self.coordinates(self.rank() - 1)?);
        // With the height added, no distance is negative.
        let height = self.shape()[self.rank() - 2];
        let raised =
            |distance: i128| (distance + height as i128).clamp(0, usize::MAX as i128) as usize;
        let (start, end, inside) =
            (raised(low.into()), raised(i128::from(high) + 1), usize::from(inside));
        let stays = rule!([rows, columns, height, start, end, inside], |entry| {
            let distance = columns.at(entry) + height - rows.at(entry);
            (start <= distance && distance < end) == (inside == 1)
        });
        Entries::of(self)?.pick(&Indices::compact(self.entries(), stays)?)
    }

    /// The diagonal at `offset` above the main one, of `len` positions, in place of the last two
    /// dimensions.
    pub fn diagonal(&self, offset: i64, len: usize) -> Result<Plan> {
        self.derive("diagonal", &[offset as usize], || {
            // Above the main diagonal the row counts from 0, and below it the column does.
            let dropped = self.rank() - if offset >= 0 { 1 } else { 2 };
            let entries = self.entries_in_band(offset, offset, true)?;
            let mut entries = entries.with_dims(&shape::others(self.rank(), &[dropped]));
            entries.shift(self.rank() - 2, len, 0, 0)?;
            entries.arrange(self.layout().unblocked())
        })
    }
}
