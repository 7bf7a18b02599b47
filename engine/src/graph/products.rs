//! Weighted sums of the sources' rows, on the kernels of sparse matrices.

use rushlight_dense::{bail, shape};

use super::Graph;
use crate::ops::{Reduce, check_alike, sddmm, spmm, widened};
use crate::tensor::op;
use crate::{DType, Result, Tensor};

impl Graph {
    /// For each target, its sources' rows of the dense `x` combined: from `[sources, ...]` to
    /// `[targets, ...]`. If the attributes are a vector, each row is first multiplied by its edge's.
    ///
    /// This is [`aggregate`](Self::aggregate) of [`at_sources`](Self::at_sources). A sum or a mean
    /// runs as a product with a CSR matrix.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, graph::Graph, sparse::Reduce};
    /// let graph = Graph::new(&Tensor::new([[1i64, 1, 2], [0, 0, 0]], Device::Cpu)?, 3)?;
    /// let x = Tensor::new([0f32, 5., 9.], Device::Cpu)?;
    /// assert_eq!(graph.propagate(&x, Reduce::Sum)?.to_vec::<f32>()?, [19., 0., 0.]);
    /// assert_eq!(graph.propagate(&x, Reduce::Max)?.to_vec::<f32>()?, [9., 0., 0.]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn propagate(&self, x: &Tensor, how: Reduce) -> Result<Tensor> {
        let inputs: Vec<_> = [x].into_iter().chain(self.edge_attr()).collect();
        op("propagate", "SparseMmReduceImplBackward0", &inputs, || {
            self.check_rows("the input", x, self.num_sources(), "sources")?;
            match how {
                Reduce::Sum => self.sum_of_sources(x, None),
                Reduce::Mean => self.averaging(x.dtype())?.sum_of_sources(x, None),
                Reduce::Max | Reduce::Min => {
                    let mut messages = self.at_sources(x)?;
                    if let Some(weights) = self.weights_for(x.dtype())? {
                        messages = messages.mul(weights.as_column(x.dim())?)?;
                    }
                    self.aggregate(&messages, how)
                }
            }
        })
    }

    /// The attributes, if they are a weight for each edge and not features.
    pub(crate) fn weights(&self) -> Result<Option<&Tensor>> {
        match self.edge_attr().map(Tensor::shape) {
            Some([_]) => Ok(self.edge_attr()),
            Some(given @ [_, 1]) => bail!(
                Shape,
                "edge attributes of shape {given:?} may be weights or features; `squeeze(1)` makes \
                 them weights, and `without_edge_attr` leaves them out"
            ),
            _ => Ok(None),
        }
    }

    /// The [`weights`](Self::weights) as factors for rows of `dtype`.
    fn weights_for(&self, dtype: DType) -> Result<Option<Tensor>> {
        match self.weights()? {
            Some(weights) if weights.dtype().is_float() && !dtype.is_float() => {
                bail!(
                    DType,
                    "the weights are {}, but the input {dtype}; use `to_dtype`",
                    weights.dtype()
                )
            }
            weights => weights.map(|weights| weights.to_dtype(dtype)).transpose(),
        }
    }

    /// The [`weights`](Self::weights) as `dtype`, or ones.
    pub(crate) fn weights_or_ones(&self, dtype: DType) -> Result<Tensor> {
        self.weights_for(dtype)?.map_or_else(|| self.ones(dtype), Ok)
    }

    /// The graph whose weighted sums are the means of this one. Scaling the edges once is far
    /// cheaper than scaling the sums each time.
    pub(crate) fn averaging(&self, dtype: DType) -> Result<Self> {
        let shares = self.derived_weights("mean", &[dtype as usize], || {
            widened(&self.weights_or_ones(dtype)?, |weights| {
                weights.div(self.at_targets(&self.in_degrees()?.to_dtype(weights.dtype())?)?)
            })
        });
        self.with_edge_attr(&shares?)
    }

    /// For each target, the weighted sum of its sources' rows of `x`, plus `bias`. A sparse matrix
    /// `x` gives a sparse result, and takes no bias.
    pub(crate) fn sum_of_sources(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let weights = self.weights_or_ones(x.dtype())?;
        if x.is_sparse() {
            return self.with_edge_attr(&weights)?.adjacency()?.matmul(x);
        }
        let inputs: Vec<_> = [&weights, x].into_iter().chain(bias).collect();
        op("matmul", if bias.is_some() { "AddmmBackward0" } else { "MmBackward0" }, &inputs, || {
            let rows = x.view_as(&[self.num_sources(), 1, shape::count(&x.shape()[1..])?])?;
            let sums = self.sum_by_head(&weights.view_as(&[self.num_edges(), 1])?, &rows, bias)?;
            sums.view_as(&shape::resized(x.shape(), 0, self.num_targets()))
        })
    }

    /// From `[edges, heads]` `weights` and `[sources, heads, width]` to `[targets, heads, width]`.
    pub(crate) fn sum_by_head(
        &self,
        weights: &Tensor,
        x: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let bias = bias
            .map(|bias| if bias.is_sparse() { bias.to_dense() } else { Ok(bias.clone()) })
            .transpose()?;
        let bias = bias.as_ref();
        [weights].into_iter().chain(bias).try_for_each(|other| check_alike(x, other))?;
        let inputs: Vec<_> = [weights, x].into_iter().chain(bias).collect();
        op("matmul", if bias.is_some() { "AddmmBackward0" } else { "MmBackward0" }, &inputs, || {
            spmm(&self.edges.matrix, weights, x, bias)
        })
    }

    /// For each edge and head, the dot product of its ends' rows, each `[nodes, heads, width]`.
    pub(crate) fn dots_by_head(&self, of_targets: &Tensor, of_sources: &Tensor) -> Result<Tensor> {
        sddmm(&self.edges.matrix, of_targets, of_sources)
    }
}
