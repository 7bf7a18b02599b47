//! Merges the entries that agree in some dimensions: the heart of coalescing and of reductions.

use rushlight_dense::{Groups, IndexMap, Indices, Offsets, Result, shape, sort_order};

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

    /// The projection that coalesces the pattern, unless it is coalesced already.
    pub fn coalescing(&self) -> Result<Option<Projection>> {
        let all = shape::others(self.rank(), &[]);
        // As a view, so that it is remembered in any generation: every use of the values needs it.
        let build = || Projection::of(&self.all_coordinates()?, self.entries(), self.shape());
        (!self.is_coalesced()).then(|| self.view("coalescing", &all, build)).transpose()
    }

    /// The plan that sorts the entries and adds up duplicates.
    pub fn coalesce(&self) -> Result<Plan> {
        Ok(match self.coalescing()? {
            Some(Projection { pattern, map }) => {
                let transfer = match &map.groups()?.members {
                    Some(order) if map.bound() == order.len() => {
                        Transfer::Gather(IndexMap::new(order.clone(), order.len()))
                    }
                    _ => Transfer::Sum(map),
                };
                Plan { pattern, transfer }
            }
            None => Plan::keeping_values(self.clone()),
        })
    }
}

impl Projection {
    pub(super) fn of(lists: &[Indices], len: usize, shape: &[usize]) -> Result<Self> {
        let members =
            sort_order(&lists.iter().zip(shape.iter().copied()).collect::<Vec<_>>(), len)?;
        let sorted = lists.iter().map(|list| list.reordered(members.as_ref()));
        let sorted = sorted.collect::<Result<Vec<_>>>()?;
        let ints: Vec<_> = sorted.iter().map(Indices::ints).collect();
        let starts = Indices::filter(len, |entry| {
            entry == 0 || ints.iter().any(|list| list.at(entry - 1) != list.at(entry))
        })?;

        let (count, bounds) = (starts.len(), starts.ints());
        let offsets =
            Offsets::from_fn(count, |group| if group < count { bounds.at(group) } else { len })?;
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
