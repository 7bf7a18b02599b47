//! Lists of positions, and moving an array's rows by them.

mod list;
mod map;
mod radix;
mod rows;
mod search;

pub use list::{Indices, Ints, MAX_ENTRIES};
pub use map::{Groups, IndexMap};
pub use radix::sort_order;
