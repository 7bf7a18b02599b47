//! Looking up rows of a table.

use rushlight_dense::shape;

use super::table::{checked_rows, look_up, table_layer};
use super::{Init, Module, ParamStore};
use crate::options::options;
use crate::tensor::op;
use crate::{Result, Tensor};

options! {
    /// The options of [`embedding_with`] and [`Embedding::new_with`].
    EmbeddingOptions {
        /// A row that gets no gradient. In a new layer it is zero.
        padding_idx(usize => Some): Option<usize> = None;
        /// Whether the table's gradient is a COO tensor of just the rows that were read, so that
        /// an optimizer's step costs only those. Default: false.
        sparse: bool = false;
        /// How a new layer's table starts. Default: standard normal.
        weight_init: Init = Init::Normal(0., 1.);
    }
}

/// The rows of the dense `[rows, width]` table `weight` that `indices` name, `[indices..., width]`.
#[track_caller]
pub fn embedding(indices: &Tensor, weight: &Tensor) -> Result<Tensor> {
    embedding_with(indices, weight, EmbeddingOptions::new())
}

/// [`embedding`] with options.
#[track_caller]
pub fn embedding_with(
    indices: &Tensor,
    weight: &Tensor,
    options: EmbeddingOptions,
) -> Result<Tensor> {
    op("embedding", "EmbeddingBackward0", &[weight], || {
        let rows = checked_rows(indices, weight, options.padding_idx)?;
        let found = look_up(weight, &rows, options.padding_idx, options.sparse)?;
        found.view_as(&shape::join(&[indices.shape(), &weight.shape()[1..]]))
    })
}

table_layer! {
    /// [`embedding`] with the parameter `weight`.
    ///
    /// ```
    /// # use rushlight::{DType, Device, Tensor, nn::{Embedding, EmbeddingOptions, Module, ParamStore}};
    /// let store = ParamStore::new(DType::F32, Device::Cpu);
    /// let table = Embedding::new_with(&store, 1000, 8, EmbeddingOptions::new().sparse(true))?;
    /// table.forward(&Tensor::new([7i64, 3, 7], Device::Cpu)?)?.sum_all()?.backward()?;
    /// assert_eq!(table.weight().grad().unwrap().indices()?.to_vec::<i64>()?, [3, 7]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    Embedding, EmbeddingOptions
}

impl Module for Embedding {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        embedding_with(indices, &self.weight, self.options.clone())
    }
}
