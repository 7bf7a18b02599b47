//! Changing the stored values, and no position.

use rushlight_dense::{Dims, bail, ensure, shape};

use super::construct::check_one_order;
use super::matrix_parts;
use crate::ops::{Parts, result_dtype};
use crate::tensor::{call, op};
use crate::{Operand, Result, Tensor};

/// An order in which a sparse tensor's entries are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// That of [`Tensor::values`], which depends on the layout. A COO tensor must be coalesced.
    #[default]
    Values,
    /// By batch, then row, then column.
    RowMajor,
    /// By batch, then column, then row.
    ColumnMajor,
}

/// `a` with `function` applied to its [`values`](Tensor::values).
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let a = Tensor::new([[0f32, 2.], [4., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let inverted = sparse::map_values(&a, |values| values.reciprocal())?;
/// assert_eq!(inverted.to_dense()?.to_vec::<f32>()?, [0., 0.5, 0.25, 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn map_values(a: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let a = a.snapshot();
    let values = function(&a.values()?)?;
    call("sparse::map_values", || Tensor::from_pattern(&a.pattern()?.coalesce()?, &values))
}

/// `a` with `other` added at its stored entries: a number, a row vector `[1, n]`, a column vector
/// `[m, 1]`, or any other tensor that broadcasts to the shape of `a`.
#[track_caller]
pub fn add(a: &Tensor, other: impl Into<Operand>) -> Result<Tensor> {
    let other = &other.into().0;
    op("sparse::add", "AddBackward0", &[a, other], || {
        let parts = a.sparse_parts()?;
        if other.as_number().is_some() {
            return parts.map(|values| values.add(other))?.build();
        }
        if shape::check_expands(other.shape(), a.shape()).is_err() {
            let vector = |from_end| {
                shape::resized(a.shape(), parts.pattern.rank().saturating_sub(from_end), 1)
            };
            let examples = match parts.pattern.rank() {
                0 | 1 => String::new(),
                _ => format!(
                    ", such as a row vector {:?} or a column vector {:?}",
                    vector(2),
                    vector(1)
                ),
            };
            bail!(
                Shape,
                "expected a shape that broadcasts to {:?}{examples}, got {:?}",
                a.shape(),
                other.shape()
            );
        }
        a.device().expect_same(other.device())?;
        let dtype = result_dtype(&[a, other]);
        let addends = other.to_dtype(dtype)?.values_at(&parts.pattern, parts.dense_shape())?;
        parts.map(|values| values.to_dtype(dtype)?.add(addends))?.build()
    })
}

/// `a` with one operand added to each entry, given in the order of [`Tensor::values`].
///
/// `operands` has the shape of the values, or one row for each entry. Its dense dimensions
/// broadcast, and may be left out.
#[track_caller]
pub fn add_nnz(a: &Tensor, operands: &Tensor) -> Result<Tensor> {
    add_nnz_with(a, operands, Order::Values)
}

/// [`add_nnz`] with the operands in `order`.
#[track_caller]
pub fn add_nnz_with(a: &Tensor, operands: &Tensor, order: Order) -> Result<Tensor> {
    op("sparse::add_nnz", "AddBackward0", &[a, operands], || {
        per_entry(a, operands, order, |a, b| a.add(b))
    })
}

/// `a` with each entry multiplied by its own operand, given as for [`add_nnz`].
#[track_caller]
pub fn mul_nnz(a: &Tensor, operands: &Tensor) -> Result<Tensor> {
    mul_nnz_with(a, operands, Order::Values)
}

/// [`mul_nnz`] with the operands in `order`.
#[track_caller]
pub fn mul_nnz_with(a: &Tensor, operands: &Tensor, order: Order) -> Result<Tensor> {
    op("sparse::mul_nnz", "MulBackward0", &[a, operands], || {
        per_entry(a, operands, order, |a, b| a.mul(b))
    })
}

/// The dense sizes of `operands`, which list something for each entry of `pattern`.
pub(super) fn sizes_per_entry<'a>(
    pattern: &rushlight_sparse::Pattern,
    operands: &'a Tensor,
) -> Result<&'a [usize]> {
    let (shown, entries, given) = (pattern.values_shape(), pattern.entries(), operands.shape());
    match given.strip_prefix(&shown[..]).or(given.strip_prefix(&[entries])) {
        Some(sizes) => Ok(sizes),
        None => bail!(
            Shape,
            "needs one for each of {entries} entries, so a shape that starts with {shown:?}, got {given:?}"
        ),
    }
}

fn per_entry(
    a: &Tensor,
    operands: &Tensor,
    order: Order,
    combine: fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if order == Order::Values {
        check_one_order(a)?;
    }
    let parts = if order == Order::ColumnMajor { matrix_parts(a)? } else { a.sparse_parts()? };
    let Parts { pattern, values } = &parts;
    operands.dense()?;
    let sizes = sizes_per_entry(pattern, operands)?;
    let dense_dim = sizes.len().max(parts.dense_shape().len());
    let rows = |sizes: &[usize]| {
        shape::join(&[&[pattern.entries()], &vec![1; dense_dim - sizes.len()], sizes])
    };
    ensure!(
        shape::broadcast(sizes, parts.dense_shape()).is_ok(),
        Shape,
        "the operands' dense sizes {sizes:?} don't broadcast with {:?}",
        parts.dense_shape()
    );

    let mut operands = operands.view_as(&rows(sizes))?;
    if order != Order::Values {
        let mut dims: Dims = shape::others(pattern.rank(), &[]);
        if order == Order::ColumnMajor {
            dims.swap(pattern.rank() - 2, pattern.rank() - 1);
        }
        operands = operands.transfer(&pattern.unsorting(&dims)?)?;
    }
    Parts {
        values: combine(&values.view_as(&rows(parts.dense_shape()))?, &operands)?,
        pattern: pattern.clone(),
    }
    .build()
}

/// [`Tensor::dropout`] of the stored values. The pattern stays, with its caches.
#[track_caller]
pub fn dropout(a: &Tensor, p: f64, training: bool) -> Result<Tensor> {
    call("sparse::dropout", || a.expect_sparse().and_then(|_| a.dropout(p, training)))
}
