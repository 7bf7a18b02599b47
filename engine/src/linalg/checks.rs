//! What the solvers ask of their operands.

use rushlight_dense::{bail, ensure};
use rushlight_solve::Failure;

use super::failure::explain;
use crate::{DType, Result, Tensor};

/// How many roundings may lie between an entry and its mirror image, as after an assembly.
const SYMMETRY_ROUNDINGS: f64 = 64.;

/// The rows and the columns of `a`, if it is a matrix of floats or a batch of them.
pub(super) fn check_matrices(a: &Tensor) -> Result<[usize; 2]> {
    let shape = a.matrix_shape()?;
    ensure!(
        !a.is_sparse() || a.dense_dim() == 0,
        Layout,
        "needs a matrix without dense dimensions; use `to_layout_with` and `dense_dim(0)`"
    );
    check_dtype(a.dtype())?;
    Ok(shape)
}

pub(super) fn check_dtype(dtype: DType) -> Result<()> {
    let is_wide = matches!(dtype, DType::F32 | DType::F64);
    ensure!(is_wide, DType, "needs f32 or f64, got {dtype}; use `to_dtype`");
    Ok(())
}

/// The rows of `a`, if it is a square matrix of floats or a batch of them.
pub(super) fn check_square(a: &Tensor) -> Result<usize> {
    let [rows, columns] = check_matrices(a)?;
    ensure!(rows == columns, Shape, "needs a square matrix, got shape {:?}", a.shape());
    Ok(rows)
}

/// The same for what takes no batch.
pub(super) fn check_one_square(a: &Tensor) -> Result<usize> {
    ensure!(a.dim() == 2, Shape, "needs one square matrix, got shape {:?}", a.shape());
    check_square(a)
}

pub(super) fn check_finite(a: &Tensor) -> Result<()> {
    if is_finite(a)? { Ok(()) } else { Err(explain(Failure::NotFinite)) }
}

pub(super) fn is_finite(x: &Tensor) -> Result<bool> {
    // Zero times anything finite is zero, and NaN otherwise.
    Ok(x.detach().parts()?.values.mul(0.)?.sum_all()?.item::<f64>()? == 0.)
}

/// Fails unless each row of `a` equals its column but for rounding, and names the way out.
pub(super) fn check_symmetric(a: &Tensor, instead: &str) -> Result<()> {
    let a = a.detach();
    let row_sums = |a: &Tensor| a.abs()?.sum(-1)?.to_dense();
    let allowed = row_sums(&a)?.mul(SYMMETRY_ROUNDINGS * a.dtype().epsilon())?;
    match first_true(&row_sums(&a.sub(a.transpose(-1, -2)?)?)?.gt(allowed)?)? {
        Some(row) => bail!(
            Numerical,
            "the matrix is not symmetric: row {row} differs from column {row}; use {instead}"
        ),
        None => Ok(()),
    }
}

/// The position along the last dimension of the first flag that is set.
pub(super) fn first_true(flags: &Tensor) -> Result<Option<i64>> {
    Ok(flags.nonzero()?.to_vec()?.get(flags.dim() - 1).copied())
}

/// The dense diagonal of each matrix.
pub(super) fn diagonal(a: &Tensor) -> Result<Tensor> {
    a.diagonal_with(0, -2, -1)?.to_dense()
}
