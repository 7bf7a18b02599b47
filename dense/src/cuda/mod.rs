//! Runs CUDA C++ kernels. All of it compiles without the feature `cuda`; then no GPU can be opened.
//!
//! A kernel is a function template in a `.cu` file beside its CPU form, and may use `prelude.cuh`,
//! `split.cuh` and `formulas.cuh`.
//! A [`Launch`] lists its arguments. From their types comes a `__global__` entry that calls the
//! template, so the C++ compiler deduces the dtypes and checks the arguments. NVRTC compiles each
//! distinct entry on first use.
//!
//! All threads share one stream per GPU, so work runs in the order in which it was issued.

mod launch;
mod packs;
pub(crate) mod tiles;

pub(crate) use launch::TABLE_WORDS;
pub use launch::{Launch, WARP};
pub use packs::pack_len;
pub(crate) use packs::{Packs, reads_packs};

pub use crate::driver::BLOCK;
