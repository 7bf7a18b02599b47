//! Lists of positions, and moving an array's rows by them.

mod answer;
mod counting;
mod cuda;
mod facts;
mod grouping;
mod list;
mod map;
mod order;
mod pairs;
mod primitives;
mod radix;
mod residence;
mod rows;
mod rule;
mod search;
mod sort_cuda;

pub use answer::Answer;
pub use facts::Extent;
pub use grouping::is_sorted;
pub use list::{Indices, Ints, MAX_ENTRIES};
pub use map::{Groups, IndexMap};
pub use pairs::PairSums;
pub(crate) use primitives::spans;
pub use radix::{sort_keys, sort_order};
pub use rule::{Argument, Keys, Rule, RuleOperand};
