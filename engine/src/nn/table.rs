//! What `Embedding` and `EmbeddingBag` share: a table, and the rows that are read from it.

use rushlight_dense::{Extent, IndexMap, Indices, bail, ensure, rule};
use rushlight_sparse::Pattern;

use super::{Init, ParamStore};
use crate::ops::Parts;
use crate::tensor::Record;
use crate::{DType, Result, Tensor};

/// The row of the table `weight` that each of `indices` names.
pub(super) fn checked_rows(
    indices: &Tensor,
    weight: &Tensor,
    padding: Option<usize>,
) -> Result<IndexMap> {
    let &[rows, _] = weight.dense()?.shape() else {
        bail!(Shape, "the weight must be [rows, width], got {:?}", weight.shape());
    };
    check_padding(padding, rows)?;
    weight.device().expect_same(indices.device())?;
    IndexMap::from_index(&indices.array()?, rows)
}

fn check_padding(padding: Option<usize>, rows: usize) -> Result<()> {
    let Some(row) = padding else { return Ok(()) };
    ensure!(row < rows, Index, "padding_idx {row} is out of range for {rows} rows");
    Ok(())
}

/// The places in `rows` that don't name the `padding`, and the rows that they name.
pub(super) fn unpadded(rows: &IndexMap, padding: Option<usize>) -> Result<(IndexMap, IndexMap)> {
    let (named, len) = (rows.sources(), rows.targets());
    let Some(padding) = padding else {
        return Ok((IndexMap::injective(Indices::range(0..len, named.home())?, len), rows.clone()));
    };
    let kept = Indices::compact(len, rule!([named, padding], |place| named.at(place) != padding))?;
    let others = IndexMap::new(rows.sources().pick(&kept)?, rows.bound());
    Ok((IndexMap::injective(kept, rows.targets()), others))
}

/// The `rows` of `weight`, as a matrix.
pub(super) fn look_up(
    weight: &Tensor,
    rows: &IndexMap,
    padding: Option<usize>,
    sparse: bool,
) -> Result<Tensor> {
    let (found, rows) = (weight.dense()?.gather(rows, 0)?, rows.clone());
    let mut record = Record::new(found);
    if rows.lists_few(0, weight.device()) {
        let (selected, rows) = (rows.clone(), rows.clone());
        let again = move |table: &Tensor| {
            let (kept, rows) = unpadded(&selected, padding)?;
            table.gather_by(&rows, 0)?.sum_by(&kept, 0)
        };
        record = record.adding_in_place(again, move |grad, total| {
            let (kept, rows) = unpadded(&rows, padding)?;
            rows.add_sum_to(&kept.gather(grad, 0)?, 0, total)
        });
    }
    let rule = move |grad: &Tensor, _: &[Tensor; 0]| {
        let (mut grad, mut rows) = (grad.clone(), rows.clone());
        match padding {
            // The map then keeps its length, which a GPU need not be asked for.
            Some(padding) if !sparse => {
                let (named, bound) = (rows.sources(), rows.bound());
                let row = rule!([named, padding], |place| if named.at(place) == padding {
                    NONE
                } else {
                    named.at(place)
                });
                rows = IndexMap::partial(
                    Indices::map(named.len(), Extent::BelowOrNone(bound), row)?,
                    bound,
                );
            }
            Some(_) => {
                let (kept, others) = unpadded(&rows, padding)?;
                (grad, rows) = (grad.gather_by(&kept, 0)?, others);
            }
            None => {}
        }
        if !sparse {
            return grad.sum_by(&rows, 0);
        }
        let lists = vec![rows.sources().clone()];
        let pattern = Pattern::from_coordinates(lists, rows.targets(), &[rows.bound()]);
        Parts { pattern, values: grad }.build()
    };
    record.input(weight, [], rule).finish()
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
        let is_padding = Tensor::arange(0, rows, DType::I64, store.device())?.eq(row)?;
        table = is_padding.unsqueeze(1)?.where_cond(0, table)?;
    }
    store.parameter_from("weight", &table)
}

/// Declares a layer whose one parameter is a table. Its options have `weight_init` and `padding_idx`.
macro_rules! table_layer {
    ($(#[$doc:meta])* $name:ident, $options:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name {
            weight: Tensor,
            options: $options,
        }

        impl $name {
            /// A table of standard normal numbers, with a dense gradient.
            #[track_caller]
            pub fn new(store: &ParamStore, num_embeddings: usize, embedding_dim: usize) -> Result<Self> {
                Self::new_with(store, num_embeddings, embedding_dim, $options::new())
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(
                store: &ParamStore,
                num_embeddings: usize,
                embedding_dim: usize,
                options: $options,
            ) -> Result<Self> {
                crate::tensor::call(concat!(stringify!($name), "::new"), || {
                    let (shape, padding) = ([num_embeddings, embedding_dim], options.padding_idx);
                    let weight = super::table::new_table(store, shape, options.weight_init, padding)?;
                    Ok(Self { weight, options })
                })
            }

            /// The table, `[num_embeddings, embedding_dim]`.
            pub fn weight(&self) -> &Tensor {
                &self.weight
            }
        }
    };
}

pub(super) use table_layer;
