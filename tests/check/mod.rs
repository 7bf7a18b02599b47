//! The checker, the comparisons and the strategies.

mod close;
mod gradcheck;
