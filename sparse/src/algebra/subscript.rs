//! Entries at every so many positions, and at positions listed for several dimensions at once.

use rushlight_dense::{IndexMap, Indices, Result, rule, shape};

use super::{Entries, Plan, Transfer};
use crate::Pattern;

impl Pattern {
    /// The entries at positions 0, `step`, `2 * step` and so on along `dim`.
    pub fn every(&self, dim: usize, step: usize) -> Result<Plan> {
        self.derive("every", &[dim, step], || {
            let list = self.coordinates(dim)?;
            let stays = rule!([list, step], |entry| list.at(entry) / step * step == list.at(entry));
            let mut entries = Entries::of(self)?.pick(&Indices::compact(list.len(), stays)?)?;
            entries.divide(dim, step)?;
            entries.arrange(self.layout_after_selecting(dim))
        })
    }

    /// The slices at the positions that `lists` give, one list for each of the rising `dims`. One
    /// dimension, at `place` among the others, runs over them.
    pub fn index(&self, dims: &[usize], lists: &[Indices], place: usize) -> Result<Plan> {
        let len = lists[0].len();
        if dims.len() == self.rank() {
            // Single entries are found where they are stored, with no grouping to build.
            let found = self.locate(lists, len)?;
            let stored = super::combine::found(&found)?;
            let transfer = Transfer::Gather(IndexMap::total(found.pick(&stored)?, self.entries())?);
            let pattern = Self::listing(vec![stored.clone()], stored.len(), &[len], true);
            return Ok(Plan { pattern, transfer });
        }
        let mut order = shape::others(self.rank(), dims);
        order.insert(place, dims[0]);
        self.slices_at(dims, lists)?.with_dims(&order).arrange(self.layout().unblocked())
    }
}
