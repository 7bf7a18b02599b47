//! Lists of positions, and moving an array's rows by them.

mod counting;
mod cuda;
mod facts;
mod grouping;
mod list;
mod map;
mod order;
mod pairs;
mod radix;
mod residence;
mod rows;
mod search;
mod sort_cuda;

pub use facts::Extent;
pub use grouping::is_sorted;
pub use list::{Indices, Ints, MAX_ENTRIES};
pub use map::{Groups, IndexMap};
pub use pairs::PairSums;
pub use radix::sort_order;
