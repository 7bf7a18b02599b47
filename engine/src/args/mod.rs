//! Forgiving arguments: each trait here lets an op take the same thing in several forms.

mod ints;
mod nested;

pub use ints::{Int, IntList};
pub(crate) use ints::{dim_of, dims_of, position_of, shape_of};
pub use nested::Nested;
