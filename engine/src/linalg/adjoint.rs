//! The one gradient rule of all solvers.
//!
//! If `a x = b` and the gradient of `x` is `g`, that of `b` is the `y` with `aᵀ y = g`, and that of
//! `a` is `-y xᵀ`. Both are differentiable in turn, and use the same solver.

use std::sync::Arc;

use rushlight_dense::ensure;

use super::checks::is_finite;
use crate::autograd::record_joint;
use crate::{DType, Result, Tensor, sparse};

pub(super) const NODE: &str = "LinalgSolveExBackward0";

/// A way to solve with one matrix. It holds no tensor that requires a gradient.
pub(super) trait Solver: Send + Sync {
    /// The solutions for the rows of `sides`, which is a contiguous `[k, n]` of `F64`, as rows.
    fn solve(&self, sides: &Tensor, transposed: bool) -> Result<Tensor>;
}

/// The solution for the checked `b`, by the `solver` of `a`.
pub(super) fn solve(
    solver: &Arc<dyn Solver>,
    a: &Tensor,
    b: &Tensor,
    transposed: bool,
) -> Result<Tensor> {
    ensure!(is_finite(b)?, Numerical, "the right-hand side holds a NaN or an infinity");
    let sides = columns(&b.detach())?.t()?.to_dtype(DType::F64)?.contiguous()?;
    let x = solver.solve(&sides, transposed)?.to_dtype(b.dtype())?;
    ensure!(
        is_finite(&x)?,
        Numerical,
        "the solution overflows {}: the matrix is nearly singular, or needs scaling",
        b.dtype()
    );
    let x = x.t()?.contiguous()?.view_as(b.shape())?.data().into_owned();

    let solver = solver.clone();
    let mut outputs = record_joint(NODE, &[a, b], vec![x], (&[a], true), move |joint| {
        let (a, x) = (&joint.saved[0], &joint.saved[1]);
        let y = solve(&solver, a, &joint.gradients[0], !transposed)?;
        let (left, right) = if transposed { (x, &y) } else { (&y, x) };
        let of_matrix = joint.needed[0].then(|| outer_on(a, &left.neg()?, right)).transpose()?;
        Ok(vec![of_matrix, joint.needed[1].then_some(y)])
    });
    Ok(outputs.remove(0))
}

/// `left @ rightᵀ` at the entries of `a`.
fn outer_on(a: &Tensor, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let (left, right) = (columns(left)?, columns(right)?);
    if a.is_sparse() { sparse::sampled_dot(a, &left, &right) } else { left.matmul(&right.t()?) }
}

fn columns(x: &Tensor) -> Result<Tensor> {
    if x.dim() == 1 { x.unsqueeze(1) } else { Ok(x.clone()) }
}
