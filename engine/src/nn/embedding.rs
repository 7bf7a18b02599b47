//! Looking up rows of a table.

use rushlight_dense::{IndexMap, Indices, bail, ensure, shape};
use rushlight_sparse::Pattern;

use super::options::options;
use super::{Init, Module, ParamStore};
use crate::autograd::{Record, call, op};
use crate::ops::Parts;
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
        init: Init = Init::Normal(0., 1.);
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

/// The row of the table `weight` that each of `indices` names.
pub(super) fn checked_rows(
    indices: &Tensor,
    weight: &Tensor,
    padding: Option<usize>,
) -> Result<IndexMap> {
    let &[rows, _] = weight.array()?.shape() else {
        bail!(Shape, "the weight must be [rows, width], got {:?}", weight.shape());
    };
    check_padding(padding, rows)?;
    weight.device().expect_same(indices.device())?;
    Tensor::remembered(Some(indices), &[rows], || IndexMap::from_index(&indices.array()?, rows))
}

fn check_padding(padding: Option<usize>, rows: usize) -> Result<()> {
    let Some(row) = padding else { return Ok(()) };
    ensure!(row < rows, Index, "padding_idx {row} is out of range for {rows} rows");
    Ok(())
}

/// The places in `rows` that don't name the `padding`.
pub(super) fn without_padding(rows: &Indices, padding: Option<usize>) -> Result<IndexMap> {
    let named = rows.ints();
    let kept = Indices::filter(rows.len(), |place| Some(named.at(place)) != padding)?;
    Ok(IndexMap::injective(kept, rows.len()))
}

/// The `rows` of `weight`, as a matrix.
pub(super) fn look_up(
    weight: &Tensor,
    rows: &IndexMap,
    padding: Option<usize>,
    sparse: bool,
) -> Result<Tensor> {
    let (found, rows) = (rows.gather(&weight.array()?, 0)?, rows.clone());
    let rule = move |grad: &Tensor, _: &[Tensor; 0]| {
        let (mut grad, mut rows) = (grad.clone(), rows.clone());
        if padding.is_some() {
            let kept = without_padding(rows.sources(), padding)?;
            grad = grad.gather_by(&kept, 0)?;
            rows = IndexMap::new(rows.sources().pick(kept.sources())?, rows.bound());
        }
        if !sparse {
            return grad.sum_by(&rows, 0);
        }
        let lists = vec![rows.sources().clone()];
        let pattern = Pattern::from_coordinates(lists, rows.targets(), &[rows.bound()]);
        Parts { pattern, values: grad }.build()
    };
    Record::new(found).input(weight, [], rule).finish()
}

/// Adds the parameter `weight`, with zeros in the row `padding`.
pub(super) fn new_table(
    store: &ParamStore,
    [rows, width]: [usize; 2],
    init: Init,
    padding: Option<usize>,
) -> Result<Tensor> {
    check_padding(padding, rows)?;
    let mut table = init.sample([rows, width], store.dtype(), store.device())?;
    if let Some(row) = padding {
        let is_padding = Tensor::arange(0, rows, crate::DType::I64, store.device())?.eq(row)?;
        table = is_padding.unsqueeze(1)?.where_cond(0, table)?;
    }
    store.parameter_from("weight", &table)
}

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
#[derive(Clone, Debug)]
pub struct Embedding {
    weight: Tensor,
    options: EmbeddingOptions,
}

impl Embedding {
    /// A table of standard normal numbers, with a dense gradient.
    #[track_caller]
    pub fn new(store: &ParamStore, num_embeddings: usize, embedding_dim: usize) -> Result<Self> {
        Self::new_with(store, num_embeddings, embedding_dim, EmbeddingOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        store: &ParamStore,
        num_embeddings: usize,
        embedding_dim: usize,
        options: EmbeddingOptions,
    ) -> Result<Self> {
        call("Embedding::new", || {
            let shape = [num_embeddings, embedding_dim];
            Ok(Self {
                weight: new_table(store, shape, options.init, options.padding_idx)?,
                options,
            })
        })
    }

    /// The table, `[num_embeddings, embedding_dim]`.
    pub fn weight(&self) -> &Tensor {
        &self.weight
    }
}

impl Module for Embedding {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        embedding_with(indices, &self.weight, self.options.clone())
    }
}
