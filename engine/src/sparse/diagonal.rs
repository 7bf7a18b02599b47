//! The diagonals of a sparse matrix.

use rushlight_dense::{Indices, bail, ensure, shape};
use rushlight_sparse::Pattern;

use super::create::build_in;
use super::matrix_parts;
use crate::args::shape_of;
use crate::ops::{Parts, result_dtype};
use crate::tensor::{op, tensors};
use crate::{IntList, Layout, Operand, Result, Tensor};

/// The square matrix with the dense vector `values` on its diagonal. Leading dimensions are a batch.
#[track_caller]
pub fn diag(values: &Tensor, layout: Layout) -> Result<Tensor> {
    op("sparse::diag", "DiagEmbedBackward0", &[values], || {
        ensure!(values.dim() > 0, Shape, "needs a vector, got a scalar");
        let flat = values.view_as(&[values.dense()?.numel()])?;
        let pattern = Pattern::identity(
            &shape::join(&[values.shape(), &[values.size(-1)?]]),
            values.device(),
        )?;
        build_in(Parts { pattern, values: flat }, layout)
    })
}

/// The matrix of `shape` with each of the dense `diagonals` at its offset above the main one.
///
/// A diagonal is a vector of its length, or one element that fills it. Offsets don't repeat.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let (side, middle) = (Tensor::new(-1f32, Device::Cpu)?, Tensor::new([2f32, 3.], Device::Cpu)?);
/// let a = sparse::diags(&[&side, &middle, &side], &[-1, 0, 1], [2, 2], Layout::Csr)?;
/// assert_eq!(a.values()?.to_vec::<f32>()?, [2., -1., -1., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn diags(
    diagonals: &[impl AsRef<Tensor>],
    offsets: &[i64],
    shape: impl IntList,
    layout: Layout,
) -> Result<Tensor> {
    let diagonals = tensors(diagonals);
    op("sparse::diags", "DiagEmbedBackward0", &diagonals, || {
        let sizes = shape_of(shape)?;
        let [rows, columns] = sizes[..] else {
            bail!(Shape, "needs rows and columns, got {sizes:?}")
        };
        let (count, given) = (diagonals.len(), offsets.len());
        ensure!(count == given && count > 0, Argument, "got {given} offsets for {count} diagonals");
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|&nth| offsets[nth]);
        if let Some(pair) = order.windows(2).find(|pair| offsets[pair[0]] == offsets[pair[1]]) {
            bail!(Argument, "the offset {} is given twice", offsets[pair[0]]);
        }
        let (mut values, mut lists) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (diagonal, offset) in order.into_iter().map(|nth| (diagonals[nth], offsets[nth])) {
            let first =
                [offset.min(0), offset.max(0)].map(|skipped| skipped.unsigned_abs() as usize);
            let len = rows.saturating_sub(first[0]).min(columns.saturating_sub(first[1]));
            ensure!(
                matches!(diagonal.dense()?.shape(), [] | [1]) || diagonal.shape() == [len],
                Shape,
                "the diagonal at offset {offset} of {sizes:?} has {len} elements, got shape {:?}",
                diagonal.shape()
            );
            Indices::check_len(len)?;
            values.push(diagonal.expand_to(&[len])?);
            for side in 0..2 {
                lists[side]
                    .push(Indices::range(first[side]..first[side] + len, diagonal.device())?);
            }
        }
        let values = Tensor::cat(&values, 0)?;
        let lists = vec![Indices::cat(&lists[0], rows)?, Indices::cat(&lists[1], columns)?];
        let pattern = Pattern::from_coordinates(lists, values.shape()[0], &sizes);
        build_in(Parts { pattern, values }.apply(Pattern::coalesce)?, layout)
    })
}

/// `a` without the entries on its diagonal.
#[track_caller]
pub fn remove_diag(a: &Tensor) -> Result<Tensor> {
    remove_diag_with(a, 0)
}

/// [`remove_diag`] for the diagonal at `offset` above the main one.
#[track_caller]
pub fn remove_diag_with(a: &Tensor, offset: i64) -> Result<Tensor> {
    op("sparse::remove_diag", "MaskedFillBackward0", &[a], || {
        matrix_parts(a)?.apply(|pattern| pattern.band(offset, offset, false))?.build()
    })
}

/// `a` with its whole diagonal stored and set to `values`: a number, or a dense tensor that
/// broadcasts to `[batch..., min(rows, columns), dense...]`.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let a = Tensor::new([[5f32, 2.], [0., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// assert_eq!(sparse::set_diag(&a, 1)?.values()?.to_vec::<f32>()?, [1., 2., 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn set_diag(a: &Tensor, values: impl Into<Operand>) -> Result<Tensor> {
    set_diag_with(a, values, 0)
}

/// [`set_diag`] for the diagonal at `offset` above the main one, which is as long as
/// [`Tensor::diagonal`] gives it.
#[track_caller]
pub fn set_diag_with(a: &Tensor, values: impl Into<Operand>, offset: i64) -> Result<Tensor> {
    let values = &values.into().0;
    op("sparse::set_diag", "DiagonalScatterBackward0", &[a, values], || {
        let (parts, dtype) = (matrix_parts(a)?, result_dtype(&[a, values]));
        let values = values.or_scalar(dtype, a.device())?.to_dtype(dtype)?;
        values.dense()?.device().expect_same(a.device())?;
        let (pattern, len) = diagonal_of(&parts.pattern, offset)?;
        let batch = &pattern.shape()[..pattern.rank() - 2];
        let diagonal = shape::join(&[batch, &[len], parts.dense_shape()]);
        let values = values
            .expand_to(&diagonal)?
            .view_as(&shape::join(&[&[pattern.entries()], parts.dense_shape()]))?;

        let rest = parts
            .map(|values| values.to_dtype(dtype))?
            .apply(|pattern| pattern.band(offset, offset, false))?;
        let whole = rest.build()?.add(Parts { pattern, values }.build()?)?.parts()?;
        whole
            .apply(|pattern| {
                pattern.fit_to(a.layout().unblocked(), a.expect_sparse()?.pattern.index_dtype())
            })?
            .build()
    })
}

/// All positions on a diagonal of the matrices of `pattern`, and how many each matrix has.
fn diagonal_of(pattern: &Pattern, offset: i64) -> Result<(Pattern, usize)> {
    let (rows, mut sizes) = (pattern.rank() - 2, shape::copy(pattern.shape()));
    let shifted = rows + usize::from(offset > 0);
    let size = sizes[shifted];
    let skipped = usize::try_from(offset.unsigned_abs()).map_or(size, |skipped| skipped.min(size));
    sizes[shifted] -= skipped;
    let diagonal = match offset {
        0 => pattern.main_diagonal()?,
        _ => Pattern::identity(&sizes, pattern.home())?.pad(shifted, skipped, size)?.pattern,
    };
    Ok((diagonal, sizes[rows].min(sizes[rows + 1])))
}
