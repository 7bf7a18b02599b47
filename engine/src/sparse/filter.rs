//! Dropping entries, and asking for them. A dropped entry gets a gradient of zero.

use rushlight_dense::{Extent, Groups, Indices, ensure, rule, shape};

use super::construct::check_one_order;
use super::values::sizes_per_entry;
use crate::args::dim_of;
use crate::ops::Parts;
use crate::tensor::{call, op};
use crate::{DType, Int, Pattern, Result, Tensor};

/// The entries at which the bool vector `mask` holds.
fn keep(parts: Parts, mask: &Tensor) -> Result<Tensor> {
    let kept = mask.array()?.nonzero_positions()?;
    parts.apply(|pattern| pattern.keep(&kept))?.build()
}

/// `a` without the entries whose absolute value is at most `threshold`; with 0, without its stored
/// zeros. An entry with dense dimensions stays if any of its elements does. NaN stays.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let a = Tensor::new([[0.1f32, -2.], [3., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// assert_eq!(sparse::prune(&a, 0.5)?.values()?.to_vec::<f32>()?, [-2., 3.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn prune(a: &Tensor, threshold: f64) -> Result<Tensor> {
    op("sparse::prune", "SparseMaskBackward0", &[a], || {
        ensure!(!threshold.is_nan(), Argument, "the threshold is NaN");
        let parts = a.sparse_parts()?;
        let stays = parts.values.detach().abs()?.le(threshold)?.eq(false)?.any_nonzero_after(1)?;
        keep(parts, &stays)
    })
}

/// The entries at which `mask` holds. It has a bool for each, in the order of [`Tensor::values`].
/// A COO tensor must be coalesced.
///
/// A mask with one bool for each block of a BSR or BSC tensor selects whole blocks, and the result
/// keeps the layout.
#[track_caller]
pub fn select_entries(a: &Tensor, mask: &Tensor) -> Result<Tensor> {
    op("sparse::select_entries", "SparseMaskBackward0", &[a], || {
        check_one_order(a)?;
        let parts = a.sparse_parts()?;
        let shown = parts.pattern.values_shape();
        if a.layout().block().is_some() && mask.shape() == &shown[..shown.len() - 2] {
            let blocks = mask.numel()?;
            let kept = a.checked_mask(&mask.view_as(&[blocks])?, blocks)?.nonzero_positions()?;
            return parts.apply(|pattern| pattern.keep_blocks(&kept))?.build();
        }
        let sizes = sizes_per_entry(&parts.pattern, mask)?;
        ensure!(
            sizes.is_empty(),
            Shape,
            "the mask must have one bool for each entry, got shape {:?}",
            mask.shape()
        );
        let entries = parts.pattern.entries();
        keep(parts, &Tensor::constant(a.checked_mask(&mask.view_as(&[entries])?, entries)?))
    })
}

/// The `k` largest stored entries of each line along `dim`, or all that it has. Ties go to the
/// lowest index.
///
/// Along a sparse dimension, an entry with dense dimensions ranks by their sum. Along a dense one,
/// all dimensions of the result are sparse.
#[track_caller]
pub fn topk(a: &Tensor, k: usize, dim: impl Int) -> Result<Tensor> {
    op("sparse::topk", "TopkBackward0", &[a], || {
        let (mut parts, dim) = (a.sparse_parts()?, dim_of(dim, a.dim())?);
        if parts.values_dim(dim).is_some() {
            parts = parts.with_dense_dim(0)?;
        }
        let Parts { pattern, values } = &parts;
        let scores = values
            .detach()
            .widen()?
            .view_as(&[pattern.entries(), parts.dense_shape().iter().product()])?
            .sum(1)?;
        // In every layout, the entries of one line come in the order of their index along it.
        let (ranking, len) = (scores.argsort(0, true)?.array()?.contiguous()?, pattern.entries());
        let ranking = Indices::unchecked(ranking);
        let ranking =
            Indices::map(len, Extent::Below(len), rule!([ranking], |rank| ranking.at(rank)))?;
        let lines = pattern.project(&shape::others(pattern.rank(), &[dim]))?.map;

        let line_of = lines.sources();
        let Groups { offsets, members } =
            Groups::by(&line_of.pick(&ranking)?, lines.bound(), None)?.0;
        let places = ranking.reordered(members.as_ref())?.inverse()?;
        let stays = rule!([places, offsets, line_of, k], |entry| places.at(entry)
            - offsets.at(line_of.at(entry))
            < k);
        let kept = Indices::compact(len, stays)?;
        parts.apply(|pattern| pattern.keep(&kept))?.build()
    })
}

/// Whether `a` stores each position in `indices`, which has a row for each batch and sparse
/// dimension and a column for each position.
#[track_caller]
pub fn contains(a: &Tensor, indices: &Tensor) -> Result<Tensor> {
    call("sparse::contains", || {
        a.device().expect_same(indices.device())?;
        let pattern = a.expect_sparse()?.pattern.coalesce()?.pattern;
        let asked = Pattern::coo(indices, pattern.shape())?.inner;
        let found = pattern.locate(&asked.all_coordinates()?, asked.entries())?;
        Tensor::constant(found.export(DType::I64, a.device())?).ge(0)
    })
}
