//! Lists of positions, and moving an array's rows by them.

mod copies;
mod cuda;
mod facts;
mod list;
mod nonzero;
mod primitives;
mod primitives_cuda;
pub(crate) mod rows;
mod rule;
mod sorted;

pub use facts::Extent;
pub use list::{Indices, Ints, MAX_ENTRIES};
pub use nonzero::check_none;
pub(crate) use primitives_cuda::spans;
pub use rule::{Argument, Keys, Rule, RuleOperand};
pub use sorted::is_sorted;
