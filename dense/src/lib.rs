//! Dense arrays on candle-core storage, and the kernels that work on them.
//!
//! This crate knows no gradient and no sparse layout. It is internal: depend on `rushlight`, whose
//! API is the only one that is promised.
//!
//! Kernels trust their callers for shapes and dtypes, which the engine checks with the user's op in
//! mind. They check what memory safety rests on.

mod along;
mod array;
pub mod attention;
pub mod cuda;
mod device;
mod distance;
mod dtype;
mod error;
pub mod fuse;
mod gate;
mod index;
mod lanes;
pub mod lines;
mod matmul;
pub mod memory;
mod number;
pub mod optim;
pub mod pointwise;
pub mod random;
mod scalar;
mod segments;
pub mod shape;
pub mod simd;
pub mod threads;
pub mod windows;

pub use along::{Landing, Places};
pub use array::transpose::transpose;
pub use array::{Array, Stamp, View};
pub use device::Device;
pub use distance::Metric;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use fuse::Lazy;
pub use index::{
    Answer, Argument, Extent, Groups, IndexMap, Indices, Ints, Keys, MAX_ENTRIES, PairSums, Rule,
    RuleOperand, is_sorted, sort_keys, sort_order,
};
pub use lanes::Stored;
pub use number::{Number, Real};
pub use scalar::Scalar;
pub use segments::{Fold, Offsets, Segments, Softmax, Task};
pub use shape::Dims;
