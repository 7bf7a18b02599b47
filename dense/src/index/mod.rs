//! Lists of positions, and moving an array's rows by them.

mod copies;
mod cuda;
mod facts;
mod list;
mod primitives;
pub(crate) mod rows;
mod rule;
mod search;
mod sorted;

pub use facts::Extent;
pub use list::{Indices, Ints, MAX_ENTRIES};
pub(crate) use primitives::spans;
pub use rule::{Argument, Keys, Rule, RuleOperand};
pub use search::check_none;
pub use sorted::is_sorted;
