//! Functions that see only the stored entries of a sparse tensor, and new sparse tensors.
//!
//! A method of [`Tensor`] treats an unstored element as a zero. Here it does not
//! exist: [`softmax`] gives it no weight, and the mean of [`reduce`] does not count it. All five
//! layouts work, and duplicates are added up first.
//!
//! A sparse tensor has batch dimensions (in a compressed layout), then sparse ones, then dense
//! ones. *Rows* and *columns* here are the last two sparse dimensions.

mod construct;
mod create;
mod diagonal;
mod filter;
mod graph;
mod product;
mod reduce;
mod values;

pub use create::{block_diag, eye, pad_batches, zeros};
pub use diagonal::{diag, diags, remove_diag, remove_diag_with, set_diag, set_diag_with};
pub use filter::{contains, prune, select_entries, topk};
pub use graph::{from_edge_index, to_undirected};
pub use product::{mm, sampled_addmm, sampled_dot};
pub use reduce::{log_softmax, reduce, softmax};
pub use values::{Order, add, add_nnz, add_nnz_with, dropout, map_values, mul_nnz, mul_nnz_with};

use crate::ops::Parts;
pub use crate::ops::Reduce;
use crate::{Result, Tensor};

/// The coalesced parts of a tensor that has rows and columns.
pub(crate) fn matrix_parts(a: &Tensor) -> Result<Parts> {
    let parts = a.sparse_parts()?;
    rushlight_dense::ensure!(
        parts.pattern.rank() >= 2,
        Shape,
        "needs two sparse dimensions, but a tensor of shape {:?} has {}",
        a.shape(),
        parts.pattern.rank()
    );
    Ok(parts)
}
