//! The product of elements, as a reduction.

use rushlight_dense::Extent::Below;
use rushlight_dense::{Compute, Dims, Fold, IndexMap, Indices, rule, shape};

use super::Reducer;
use super::reducer::sum_dtype;
use crate::tensor::{Output, Record};
use crate::{Result, Tensor};

pub(super) fn product(x: &Tensor, over: &Reducer) -> Result<Tensor> {
    over.check_defined(1.)?;
    let rows = product_along(&x.widen()?, &over.dims)?;
    let Some(map) = &over.groups else { return rows.to_dtype(sum_dtype(x.dtype())) };
    // Only a group that stores all of its elements can have a product other than zero.
    let (groups, dense_sizes) = (map.groups()?, shape::pick(x.shape(), &over.dims));
    let needed = over.count / dense_sizes.iter().product::<usize>() as f64;
    let (bounds, needed) = (&groups.offsets, needed as usize);
    let is_full =
        rule!([bounds, needed], |group| bounds.at(group + 1) - bounds.at(group) == needed);
    let full = Indices::compact(map.bound(), is_full)?;
    let len = if full.is_empty() { 1 } else { needed };
    let place = rule!([bounds, full, len], |at| bounds.at(full.at(at / len)) + at % len);
    let places = Indices::map(full.len() * len, Below(map.targets()), place)?;
    let entries =
        groups.members.as_ref().map_or(Ok(places.clone()), |members| members.pick(&places))?;
    let factors = rows.gather_by(&IndexMap::injective(entries, map.targets()), 0)?;
    let factors = factors.view_as(&shape::join(&[&[full.len(), len], &rows.shape()[1..]]))?;
    let products = product_along(&factors, &[1])?.squeeze(1)?;
    products.sum_by(&IndexMap::injective(full, map.bound()), 0)?.to_dtype(sum_dtype(x.dtype()))
}

/// The product over the sorted `dims` of a dense tensor, which stay with size 1.
fn product_along(x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    let dims = Dims::from_slice(dims);
    Record::new(x.dense()?.fold_dims(&dims, Fold::Product)?)
        .input(x, [x, &Output], move |grad, [x, result]| {
            let size = result.detach().abs()?;
            let least = match x.dtype().compute() {
                Compute::F64 => f64::MIN_POSITIVE,
                Compute::F32 | Compute::I64 => f32::MIN_POSITIVE.into(),
            };
            if size.ge(least)?.logical_and(&size.lt(f64::INFINITY)?)?.all_all()?.item()? {
                return grad.mul(result.div(x)?);
            }
            let kept = shape::others(x.dim(), &dims);
            let order = shape::join(&[&dims, &kept]);
            let moved = x.permuted(&order)?;
            let sizes = [&dims, &kept].map(|dims| shape::pick(x.shape(), dims).iter().product());
            let others = product_of_others(&moved.view_as(&sizes)?)?.view_as(moved.shape())?;
            grad.mul(others.permuted(&shape::inverse(&order))?)
        })
        .finish()
}

/// For each row, the product of all the others. It divides by nothing, so zeros do no harm.
fn product_of_others(x: &Tensor) -> Result<Tensor> {
    let (len, half) = (x.shape()[0], x.shape()[0].div_ceil(2));
    if len <= 1 {
        return x.ones_like();
    }
    let low = x.narrow(0, 0, half)?;
    let high = x.narrow(0, half, len - half)?.pad([0, 0, 0, len % 2], 1)?;
    let rest = product_of_others(&low.mul(&high)?)?;
    Tensor::cat(&[rest.mul(high)?, rest.mul(low)?], 0)?.narrow(0, 0, len)
}
