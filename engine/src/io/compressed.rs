//! Compressed matrices whose indices are in any order, as products in SciPy and PyTorch leave them.

use std::iter::repeat_n;

use rushlight_dense::shape;

use super::try_collect;
use crate::{Device, ErrorKind, Layout, LayoutOptions, Result, Tensor};

/// What `build` makes of a tensor's `arrays`. If those are the pointers, indices and values of one
/// matrix, each line is sorted and its repeats are added where `build` needs that.
pub(super) fn in_any_order(
    arrays: &[Tensor],
    build: &dyn Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    match (build(arrays), arrays) {
        (Err(error), [pointers, plain, values])
            if error.kind() == ErrorKind::Index && pointers.dim() == 1 =>
        {
            sorted(pointers, plain, values)?.map_or(Err(error), |arrays| build(&arrays))
        }
        (outcome, _) => outcome,
    }
}

/// The arrays in order, unless they have another fault.
fn sorted(pointers: &Tensor, plain: &Tensor, values: &Tensor) -> Result<Option<[Tensor; 3]>> {
    let lines = lines_of(pointers, plain)?.filter(|lines| lines.shape() != [0]);
    let (Some(lines), [_, block @ ..]) = (lines, values.shape()) else { return Ok(None) };
    let Ok(last) = usize::try_from(plain.amax(0)?.item::<i64>()?) else { return Ok(None) };
    let size = shape::join(&[&[pointers.shape()[0] - 1, last + 1], block]);
    let options = LayoutOptions::new().dense_dim(block.len()).index_dtype(plain.dtype());
    let matrix = Tensor::sparse_coo(&Tensor::stack(&[&lines, plain], 0)?, values, size)?
        .to_layout_with(Layout::Csr, options)?;
    Ok(Some([matrix.crow_indices()?, matrix.col_indices()?, matrix.values()?]))
}

/// The row (or column) of each entry, if the pointers are valid.
pub(super) fn lines_of(pointers: &Tensor, plain: &Tensor) -> Result<Option<Tensor>> {
    let (pointers, nnz) = (pointers.to_vec::<i64>()?, plain.numel()?);
    if !pointers.is_sorted()
        || pointers.first() != Some(&0)
        || pointers.last() != Some(&(nnz as i64))
    {
        return Ok(None);
    }
    let spans = pointers.windows(2).zip(0i64..);
    let lines = spans.flat_map(|(span, line)| repeat_n(line, (span[1] - span[0]) as usize));
    Tensor::from_vec(try_collect(lines)?, [nnz], Device::Cpu).map(Some)
}
