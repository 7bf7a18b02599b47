//! The methods of `Tensor`, a small family to a file.
//!
//! An op is in one place: its docs, checks, forward, backward and node name. A *primitive* runs a
//! kernel and finishes a `Record`; a *composite* is written with other ops. On sparse tensors
//! nearly all are composites: take the tensor apart into [`Parts`], work on the values, and build.

mod activation;
mod argmax;
mod arithmetic;
mod band;
mod batched;
mod checkpoint;
mod choose;
mod compare;
mod convert;
mod count;
mod create;
mod distance;
mod dropout;
mod einsum;
mod elementwise;
mod entries;
mod index;
mod join;
mod logic;
mod magnitude;
mod matmul;
mod mean;
mod operators;
mod order;
mod parts;
mod picks;
mod prod;
mod products;
mod random;
mod read;
mod rearrange;
mod reduce;
mod reducer;
mod reshape;
mod rows;
mod scatter_reduce;
mod slice;
mod softmax;
mod sort;
mod spgemm;
mod spmm;
mod stored;
mod subscript;
mod unary;
mod write;

pub(crate) use batched::times_dense;
pub use checkpoint::checkpoint;
pub use convert::LayoutOptions;
pub use count::Unique;
pub(crate) use elementwise::{compute, fused, on_any_layout, result_dtype};
pub(crate) use join::{cat_sparse, joint_dtype};
pub(crate) use matmul::check_alike;
pub(crate) use parts::{Parts, building_node};
pub(crate) use reduce::{check_float, widened};
pub use reducer::Reduce;
pub(crate) use reducer::Reducer;
pub(crate) use softmax::softmax_segments;
pub(crate) use spmm::{sddmm, spmm};
pub use subscript::{Step, Subscript, Subscripts};
