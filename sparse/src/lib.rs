//! Sparse patterns in five layouts, the algebra on them, and the sparse kernels.
//!
//! This crate knows no gradient. It is internal: depend on `rushlight`, whose API is the only one
//! that is promised.
//!
//! # Entries
//!
//! Whatever its layout, a [`Pattern`] is a list of *entries*, each with a coordinate in every batch
//! and sparse dimension. A block is as many entries as it has elements. Values are an array with a
//! row for each entry. So a structure op is a [`Plan`], a new pattern and a way to move rows, and a
//! product sees any layout as a [`Matrix`].
//!
//! # Layers
//!
//! Each of `layout`, `pattern`, `algebra`, `kernels` and `circuit` imports only from those before it.
//! `coloring` needs only patterns, and `points` and `sampling` need none.
//! Kernels choose their device as those of `rushlight_dense` do.

mod algebra;
pub mod circuit;
mod coloring;
mod kernels;
mod layout;
mod pattern;
mod points;
pub mod sampling;

pub use algebra::{Intersection, Plan, Projection, Transfer, Union};
pub use coloring::{Coloring, Products};
pub use kernels::{Attention, Factor, Major, Matrix, Product};
pub use layout::Layout;
pub use pattern::{Pattern, live_patterns};
pub use points::Neighborhood;
