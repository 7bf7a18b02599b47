//! Batches of small graphs.

use rushlight_dense::Indices;

use super::Loader;
use crate::graph::Graph;
use crate::nn::{GraphBatch, collate_at};
use crate::tensor::call;
use crate::{Result, Tensor};

/// One epoch of `graphs`, each given as its node features and its edges, [joined](crate::nn::collate)
/// `batch_size` at a time. A batch's [`input_ids`](GraphBatch::input_ids) look up its labels, and its
/// [`collate`](GraphBatch::collate) joins any other data of its graphs.
///
/// ```
/// # use rushlight::{DType, Device, Tensor, graph::Graph, sample, sparse::Reduce};
/// let pair = Graph::new(&Tensor::new([[0i64], [1]], Device::Cpu)?, 2)?;
/// let graphs = vec![(Tensor::ones([2, 3], DType::F32, Device::Cpu)?, pair); 8];
/// let labels = Tensor::randint(0, 2, [8], Device::Cpu)?;
/// for batch in sample::graph_batches(&graphs, 4)?.shuffle(true) {
///     let batch = batch?;
///     assert_eq!(batch.pool(batch.features(), Reduce::Mean)?.shape(), [4, 3]);
///     assert_eq!(labels.i(batch.input_ids())?.shape(), [4]);
/// }
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn graph_batches(
    graphs: &[(impl AsRef<Tensor>, impl AsRef<Graph>)],
    batch_size: usize,
) -> Result<Loader<GraphBatch<Graph>>> {
    const NAME: &str = "sample::graph_batches";
    call(NAME, || {
        let own = |(x, graph): &(_, _)| {
            (Tensor::clone(AsRef::as_ref(x)), Graph::clone(AsRef::as_ref(graph)))
        };
        let graphs: Vec<_> = graphs.iter().map(own).collect();
        let is_tracked = graphs.iter().any(|(x, graph)| x.requires_grad() || graph.is_tracked());
        let count = graphs.len();
        Loader::new(count, batch_size, is_tracked, move |chosen: &Indices| {
            collate_at(&graphs, chosen.iter().collect()).map_err(|fault| {
                let list: Vec<_> = chosen.iter().collect();
                let message = format!("{}, in the batch of the graphs {list:?}", fault.message());
                fault.reworded(message).in_op(NAME)
            })
        })
    })
}
