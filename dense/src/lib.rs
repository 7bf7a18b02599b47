//! Dense arrays on candle-core storage, and the kernels that work on them.
//!
//! This crate knows no gradient and no sparse layout. It is internal: depend on `rushlight`, whose
//! API is the only one that is promised.
//!
//! Kernels trust their callers for shapes and dtypes, which the engine checks with the user's op in
//! mind. They check what memory safety rests on.
//!
//! # Layers
//!
//! Each module imports only from those that come before it here.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `error`, `shape`, `dtype`, `device`, `scoped` | Plain values and settings |
//! | `simd`, `driver` | Vector instructions, and the calls into CUDA |
//! | `memory`, `threads` | Buffers and their caches; tasks |
//! | `array` | A strided view of a buffer |
//! | `cuda` | Starts a kernel on arrays |
//! | `copy`, `pointwise` | Packing and joining; formulas and conversions |
//! | `readback` | All that the host reads from a GPU |
//! | `index`, `segments`, `sort`, `index_map` | Lists of positions, and the moves and folds by them |
//! | all others | A family of kernels each, and the bridge to candle |
//!
//! # Devices and dtypes
//!
//! The front of a kernel checks its arguments and then chooses, with no `_` arm and no `cfg`:
//!
//! ```text
//! match x.device().backend() {
//!     Backend::Cpu => cpu::run(x),
//!     Backend::Cuda => cuda::run(x),
//! }
//! ```
//!
//! A comparison with `Device::Cpu` only asks whether the host can read the data, as shortcuts do.
//! The engine never chooses: it asks whether a device has a [`Kernel`] that not all do.
//! Dtypes are chosen likewise, by [`Compute`].

mod along;
mod array;
pub mod attention;
mod candle;
mod copy;
pub mod cuda;
mod device;
mod distance;
pub mod driver;
mod dtype;
mod error;
pub mod fuse;
mod index;
mod index_map;
pub mod lines;
mod matmul;
pub mod memory;
pub mod optim;
pub mod pointwise;
pub mod random;
mod readback;
mod scoped;
mod segments;
pub mod shape;
pub mod simd;
mod sort;
pub mod threads;
pub mod windows;

pub use along::{Places, ScatterOp};
pub use array::{Array, Stamp, View};
pub use copy::transpose;
pub use device::{Backend, Device, Kernel};
pub use distance::Metric;
pub use dtype::{Compute, DType, Element, Fold, Number, Real, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use fuse::Lazy;
pub use index::{
    Argument, Extent, Indices, Ints, Keys, MAX_ENTRIES, Rule, RuleOperand, check_none, is_sorted,
};
pub use index_map::{IndexMap, PairSums};
pub use readback::{Answer, fault};
pub use segments::{Offsets, Segments, Softmax, Split, Task};
pub use shape::Dims;
pub use simd::Stored;
pub use sort::{Groups, sort_keys, sort_order};
