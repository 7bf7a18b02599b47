//! One pattern from several.

use rushlight_dense::{Dims, IndexMap, Indices, Result, rule};

use super::{Entries, Plan, Transfer};
use crate::{Layout, Pattern};

/// The positions that either of two patterns stores.
#[derive(Clone)]
pub struct Union {
    /// Those positions.
    pub pattern: Pattern,
    /// How each operand's values get there, with zeros between.
    pub transfers: [Transfer; 2],
}

/// The positions that both of two patterns store.
#[derive(Clone)]
pub struct Intersection {
    /// Those positions.
    pub pattern: Pattern,
    /// How each operand's values get there.
    pub transfers: [Transfer; 2],
}

impl AsRef<Pattern> for Union {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

impl AsRef<Pattern> for Intersection {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

/// The first pattern's layout, without blocks unless all patterns have the same ones.
fn joint_layout(patterns: &[&Pattern]) -> Layout {
    let first = patterns[0].layout();
    let same_blocks = patterns.iter().all(|pattern| pattern.layout().block() == first.block());
    if same_blocks { first } else { first.unblocked() }
}

impl Pattern {
    /// The entry of this pattern, if any, at each position of `other`. A dimension of size 1 here
    /// is broadcast.
    fn find(&self, other: &Self) -> Result<Indices> {
        let mut positions = Entries::of(other)?;
        for dim in (0..self.rank()).filter(|&dim| self.shape()[dim] != other.shape()[dim]) {
            positions.set(dim, 1, Indices::zeros(positions.len, other.home())?);
        }
        self.locate(&positions.lists, positions.len)
    }

    /// Moves this pattern's values to the positions of `other`, to whose shape it broadcasts.
    /// Those that it does not store get zero.
    pub fn onto(&self, other: &Self) -> Result<Transfer> {
        if self.equals(other)? {
            return Ok(Transfer::Same);
        }
        let (owner, key) = Self::memo_owner(&[self, other], &[]);
        owner.view("onto", &key, || {
            let map =
                if self.shape() == other.shape() { IndexMap::injective } else { IndexMap::partial };
            Ok(Transfer::Gather(map(self.find(other)?, self.entries())))
        })
    }

    /// The union with a pattern of the same shape.
    pub fn union(&self, other: &Self) -> Result<Union> {
        if self.equals(other)? {
            return Ok(Union {
                pattern: self.clone(),
                transfers: [Transfer::Same, Transfer::Same],
            });
        }
        Self::derive_from(&[self, other], "union", &[], || {
            let shared = self.find(other)?;
            let is_new = rule!([shared], |entry| shared.at(entry) == NONE);
            let extra = Entries::of(other)?.pick(&Indices::compact(shared.len(), is_new)?)?;
            let all = chain(&[Entries::of(self)?, extra], self.shape(), self)?;
            let pattern = all.arrange(joint_layout(&[self, other]))?.pattern;
            let place = |part: &Self| -> Result<Transfer> {
                Ok(Transfer::Sum(IndexMap::injective(pattern.find(part)?, pattern.entries())))
            };
            Ok(Union { transfers: [place(self)?, place(other)?], pattern })
        })
    }

    /// The intersection with a pattern of the same rank that broadcasts to this one.
    pub fn intersection(&self, other: &Self) -> Result<Intersection> {
        if self.equals(other)? {
            let transfers = [Transfer::Same, Transfer::Same];
            return Ok(Intersection { pattern: self.clone(), transfers });
        }
        Self::derive_from(&[self, other], "intersection", &[], || {
            let shared = other.find(self)?;
            let entries = Entries::of(self)?.pick(&found(&shared)?)?;
            let Plan { pattern, transfer } = entries.arrange(joint_layout(&[self, other]))?;
            let second = Transfer::Gather(IndexMap::total(other.find(&pattern)?, other.entries())?);
            Ok(Intersection { pattern, transfers: [transfer, second] })
        })
    }

    /// The patterns one after another along all of `dims` at once; they agree in the other sizes.
    /// The plan takes their values one after another.
    pub fn cat(patterns: &[&Self], dims: &[usize]) -> Result<Plan> {
        Self::derive_from(patterns, "cat", dims, || {
            let mut shape = Dims::from_slice(patterns[0].shape());
            for &dim in dims {
                shape[dim] =
                    patterns.iter().fold(0, |size, part| part.shape()[dim].saturating_add(size));
            }
            crate::pattern::check_sizes(&shape)?;
            let mut starts = vec![0; dims.len()];
            let mut parts = Vec::new();
            for pattern in patterns {
                let mut part = Entries::of(pattern)?;
                for (&dim, start) in dims.iter().zip(&mut starts) {
                    part.shift(dim, shape[dim], 0, *start)?;
                    *start += pattern.shape()[dim];
                }
                parts.push(part);
            }
            chain(&parts, &shape, patterns[0])?.arrange(joint_layout(patterns))
        })
    }
}

/// The positions at which `list` names something.
pub(super) fn found(list: &Indices) -> Result<Indices> {
    Indices::compact(list.len(), rule!([list], |nth| list.at(nth) != NONE))
}

/// All entries of `parts`, to be shown with the index dtype of `first`.
fn chain(parts: &[Entries], shape: &[usize], first: &Pattern) -> Result<Entries> {
    let lists = shape.iter().enumerate().map(|(dim, &size)| {
        Indices::cat(&parts.iter().map(|part| part.lists[dim].clone()).collect::<Vec<_>>(), size)
    });
    let len = parts.iter().map(|part| part.len).sum();
    Ok(Entries::new(shape, lists.collect::<Result<_>>()?, len, first.index_dtype()))
}
