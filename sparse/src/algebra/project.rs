//! Merges the entries that agree in some dimensions: the heart of coalescing and of reductions.

use rushlight_dense::{Groups, IndexMap, Indices, Offsets, Result, shape};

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
            let lists =
                dims.iter().map(|&dim| self.coordinates(dim)).collect::<Result<Vec<_>>>()?;
            Projection::of(&lists, self.entries(), &shape::pick(self.shape(), dims))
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
            let pattern = Self::from_coordinates(sorted.clone(), len, self.shape());
            if let Some(order) = order.clone().filter(|_| pattern.is_coalesced()) {
                return Ok(Plan { pattern, transfer: Transfer::Gather(IndexMap::new(order, len)) });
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
    pub(super) fn of(lists: &[Indices], len: usize, shape: &[usize]) -> Result<Self> {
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
        let pattern = Pattern::from_coordinates(distinct, count, shape);
        Ok(Self { pattern, map: IndexMap::grouped(groups, Groups { offsets, members }) })
    }

    /// The first old entry of each new one.
    pub fn representatives(&self) -> Result<IndexMap> {
        let Groups { offsets, members } = self.map.groups()?;
        let starts = offsets.list().slice(0..offsets.count());
        let firsts =
            members.as_ref().map_or(Ok(starts.clone()), |members| members.pick(&starts))?;
        Ok(IndexMap::injective(firsts, self.map.targets()))
    }
}
