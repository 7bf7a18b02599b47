//! The one gradient rule of all solvers.
//!
//! If `a x = b` and the gradient of `x` is `g`, that of `b` is the `y` with `aᵀ y = g`, and that of
//! `a` is `-y xᵀ`. Both are differentiable in turn, and use the same solver.

use std::sync::Arc;

use rushlight_dense::{Dims, bail, ensure, shape};

use super::checks::is_finite;
use crate::ops::check_alike;
use crate::tensor::{Derivative, record_joint};
use crate::{Result, Tensor, sparse};

pub(super) const NODE: &str = "LinalgSolveExBackward0";

/// A way to solve with a batch of matrices. It holds no tensor that requires a gradient.
pub(super) trait Solver: Send + Sync {
    /// The solutions for the columns of `b`, which has the matrices' batch. They are like `b`.
    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor>;
}

/// The right-hand sides `b` of `a`, as `[batch of a..., rows, k]`, and the way back.
pub(super) struct Sides {
    pub columns: Tensor,
    /// A batch dimension that only `b` has joins its columns, so no matrix is repeated.
    order: Dims,
    shape: Dims,
    is_vector: bool,
}

impl Sides {
    pub fn new(a: &Tensor, b: &Tensor) -> Result<Self> {
        check_alike(a, b)?;
        let (own, &[rows, _]) = a.shape().split_last_chunk().expect("checked matrices");
        let is_vector = b.dense()?.shape().len() == 1 || b.shape() == &a.shape()[..a.dim() - 1];
        let matrices = if is_vector { b.unsqueeze(-1)? } else { b.clone() };
        let fits = matrices.shape().split_last_chunk().filter(|(_, [height, _])| *height == rows);
        let Some((Ok(batch), count)) =
            fits.map(|(batch, [_, k])| (shape::broadcast(own, batch), *k))
        else {
            bail!(
                Shape,
                "the right-hand side for shape {:?} must be [{rows}] or [..., {rows}, k], got {:?}",
                a.shape(),
                b.shape()
            );
        };
        let (rank, shape) = (batch.len(), shape::join(&[&batch, &[rows, count]]));
        let sizes = shape::join(&[&vec![1; rank - own.len()], own]);
        let shared: Dims = (0..rank).filter(|&dim| sizes[dim] != batch[dim]).collect();
        let order = shape::join(&[&shape::others(rank, &shared), &[rank], &shared, &[rank + 1]]);
        let count = shape::count(&shape::join(&[&shape::pick(&batch, &shared), &[count]]))?;
        let columns = matrices.expand_to(&shape)?.permuted(&order)?;
        let columns = columns.view_as(&shape::join(&[own, &[rows, count]]))?;
        Ok(Self { columns, order, shape, is_vector })
    }

    /// The solutions for the columns, in the form that `b` had.
    pub fn restore(&self, x: &Tensor) -> Result<Tensor> {
        let shape = shape::resized(&self.shape, self.shape.len() - 2, x.size(-2)?);
        let x = x.view_as(&shape::pick(&shape, &self.order))?;
        let x = x.permuted(&shape::inverse(&self.order))?.contiguous()?;
        if self.is_vector { x.squeeze(-1) } else { Ok(x) }
    }
}

/// The solution for the columns `b`, by the `solver` of `a`.
pub(super) fn solve(
    solver: &Arc<dyn Solver>,
    a: &Tensor,
    b: &Tensor,
    transposed: bool,
) -> Result<Tensor> {
    record(solver, a, b, transposed, &checked(b, |b| solver.solve(b, transposed))?)
}

/// What `solve` gives for the numbers of `b`, if both are finite.
pub(super) fn checked(b: &Tensor, solve: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let b = b.detach().contiguous()?;
    ensure!(is_finite(&b)?, Numerical, "the right-hand side holds a NaN or an infinity");
    let x = solve(&b)?;
    ensure!(
        is_finite(&x)?,
        Numerical,
        "the solution overflows {}: the matrix is singular or nearly so, or needs scaling",
        b.dtype()
    );
    Ok(x)
}

/// The known solution `x`, as a function of `a` and `b`.
pub(super) fn record(
    solver: &Arc<dyn Solver>,
    a: &Tensor,
    b: &Tensor,
    transposed: bool,
    x: &Tensor,
) -> Result<Tensor> {
    let (solver, x) = (solver.clone(), vec![x.array()?.into()]);
    let mut outputs = record_joint(NODE, &[a, b], x, (&[a], true), move |joint| {
        let (a, x) = (&joint.saved[0], &joint.saved[1]);
        let y = solve(&solver, a, &joint.gradients[0], !transposed)?;
        let (left, right) = if transposed { (x, &y) } else { (&y, x) };
        let of_matrix = joint.needed[0].then(|| outer_on(a, &left.neg()?, right)).transpose()?;
        Ok(vec![of_matrix, joint.needed[1].then_some(y)])
    });
    Ok(annotated(outputs.remove(0), a))
}

/// The solutions `x` that were just recorded for `a` and some columns. Each follows its own matrix
/// and its own column.
pub(super) fn annotated(x: Tensor, a: &Tensor) -> Tensor {
    x.annotate(|| {
        let of_columns = shape::resized(x.shape(), x.dim() - 2, 1);
        let of_matrices = shape::resized(&of_columns, x.dim() - 1, 1);
        Derivative::Mixes(vec![if a.is_sparse() { Dims::new() } else { of_matrices }, of_columns])
    });
    x
}

/// `left @ rightᵀ` at the entries of `a`.
pub(super) fn outer_on(a: &Tensor, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    if a.is_sparse() { sparse::sampled_dot(a, left, right) } else { left.matmul(&flipped(right)?) }
}

/// The transpose of each matrix.
pub(super) fn flipped(a: &Tensor) -> Result<Tensor> {
    a.transpose(-1, -2)
}
