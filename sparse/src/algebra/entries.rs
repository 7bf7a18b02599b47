//! A pattern taken apart into a plain list of entries, and put together again in any layout.

use rushlight_dense::{
    DType, Dims, Groups, IndexMap, Indices, MAX_ENTRIES, Offsets, Result, is_sorted, shape,
    sort_order, threads,
};

use super::{Plan, Transfer};
use crate::pattern::{Storage, check_cells};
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
    index_dtype: DType,
}

impl Entries {
    pub(crate) fn new(
        shape: &[usize],
        lists: Vec<Indices>,
        len: usize,
        index_dtype: DType,
    ) -> Self {
        let shape = shape.into();
        Self { shape, lists, len, sources: None, old_len: len, repeats: false, index_dtype }
    }

    pub(crate) fn of(pattern: &Pattern) -> Result<Self> {
        let lists = pattern.all_coordinates()?;
        Ok(Self::new(pattern.shape(), lists, pattern.entries(), pattern.index_dtype()))
    }

    /// The entries with these numbers, none of which is listed twice.
    pub(crate) fn pick(self, chosen: &Indices) -> Result<Self> {
        let lists = self.lists.iter().map(|list| list.pick(chosen)).collect::<Result<_>>()?;
        let sources = self.sources.map_or_else(|| Ok(chosen.clone()), |old| old.pick(chosen))?;
        Ok(Self { lists, len: chosen.len(), sources: Some(sources), ..self })
    }

    /// Copies of the entries with these numbers. The caller moves copies apart.
    pub(crate) fn repeat(self, chosen: &Indices) -> Result<Self> {
        Ok(Self { repeats: true, ..self.pick(chosen)? })
    }

    /// The entries for whose number `keep` holds.
    pub(crate) fn retain(self, keep: impl Fn(usize) -> bool + Sync) -> Result<Self> {
        let kept = Indices::filter(self.len, keep)?;
        self.pick(&kept)
    }

    /// Gives `dim` a new size, and each entry a new coordinate in it.
    pub(crate) fn set(
        &mut self,
        dim: usize,
        size: usize,
        coordinate: impl Fn(usize) -> usize + Sync,
    ) -> Result<()> {
        (self.lists[dim], self.shape[dim]) = (Indices::from_fn(self.len, size, coordinate)?, size);
        Ok(())
    }

    /// Changes each coordinate in `dim`, and its size.
    pub(crate) fn remap(
        &mut self,
        dim: usize,
        size: usize,
        change: impl Fn(usize) -> usize + Sync,
    ) -> Result<()> {
        let old = self.lists[dim].clone();
        let old = old.ints();
        self.set(dim, size, |entry| change(old.at(entry)))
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
        let (lists, order) = sort_lists(&self.lists, self.len, &self.shape)?;
        let storage = Storage::Coordinates { lists, len: self.len, coalesced: true };
        self.plan(Layout::Coo, storage, order)
    }

    /// A pattern in the compressed `layout`, if that can hold the entries.
    pub(crate) fn try_compress(&self, layout: Layout) -> Result<Option<Plan>> {
        let Ok([lines, bound]) = check_cells(layout, &self.shape) else { return Ok(None) };
        let batch_dim = self.shape.len() - 2;
        let batches: usize = self.shape[..batch_dim].iter().product();
        let cell_len: usize = layout.cell().iter().product();
        let all_lines = batches.saturating_mul(lines);
        let cells = self.len / cell_len;
        let nnz = cells.checked_div(batches).unwrap_or(0);
        if all_lines >= MAX_ENTRIES || nnz * batches * cell_len != self.len {
            return Ok(None);
        }

        let keys = self.storage_keys(layout, all_lines, [lines, bound])?;
        let keys: Vec<_> = keys.iter().map(|(list, size)| (list, *size)).collect();
        // To transpose, values can go straight to their places; sorting would need the inverse.
        if (batches, cell_len) == (1, 1)
            && self.sources.is_none()
            && is_sorted(&[keys[1].0], self.len, false)
            && !is_sorted(&[keys[0].0], self.len, false)
            && let Some((offsets, places)) = Offsets::placing(keys[0].0, all_lines)?
        {
            let storage = Storage::Compressed { offsets, plain: keys[1].0.unpick(&places)?, nnz };
            let transfer = Transfer::Sum(IndexMap::permutation(places));
            return Ok(Some(Plan { transfer, ..self.plan(layout, storage, None)? }));
        }
        let (offsets, plain, order) = if cell_len == 1 {
            let (groups, plain) = Groups::by(keys[0].0, all_lines, Some(keys[1]))?;
            (groups.offsets, plain.expect("a minor key was given"), groups.members)
        } else {
            let order = sort_order(&keys, self.len)?;
            // The line and the plain index of the entry at place `at` of each block.
            let cells_by = |at: usize| -> Result<_> {
                let places = Indices::from_fn(cells, self.len, |cell| cell * cell_len + at)?;
                let entries =
                    order.as_ref().map_or(Ok(places.clone()), |order| order.pick(&places))?;
                Ok((keys[0].0.pick(&entries)?, keys[1].0.pick(&entries)?))
            };
            let firsts = cells_by(0)?;
            if firsts != cells_by(cell_len - 1)? {
                return Ok(None);
            }
            (Offsets::counting(&firsts.0, all_lines)?, firsts.1, order)
        };
        let is_ragged = |batch: usize| offsets.bounds()[batch * lines] as usize != batch * nnz;
        if lines > 0 && threads::position(batches, is_ragged).is_some() {
            return Ok(None);
        }
        self.plan(layout, Storage::Compressed { offsets, plain, nnz }, order).map(Some)
    }

    /// What a compressed layout sorts by: the line through all batches, the plain index, and the
    /// place in a block.
    fn storage_keys(
        &self,
        layout: Layout,
        all_lines: usize,
        [lines, bound]: [usize; 2],
    ) -> Result<Vec<(Indices, usize)>> {
        let (batch, matrix) = self.lists.split_at(self.shape.len() - 2);
        let ([major, minor], cell) = (layout.axes(), layout.cell());
        let at = [matrix[0].ints(), matrix[1].ints()];
        let batch: Vec<_> = batch.iter().map(Indices::ints).zip(&self.shape).collect();
        let line = if batch.is_empty() && cell[major] == 1 {
            matrix[major].clone()
        } else {
            Indices::from_fn(self.len, all_lines, |entry| {
                let matrix =
                    batch.iter().fold(0, |matrix, (list, size)| matrix * *size + list.at(entry));
                matrix * lines + at[major].at(entry) / cell[major]
            })?
        };
        if cell == [1, 1] {
            return Ok(vec![(line, all_lines), (matrix[minor].clone(), bound)]);
        }
        let plain = Indices::from_fn(self.len, bound, |entry| at[minor].at(entry) / cell[minor])?;
        let place = Indices::from_fn(self.len, cell[0] * cell[1], |entry| {
            at[0].at(entry) % cell[0] * cell[1] + at[1].at(entry) % cell[1]
        })?;
        Ok(vec![(line, all_lines), (plain, bound), (place, cell[0] * cell[1])])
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
        Self { shape: shape::pick(&self.shape, dims), lists, ..self }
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
    if matches!(keys.len(), 1 | 2) && shape[0] < MAX_ENTRIES.min(4 * len) {
        let (Groups { offsets, members }, minor) =
            Groups::by(&lists[0], shape[0], keys.get(1).copied())?;
        let major =
            if members.is_some() { offsets.segment_of_each_entry()? } else { lists[0].clone() };
        return Ok(([major].into_iter().chain(minor).collect(), members));
    }
    let order = sort_order(&keys, len)?;
    Ok((lists.iter().map(|list| list.reordered(order.as_ref())).collect::<Result<_>>()?, order))
}

/// `preferred`, unless the indices of `shape` don't fit in it.
pub(crate) fn index_dtype_for(preferred: DType, shape: &[usize]) -> DType {
    if shape.iter().all(|&size| size <= MAX_ENTRIES) { preferred } else { DType::I64 }
}
