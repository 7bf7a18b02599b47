//! Merges the entries that agree in some dimensions: the heart of coalescing and of reductions.

use rushlight_dense::{Extent, Groups, IndexMap, Indices, Offsets, Result, is_sorted, rule, shape};

use super::entries::sort_lists;
use super::{Plan, Transfer};
use crate::Pattern;

/// The distinct coordinates that a pattern's entries have in some of its dimensions.
#[derive(Clone)]
pub struct Projection {
    /// Those coordinates, as a coalesced COO pattern.
    pub pattern: Pattern,
    /// Maps each old entry to its entry in `pattern`.
    pub map: IndexMap,
}

impl AsRef<Pattern> for Projection {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

impl Pattern {
    /// The projection onto `dims`. The pattern need not be coalesced.
    pub fn project(&self, dims: &[usize]) -> Result<Projection> {
        self.derive("project", dims, || {
            let (len, shape) = (self.entries(), shape::pick(self.shape(), dims));
            if let ([_], Some(lines)) = (dims, self.offsets_of(dims)) {
                let (offsets, kept) = lines.without_empty()?;
                let (groups, count) = (offsets.segment_of_each_entry()?, offsets.count());
                let map = IndexMap::grouped(groups, Groups { offsets, members: None });
                return Ok(Projection {
                    pattern: Self::listing(vec![kept], count, &shape, true),
                    map,
                });
            }
            let lists =
                dims.iter().map(|&dim| self.coordinates(dim)).collect::<Result<Vec<_>>>()?;
            if dims.is_empty() {
                let map = IndexMap::new(Indices::zeros(len, self.home())?, len.min(1));
                return Ok(Projection {
                    pattern: Self::listing(lists, len.min(1), &[], true),
                    map,
                });
            }
            match self.is_row_major() && dims.iter().copied().eq(0..dims.len()) {
                true => Projection::of_sorted(lists, None, len, &shape),
                false => Projection::of(&lists, len, &shape),
            }
        })
    }

    /// The plan that sorts the entries and adds up duplicates.
    pub fn coalesce(&self) -> Result<Plan> {
        if self.is_coalesced() {
            return Ok(Plan::keeping_values(self.clone()));
        }
        // As a view, so that it is remembered in any generation: every use of the values needs it.
        self.view("coalesce", &[], || {
            let len = self.entries();
            let (sorted, order) = sort_lists(&self.all_coordinates()?, len, self.shape())?;
            if let Some(order) = &order
                && is_sorted(&Vec::from_iter(&sorted), len, true)
            {
                let transfer = Transfer::Gather(IndexMap::new(order.clone(), len));
                return Ok(Plan {
                    pattern: Self::listing(sorted, len, self.shape(), true),
                    transfer,
                });
            }
            let Projection { pattern, map } =
                Projection::of_sorted(sorted, order, len, self.shape())?;
            Ok(Plan { pattern, transfer: Transfer::Sum(map) })
        })
    }

    /// The projection that coalesces the pattern, unless it is coalesced already.
    pub fn coalescing(&self) -> Result<Option<Projection>> {
        let Plan { pattern, transfer } = self.coalesce()?;
        let map = match transfer {
            Transfer::Sum(map) => map,
            Transfer::Gather(order) => self.view("coalescing", &[], || {
                let offsets = Offsets::from_fn(self.entries(), |entry| entry)?;
                let places = order.sources().inverse()?;
                Ok(IndexMap::grouped(
                    places,
                    Groups { offsets, members: Some(order.sources().clone()) },
                ))
            })?,
            _ => return Ok(None),
        };
        Ok(Some(Projection { pattern, map }))
    }
}

impl Projection {
    pub(crate) fn of(lists: &[Indices], len: usize, shape: &[usize]) -> Result<Self> {
        let (sorted, members) = sort_lists(lists, len, shape)?;
        Self::of_sorted(sorted, members, len, shape)
    }

    fn of_sorted(
        sorted: Vec<Indices>,
        members: Option<Indices>,
        len: usize,
        shape: &[usize],
    ) -> Result<Self> {
        let (offsets, starts) = Offsets::of_runs(&sorted, len)?;
        let count = starts.len();
        let mut groups = offsets.segment_of_each_entry()?;
        if let Some(members) = &members {
            groups = groups.unpick(members)?;
        }
        let distinct = match count == len {
            true => sorted,
            false => sorted.iter().map(|list| list.pick(&starts)).collect::<Result<_>>()?,
        };
        let pattern = Pattern::listing(distinct, count, shape, true);
        Ok(Self { pattern, map: IndexMap::grouped(groups, Groups { offsets, members }) })
    }

    /// The first old entry of each new one.
    pub fn representatives(&self) -> Result<IndexMap> {
        let Groups { offsets, members } = self.map.groups()?;
        let start = rule!([offsets], |group| offsets.at(group));
        let starts = Indices::map(offsets.count(), Extent::Below(self.map.targets()), start)?;
        let firsts =
            members.as_ref().map_or(Ok(starts.clone()), |members| members.pick(&starts))?;
        Ok(IndexMap::injective(firsts, self.map.targets()))
    }
}
