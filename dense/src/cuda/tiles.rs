//! Arguments for kernels that use `tiles.cuh`.

use super::Launch;
use crate::Array;
use crate::array::walk;

/// Adds the `Matrices` with this `shape` and these `strides`, whose `elements` are added first.
pub(crate) fn matrices<'a>(
    launch: Launch<'a>,
    [shape, strides]: [&[usize]; 2],
    elements: impl FnOnce(Launch<'a>) -> Launch<'a>,
) -> Launch<'a> {
    let rank = shape.len() - 2;
    launch.group("Matrices", |launch| {
        let launch = elements(launch).runs(&walk::runs(&shape[..rank], strides));
        shape[rank..].iter().chain(&strides[rank..]).fold(launch, |launch, &size| launch.int(size))
    })
}

/// Adds the `Matrices` of `x`, which has any strides.
pub(crate) fn reading<'a>(launch: Launch<'a>, x: &'a Array) -> Launch<'a> {
    matrices(launch, [x.shape(), x.strides()], |launch| launch.strided(x))
}
