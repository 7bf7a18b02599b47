//! A tensor engine with autograd, in which sparse tensors are as ordinary as dense ones.
//!
//! ```
//! use rushlight::{Device, Layout, Tensor};
//!
//! let dense = Tensor::new([[0f32, 0., 3.], [4., 0., 5.]], Device::Cpu)?;
//! let a = dense.to_layout(Layout::Csr)?.requires_grad_(true)?;
//! let x = Tensor::new([1f32, 2., 3.], Device::Cpu)?;
//!
//! a.matmul(&x)?.sum_all()?.backward()?;
//!
//! // The gradient of a sparse tensor has its layout and its entries.
//! let grad = a.grad().unwrap();
//! assert_eq!(grad.layout(), Layout::Csr);
//! assert_eq!(grad.values()?.to_vec::<f32>()?, [3., 1., 3.]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! A method of [`Tensor`] means what it means on the dense tensor, whatever the layout. A function
//! in [`sparse`] sees the stored entries only.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cuda` | NVIDIA GPUs, as [`Device::Cuda`] |
//! | `mpi` | Several processes, in [`distributed`] |
//! | `proptest` | `check::strategies`, for property tests |
//!
//! The promised API is what these pages show. Hidden items and the other `rushlight-` crates can
//! change in any release, so a trait that shows no method is not yours to implement.

mod args;
pub mod autograd;
pub mod candle;
pub mod check;
pub mod distributed;
pub mod graph;
pub mod io;
pub mod linalg;
mod maps;
pub mod memory;
pub mod metrics;
mod modes;
pub mod nn;
mod ops;
pub mod optim;
mod options;
mod print;
mod profiler;
mod random;
pub mod sample;
pub mod sparse;
mod tensor;

pub use args::{Int, IntList, Nested};
pub use half::{bf16, f16};
pub use modes::Tasks;
pub use ops::{LayoutOptions, Step, Subscript, Subscripts, Unique};
pub use print::{PrintOptions, get_printoptions, set_printoptions};
pub use random::{Generator, manual_seed};
pub use rushlight_dense::{DType, Device, Element, Error, ErrorKind, Result, Scalar};
pub use rushlight_sparse::Layout;
pub use tensor::{Operand, Pattern, Tensor};
