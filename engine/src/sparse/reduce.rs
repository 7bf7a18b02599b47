//! Reductions and softmax over the stored entries.

use rushlight_dense::{Extent, Fold, Groups, IndexMap, Indices, Segments, Softmax, rule, shape};

use crate::args::dim_of;
use crate::ops::{Reduce, Reducer, softmax_segments, widened};
use crate::tensor::op;
use crate::{Int, Result, Tensor};

/// Combines the stored entries along `dim`. The result's layout is that of [`Tensor::sum`].
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse::{self, Reduce}};
/// let a = Tensor::new([[-1f32, 0., -3.], [0., 0., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// assert_eq!(sparse::reduce(&a, 1, Reduce::Mean)?.to_vec::<f32>()?, [-2., 0.]);
/// assert_eq!(sparse::reduce(&a, 1, Reduce::Max)?.to_vec::<f32>()?, [-1., 0.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn reduce(a: &Tensor, dim: impl Int, how: Reduce) -> Result<Tensor> {
    let node = match how {
        Reduce::Sum => "SparseSumBackward0",
        Reduce::Mean => "MeanBackward1",
        Reduce::Max => "MaxBackward0",
        Reduce::Min => "MinBackward0",
    };
    op("sparse::reduce", node, &[a], || {
        a.expect_sparse()?;
        a.reduce(&dim_of(dim, a.dim())?, false, &|x, over| match how {
            Reduce::Sum => over.sum(x),
            Reduce::Mean => widened(x, |x| {
                let count = over.stored()?;
                over.mean(
                    x,
                    &match count.as_number() {
                        Some(count) => Tensor::number(count.to_f64().max(1.).into()),
                        None => count.to_dtype(x.dtype())?,
                    },
                )
            }),
            Reduce::Max | Reduce::Min => {
                first_extreme(x, over, how.fold())?.picked_among(|| over.sum(x))
            }
        })
    })
}

/// The extreme of each group of `x`, or along its one reduced dimension.
fn first_extreme(x: &Tensor, over: &Reducer, fold: Fold) -> Result<Tensor> {
    let Some(groups) = &over.groups else {
        let dim = over.dims[0];
        if x.shape()[dim] == 0 {
            return over.sum(x)?.to_dtype(x.dtype());
        }
        let found = if fold == Fold::Max { x.argmax(dim)? } else { x.argmin(dim)? };
        return x.gather(dim, &found.unsqueeze(dim)?);
    };
    let (sorted, segments) = in_group_order(x, groups)?;
    let found = segments.find_extremes(&sorted.array()?, fold)?;
    let (len, width, all) = (found.numel(), shape::count(&x.shape()[1..])?, sorted.numel()?);
    let (ranks, bounds) = (Indices::unchecked(found.reshape(&[len])?), &groups.groups()?.offsets);
    let place = rule!([ranks, bounds, width], |at| (bounds.at(at / width) + ranks.at(at)) * width
        + at % width);
    let places = IndexMap::injective(Indices::map(len, Extent::Below(all), place)?, all);
    sorted.view_as(&[all])?.gather_by(&places, 0)?.view_as(found.shape())
}

/// The rows of `x` with each group's together, and the segments that they then form.
pub(super) fn in_group_order(x: &Tensor, groups: &IndexMap) -> Result<(Tensor, Segments)> {
    let sorted = sorting(groups)?.map_or(Ok(x.clone()), |order| x.gather_by(&order, 0))?;
    Ok((sorted, Segments::Ragged(groups.groups()?.offsets.clone())))
}

fn sorting(groups: &IndexMap) -> Result<Option<IndexMap>> {
    let Groups { members, .. } = groups.groups()?;
    Ok(members.clone().map(|members| IndexMap::injective(members, groups.targets())))
}

/// The softmax of the stored entries along `dim`. Unstored ones count as minus infinity.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, sparse};
/// let a = Tensor::new([[3f32, 0., 3.], [0., 7., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// assert_eq!(sparse::softmax(&a, 1)?.values()?.to_vec::<f32>()?, [0.5, 0.5, 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn softmax(a: &Tensor, dim: impl Int) -> Result<Tensor> {
    op("sparse::softmax", "SparseSoftmaxBackward0", &[a], || normalize(a, dim, Softmax::Plain))
}

/// The logarithm of [`softmax`] at the stored entries.
#[track_caller]
pub fn log_softmax(a: &Tensor, dim: impl Int) -> Result<Tensor> {
    op("sparse::log_softmax", "SparseLogSoftmaxBackward0", &[a], || normalize(a, dim, Softmax::Log))
}

fn normalize(a: &Tensor, dim: impl Int, kind: Softmax) -> Result<Tensor> {
    let (parts, dim) = (a.sparse_parts()?, dim_of(dim, a.dim())?);
    if let Some(dim) = parts.values_dim(dim) {
        return parts.map(|values| values.softmax_along(dim, kind))?.build();
    }
    let groups = parts.pattern.project(&shape::others(parts.pattern.rank(), &[dim]))?.map;
    let (sorted, _) = in_group_order(&parts.values, &groups)?;
    let weights = softmax_segments(&sorted, &groups.groups()?.offsets, kind)?;
    parts
        .map(|_| sorting(&groups)?.map_or(Ok(weights.clone()), |order| weights.sum_by(&order, 0)))?
        .build()
}
