//! A pattern taken apart into a plain list of entries, and put together again in any layout.

use rushlight_dense::Extent::Below;
use rushlight_dense::{
    Answer, DType, Device, Dims, Groups, IndexMap, Indices, MAX_ENTRIES, Offsets, Result,
    is_sorted, rule, shape, sort_keys, sort_order,
};

use super::{Plan, Transfer};
use crate::pattern::{Storage, check_cells, divided, index_dtype_for};
use crate::{Layout, Pattern};

/// Entries at distinct positions, in any order, that remember where their values are.
#[derive(Clone)]
pub(crate) struct Entries {
    pub(crate) shape: Dims,
    /// The coordinates in each dimension.
    pub(crate) lists: Vec<Indices>,
    pub(crate) len: usize,
    /// Each entry's row among the old values, unless that is its own number.
    sources: Option<Indices>,
    old_len: usize,
    /// Whether two entries may share a source.
    repeats: bool,
    /// Whether they are known to be in row-major order, which saves a sort or a look.
    is_row_major: bool,
    index_dtype: DType,
}

impl Entries {
    pub(crate) fn new(
        shape: &[usize],
        lists: Vec<Indices>,
        len: usize,
        index_dtype: DType,
    ) -> Self {
        let (shape, repeats, is_row_major) = (shape.into(), false, false);
        Self { shape, lists, len, sources: None, old_len: len, repeats, is_row_major, index_dtype }
    }

    pub(crate) fn of(pattern: &Pattern) -> Result<Self> {
        let (lists, is_row_major) = (pattern.all_coordinates()?, pattern.is_row_major());
        Ok(Self {
            is_row_major,
            ..Self::new(pattern.shape(), lists, pattern.entries(), pattern.index_dtype())
        })
    }

    /// The entries, to be shown with indices of this dtype.
    pub(crate) fn shown_as(self, index_dtype: DType) -> Self {
        Self { index_dtype, ..self }
    }

    /// The device on which they are worked on.
    pub(crate) fn home(&self) -> Device {
        Indices::home_of(&self.lists)
    }

    /// The entries with these numbers, none of which is listed twice.
    pub(crate) fn pick(self, chosen: &Indices) -> Result<Self> {
        let lists = self.lists.iter().map(|list| list.pick(chosen)).collect::<Result<_>>()?;
        let sources = self.sources.map_or_else(|| Ok(chosen.clone()), |old| old.pick(chosen))?;
        let is_row_major = self.is_row_major && chosen.is_known_sorted();
        Ok(Self { lists, is_row_major, len: chosen.len(), sources: Some(sources), ..self })
    }

    /// Copies of the entries with these numbers. The caller moves copies apart.
    pub(crate) fn repeat(self, chosen: &Indices) -> Result<Self> {
        Ok(Self { repeats: true, is_row_major: false, ..self.pick(chosen)? })
    }

    /// Gives `dim` a new size, and each entry its coordinate in `list`.
    pub(crate) fn set(&mut self, dim: usize, size: usize, list: Indices) {
        (self.lists[dim], self.shape[dim], self.is_row_major) = (list, size, false);
    }

    /// Moves the coordinates in `dim` so that `from` lands on `to`, within a new size.
    pub(crate) fn shift(&mut self, dim: usize, size: usize, from: usize, to: usize) -> Result<()> {
        let old = &self.lists[dim];
        let moved = rule!([old, from, to], |entry| old.at(entry) - from + to);
        (self.lists[dim], self.shape[dim]) = (Indices::map(self.len, Below(size), moved)?, size);
        Ok(())
    }

    /// Divides the coordinates in `dim`, and its size, by `step`.
    pub(crate) fn divide(&mut self, dim: usize, step: usize) -> Result<()> {
        let size = self.shape[dim];
        divided(&self.lists[dim], step, size).map(|list| self.set(dim, size.div_ceil(step), list))
    }

    /// A pattern in `layout`, or in the nearest one that can hold the entries: without blocks if
    /// they fill only part of one, and COO if they are no batch of matrices with equal counts.
    pub(crate) fn arrange(&self, layout: Layout) -> Result<Plan> {
        for candidate in [layout, layout.unblocked()] {
            if candidate.is_compressed()
                && let Some(plan) = self.try_compress(candidate)?
            {
                return Ok(plan);
            }
            if candidate.block().is_none() {
                break;
            }
        }
        let (lists, order) = match self.is_row_major {
            true => (self.lists.clone(), None),
            false => sort_lists(&self.lists, self.len, &self.shape)?,
        };
        let storage = Storage::Coordinates { lists, len: self.len, coalesced: true };
        self.plan(Layout::Coo, storage, order)
    }

    /// A pattern in the compressed `layout`, if that can hold the entries.
    pub(crate) fn try_compress(&self, layout: Layout) -> Result<Option<Plan>> {
        let Ok([lines, _]) = check_cells(layout, &self.shape) else { return Ok(None) };
        let batch_dim = self.shape.len() - 2;
        let batches: usize = self.shape[..batch_dim].iter().product();
        let cell_len: usize = layout.cell().iter().product();
        let all_lines = batches.saturating_mul(lines);
        let cells = self.len / cell_len;
        let nnz = cells.checked_div(batches).unwrap_or(0);
        if all_lines >= MAX_ENTRIES || nnz * batches * cell_len != self.len {
            return Ok(None);
        }

        // What a compressed layout sorts by: the line, the plain index, and the place in a block.
        let (keys, places) = (
            layout.cells_of(&self.lists, self.len, &self.shape)?,
            layout.places_in_cells(&self.lists)?,
        );
        let keys: Vec<_> = keys.iter().chain(&places).map(|(list, size)| (list, *size)).collect();
        let is_in_order = self.is_row_major && layout == Layout::Csr;
        // To transpose, values can go straight to their places; sorting would need the inverse.
        if (batches, cell_len) == (1, 1)
            && self.sources.is_none()
            && !is_in_order
            && (keys[1].0.is_known_sorted() || is_sorted(&[keys[1].0], self.len, false))
            && !is_sorted(&[keys[0].0], self.len, false)
            && let Some((offsets, places)) = Offsets::placing(keys[0].0, all_lines)?
        {
            let storage = Storage::Compressed { offsets, plain: keys[1].0.unpick(&places)?, nnz };
            let transfer = Transfer::Sum(IndexMap::permutation(places));
            return Ok(Some(Plan { transfer, ..self.plan(layout, storage, None)? }));
        }
        let sorted = |lines: Indices| Groups::by(&lines.assume_sorted(), all_lines, None);
        let (offsets, plain, order) = if is_in_order {
            (sorted(keys[0].0.clone())?.0.offsets, keys[1].0.clone(), None)
        } else if cell_len == 1 {
            let (groups, plain) = Groups::by(keys[0].0, all_lines, Some(keys[1]))?;
            (groups.offsets, plain.expect("a minor key was given"), groups.members)
        } else {
            let order = sort_order(&keys, self.len)?;
            // The line and the plain index of the entry at place `at` of each block.
            let cells_by = |at: usize| -> Result<_> {
                let place = rule!([cell_len, at], |cell| cell * cell_len + at).near(self.home());
                let places = Indices::map(cells, Below(self.len), place)?;
                let entries =
                    order.as_ref().map_or(Ok(places.clone()), |order| order.pick(&places))?;
                Ok((keys[0].0.pick(&entries)?, keys[1].0.pick(&entries)?))
            };
            let (firsts, lasts) = (cells_by(0)?, cells_by(cell_len - 1)?);
            if !(firsts.0.equals(&lasts.0)? && firsts.1.equals(&lasts.1)?) {
                return Ok(None);
            }
            (sorted(firsts.0)?.0.offsets, firsts.1, order)
        };
        let is_ragged =
            || rule!([offsets, lines, nnz], |batch| offsets.at(batch * lines) != batch * nnz);
        if batches > 1 && lines > 0 && Answer::first(batches, is_ragged())?.get()? < batches {
            return Ok(None);
        }
        self.plan(layout, Storage::Compressed { offsets, plain, nnz }, order).map(Some)
    }

    /// The plan for a `storage` that holds the entries in `order`.
    fn plan(&self, layout: Layout, storage: Storage, order: Option<Indices>) -> Result<Plan> {
        crate::pattern::check_sizes(&self.shape)?;
        let sources = match &self.sources {
            Some(sources) => Some(sources.reordered(order.as_ref())?),
            None => order,
        };
        let map = if self.repeats { IndexMap::new } else { IndexMap::injective };
        let transfer =
            sources.map_or(Transfer::Same, |list| Transfer::Gather(map(list, self.old_len)));
        let index_dtype = index_dtype_for(self.index_dtype, &self.shape);
        Ok(Plan {
            pattern: Pattern::new(layout, self.shape.clone(), index_dtype, storage),
            transfer,
        })
    }

    /// The entries with their dimensions in another order, or with only some of them.
    pub(crate) fn with_dims(self, dims: &[usize]) -> Self {
        let lists = dims.iter().map(|&dim| self.lists[dim].clone()).collect();
        Self { shape: shape::pick(&self.shape, dims), lists, is_row_major: false, ..self }
    }
}

/// The coordinates in row-major order, and that order unless they had it.
pub(super) fn sort_lists(
    lists: &[Indices],
    len: usize,
    shape: &[usize],
) -> Result<(Vec<Indices>, Option<Indices>)> {
    let keys: Vec<_> = lists.iter().zip(shape.iter().copied()).collect();
    // Grouping takes time and memory for each row, which must not outweigh the entries.
    let is_on_host = Indices::home_of(lists) == Device::Cpu;
    if is_on_host && matches!(keys.len(), 1 | 2) && shape[0] < MAX_ENTRIES.min(4 * len) {
        let (Groups { offsets, members }, minor) =
            Groups::by(&lists[0], shape[0], keys.get(1).copied())?;
        let major =
            if members.is_some() { offsets.segment_of_each_entry()? } else { lists[0].clone() };
        return Ok(([major].into_iter().chain(minor).collect(), members));
    }
    sort_keys(&keys, len)
}
