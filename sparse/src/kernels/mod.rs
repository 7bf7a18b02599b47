//! The compute kernels. Every layout reaches them as a [`Matrix`].

mod attention;
mod banded;
mod banded_dots;
mod cuda;
mod dots;
mod expansion;
mod extreme;
mod matrix;
mod output;
mod panels;
mod product;
mod reader;
mod rows;
mod scratch;
mod sddmm;
mod spgemm;
mod spmm;
mod symbolic;

pub use attention::Attention;
pub use matrix::Matrix;
pub use panels::Major;
pub use product::{Factor, Product};

/// Entries to fetch ahead of their use. More hide more latency, until they evict each other.
const AHEAD: usize = 16;
