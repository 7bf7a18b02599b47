//! Results that stay expressions until something needs their numbers.
//!
//! A [`Lazy`] is a stored array, or a view of a *node*: a formula of other nodes and
//! arrays, or rows that a list picks from a table. All nodes of one expression have equally many
//! elements, so one row-major position names an element in each. A *pass* computes an expression
//! block by block, and stores or folds the blocks.
//!
//! Each step is rounded to its dtype and folds keep their order, so it changes no bit whether and
//! when a node is stored. `policy.rs` decides that by time and memory alone.

mod cpu;
mod cuda;
mod fold;
mod join;
mod lazy;
mod node;
mod pass;
mod policy;
mod program;
mod readers;
mod rewrite;

pub use lazy::Lazy;
pub use pass::{Observer, observe};
pub use policy::Mode;
