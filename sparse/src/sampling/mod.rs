//! Random choices among a graph's edges and among the pairs that are none.
//!
//! Neighbours are drawn and numbered on either device, and the rest on the host.

mod cuda;
mod links;
mod neighbors;
mod numbering;
mod rng;
mod walks;

pub use links::{Links, Pairs, free_position};
pub use neighbors::{ALL, Hop, Neighbors};
pub use numbering::Numbering;
pub use rng::SplitMix;
pub use walks::Bias;
