//! Some of a pattern's entries.

use std::ops::Range;

use rushlight_dense::{Groups, IndexMap, Indices, Offsets, Result, shape};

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
                let bounds = &offsets.bounds()[start / step..=(start + len) / step];
                let cells = bounds[0] as usize..bounds[len / step] as usize;
                let offsets =
                    Offsets::from_fn(len / step, |line| bounds[line] as usize - cells.start)?;
                let area = cell[0] * cell[1];
                let transfer = Transfer::Slice(cells.start * area..cells.end * area);
                return Ok(Plan {
                    pattern: self.with_lines(dim, len, offsets, plain.slice(cells)),
                    transfer,
                });
            }
            let mut entries =
                Entries::of(self)?.pick(&self.entries_within(dim, start..start + len)?)?;
            entries.remap(dim, len, |coordinate| coordinate - start)?;
            entries.arrange(if aligned { self.layout() } else { self.layout().unblocked() })
        })
    }

    /// The entries whose coordinate in `dim` lies in `run`, in any order.
    fn entries_within(&self, dim: usize, run: Range<usize>) -> Result<Indices> {
        let list = self.coordinates(dim)?;
        let list = list.ints();
        let numbers = |entries: Range<usize>| {
            Indices::from_fn(entries.len(), self.entries(), |nth| entries.start + nth)
        };
        // The entries are sorted along the first dimension of COO and of a batch.
        if dim == 0 && (self.layout() == Layout::Coo || self.batch_dim() > 0) {
            return numbers(list.rank_of(run.start)..list.rank_of(run.end));
        }
        if run.len() >= self.shape()[dim].div_ceil(NARROW_SHARE) {
            return Indices::filter(self.entries(), |entry| run.contains(&list.at(entry)));
        }
        let slices = self.project(&[dim])?;
        let (Groups { offsets, members }, stored) =
            (slices.map.groups()?, slices.pattern.coordinates(0)?);
        let bound = |at: usize| offsets.bounds()[stored.ints().rank_of(at)] as usize;
        let entries = bound(run.start)..bound(run.end);
        members
            .as_ref()
            .map_or_else(|| numbers(entries.clone()), |list| Ok(list.slice(entries.clone())))
    }

    /// The entries with each coordinate `at` in `dim` changed to `place(at)`, which is one to one.
    pub fn move_along(&self, dim: usize, place: impl Fn(usize) -> usize + Sync) -> Result<Plan> {
        let mut entries = Entries::of(self)?;
        entries.remap(dim, self.shape()[dim], place)?;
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
            let (offsets, chosen) = choose_segments(lines, index)?;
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
        let (offsets, chosen) = choose_segments(offsets, &found)?;
        let chosen =
            members.as_ref().map_or(Ok(chosen.clone()), |members| members.pick(&chosen))?;

        let mut entries = Entries::of(self)?.repeat(&chosen)?;
        (entries.lists[dim], entries.shape[dim]) = (offsets.segment_of_each_entry()?, len);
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
        let (len, blocks) = (blocks.len(), blocks.ints());
        let entry = |nth: usize| blocks.at(nth / area) * area + nth % area;
        let entries = Indices::from_fn(len * area, self.entries(), entry)?;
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
        let (rows, columns) = (rows.ints(), columns.ints());
        let distance = |entry: usize| columns.signed(entry) - rows.signed(entry);
        Entries::of(self)?.retain(|entry| (low..=high).contains(&distance(entry)) == inside)
    }

    /// The diagonal at `offset` above the main one, of `len` positions, in place of the last two
    /// dimensions.
    pub fn diagonal(&self, offset: i64, len: usize) -> Result<Plan> {
        self.derive("diagonal", &[offset as usize], || {
            // Above the main diagonal the row counts from 0, and below it the column does.
            let dropped = self.rank() - if offset >= 0 { 1 } else { 2 };
            let entries = self.entries_in_band(offset, offset, true)?;
            let mut entries = entries.with_dims(&shape::others(self.rank(), &[dropped]));
            entries.remap(self.rank() - 2, len, |coordinate| coordinate)?;
            entries.arrange(self.layout().unblocked())
        })
    }
}

/// The `chosen` segments side by side, and the old number of each of their entries.
fn choose_segments(segments: &Offsets, chosen: &Indices) -> Result<(Offsets, Indices)> {
    let span =
        |segment: usize| if segment == Indices::NONE { 0..0 } else { segments.span(segment) };
    let offsets = Offsets::from_lengths(chosen.iter().map(|segment| span(segment).len()))?;
    let chosen = chosen.ints();
    let entries = offsets.build_list(|segment, out| {
        out.iter_mut().zip(span(chosen.at(segment))).for_each(|(out, entry)| *out = entry as i32);
    })?;
    Ok((offsets, entries))
}
