//! What the solvers ask of their operands.

use rushlight_dense::{bail, ensure};

use crate::ops::check_alike;
use crate::{DType, Result, Tensor};

/// How many roundings may lie between an entry and its mirror image, as after an assembly.
const SYMMETRY_ROUNDINGS: f64 = 64.;

/// Fails unless `a` is one square matrix of floats.
pub(super) fn check_square(a: &Tensor) -> Result<()> {
    let (shape, dtype) = (a.shape(), a.dtype());
    ensure!(
        matches!(shape, [rows, columns] if rows == columns),
        Shape,
        "needs one square matrix, got shape {shape:?}"
    );
    ensure!(
        !a.is_sparse() || a.dense_dim() == 0,
        Layout,
        "needs a matrix without dense dimensions; use `to_layout_with` and `dense_dim(0)`"
    );
    ensure!(
        matches!(dtype, DType::F32 | DType::F64),
        DType,
        "needs f32 or f64, got {dtype}; use `to_dtype`"
    );
    Ok(())
}

/// Fails unless `a` is square and `b` holds right-hand sides for it.
pub(super) fn check_system(a: &Tensor, b: &Tensor) -> Result<()> {
    check_square(a)?;
    check_alike(a, b)?;
    let size = a.shape()[0];
    ensure!(
        matches!(*b.dense()?.shape(), [rows] | [rows, _] if rows == size),
        Shape,
        "the right-hand side of a {size}x{size} matrix must be [{size}] or [{size}, k], got {:?}",
        b.shape()
    );
    Ok(())
}

pub(super) fn check_finite(a: &Tensor) -> Result<()> {
    ensure!(is_finite(a)?, Numerical, "the matrix holds a NaN or an infinity");
    Ok(())
}

pub(super) fn is_finite(x: &Tensor) -> Result<bool> {
    // Zero times anything finite is zero, and NaN otherwise.
    Ok(x.detach().parts()?.values.mul(0.)?.sum_all()?.item::<f64>()? == 0.)
}

/// Fails unless each row of `a` equals its column but for rounding, and names the way out.
pub(super) fn check_symmetric(a: &Tensor, instead: &str) -> Result<()> {
    let a = a.detach();
    let rounding = if a.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let allowed = a.abs()?.sum(1)?.mul(SYMMETRY_ROUNDINGS * rounding)?;
    match first_true(&a.sub(a.t()?)?.abs()?.sum(1)?.gt(allowed)?)? {
        Some(row) => bail!(
            Numerical,
            "the matrix is not symmetric: row {row} differs from column {row}; use {instead}"
        ),
        None => Ok(()),
    }
}

pub(super) fn first_true(flags: &Tensor) -> Result<Option<i64>> {
    Ok(flags.nonzero()?.to_vec()?.first().copied())
}
