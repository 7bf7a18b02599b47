//! Pattern algebra: each structure op computes a new pattern, and how values move into it.
//!
//! Unless a function says otherwise, it takes coalesced patterns and gives a coalesced one.

mod combine;
mod convert;
mod entries;
mod pad;
mod project;
mod reshape;
mod select;
mod subscript;

use std::ops::Range;

pub use combine::{Intersection, Union};
pub(crate) use entries::Entries;
pub use project::Projection;
use rushlight_dense::memory::{Footprint, Tally};
use rushlight_dense::{IndexMap, footprint};

use crate::Pattern;

/// How the rows of one pattern's values become those of another's.
#[derive(Clone)]
pub enum Transfer {
    /// They stay as they are.
    Same,
    /// They are a run of the old rows.
    Slice(Range<usize>),
    /// The map names each new row's old row.
    Gather(IndexMap),
    /// The map names each old row's new row.
    Sum(IndexMap),
}

/// The result of a structure op.
#[derive(Clone)]
pub struct Plan {
    /// The new pattern.
    pub pattern: Pattern,
    /// How the values get there.
    pub transfer: Transfer,
}

footprint!(Plan: pattern, transfer);
footprint!(Union: pattern, transfers);
footprint!(Intersection: pattern, transfers);
footprint!(Projection: pattern, map);

impl Footprint for Transfer {
    fn tally(&self, tally: &mut Tally) {
        if let Self::Gather(map) | Self::Sum(map) = self {
            map.tally(tally);
        }
    }
}

impl Plan {
    fn keeping_values(pattern: Pattern) -> Self {
        Self { pattern, transfer: Transfer::Same }
    }
}

impl AsRef<Pattern> for Plan {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}
