//! The nodes of a batch of graphs, as a dense tensor with a slice for each graph.

use rushlight_dense::memory::try_filled;
use rushlight_dense::{IndexMap, Indices, ensure, shape};

use crate::options::options;
use crate::tensor::{call, op};
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`to_dense_batch_with`].
    DenseBatchOptions {
        /// What stands where a graph has no node. Default: 0.
        fill_value: f64 = 0.;
        /// The nodes of each slice. A larger graph loses its last ones. Default: those of the largest.
        max_num_nodes(usize => Some): Option<usize> = None;
        /// The number of graphs. Default: one more than the largest in `batch`.
        batch_size(usize => Some): Option<usize> = None;
    }
}

/// The rows of the dense `x`, `[nodes, ...]`, as `[graphs, most nodes, ...]` with zeros after each
/// graph's own, and a bool mask `[graphs, most nodes]` of the real ones. `batch` names each node's
/// graph, in any order. If it is sorted, `dense.i(&mask)` is `x` again.
///
/// ```
/// # use rushlight::{Device, Tensor, graph};
/// let x = Tensor::new([1f32, 2., 3.], Device::Cpu)?;
/// let (dense, mask) = graph::to_dense_batch(&x, &Tensor::new([0i64, 1, 1], Device::Cpu)?)?;
/// assert_eq!(dense.to_vec::<f32>()?, [1., 0., 2., 3.]);
/// assert_eq!(mask.to_vec::<bool>()?, [true, false, true, true]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn to_dense_batch(x: &Tensor, batch: &Tensor) -> Result<(Tensor, Tensor)> {
    to_dense_batch_with(x, batch, DenseBatchOptions::new())
}

/// [`to_dense_batch`] with options.
#[track_caller]
pub fn to_dense_batch_with(
    x: &Tensor,
    batch: &Tensor,
    options: DenseBatchOptions,
) -> Result<(Tensor, Tensor)> {
    call("graph::to_dense_batch", || {
        let last = labels_of(batch, x)?.into_iter().max();
        let graphs = options.batch_size.unwrap_or(last.map_or(0, |last| last.max(0) as usize + 1));
        Indices::check_len(graphs)?;
        let (owners, mut sizes) = (batch.ids_on_host(graphs, x.device())?, try_filled(0, graphs)?);
        owners.iter().for_each(|graph| sizes[graph] += 1);
        let width = options.max_num_nodes.unwrap_or(sizes.iter().copied().max().unwrap_or(0));
        let slots = shape::count(&[graphs, width])?;
        Indices::check_len(slots)?;
        let rows = Indices::build(slots, |rows| {
            rows.fill(-1);
            for (row, graph) in owners.iter().enumerate().rev() {
                sizes[graph] -= 1;
                if sizes[graph] < width {
                    rows[graph * width + sizes[graph]] = row as i32;
                }
            }
        })?;
        let mask = Tensor::of_ids(&rows, x.device())?.ge(0)?;
        let dense = op("graph::to_dense_batch", "IndexPutBackward0", &[x], || {
            let mut padded = x.gather_by(&IndexMap::injective(rows, owners.len()), 0)?;
            if options.fill_value != 0. {
                let is_padding = mask.logical_not()?.as_column(x.dim())?;
                padded = padded.masked_fill(&is_padding, options.fill_value)?;
            }
            padded.view_as(&shape::join(&[&[graphs, width], &x.shape()[1..]]))
        })?;
        Ok((dense, mask.view_as(&[graphs, width])?))
    })
}

/// The graph that `batch` names for each row of `x`.
pub(super) fn labels_of(batch: &Tensor, x: &Tensor) -> Result<Vec<i64>> {
    x.device().expect_same(batch.device())?;
    let (given, dtype) = (batch.shape(), batch.dtype());
    ensure!(
        given.len() == 1 && x.shape().starts_with(given),
        Shape,
        "`batch` must have an element for each row of shape {:?}, got shape {given:?}",
        x.shape()
    );
    let is_index = matches!(dtype, DType::I32 | DType::I64);
    ensure!(is_index, DType, "`batch` must be i32 or i64, got {dtype}; use `to_dtype`");
    batch.to_vec()
}
