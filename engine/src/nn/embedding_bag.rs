//! Looking up and combining rows of a table in one step.

use rushlight_dense::{Extent, IndexMap, Indices, bail, ensure, rule};
use rushlight_sparse::Pattern;

use super::groups::Grouping;
use super::table::{checked_rows, look_up, table_layer, unpadded};
use super::weights::check_shape;
use super::{Init, Module, ParamStore};
use crate::ops::{Reduce, check_alike, check_float, spmm};
use crate::options::options;
use crate::tensor::op;
use crate::{DType, Result, Tensor};

options! {
    /// The options of [`embedding_bag_with`] and [`EmbeddingBag::new_with`].
    EmbeddingBagOptions {
        /// How a bag's rows are combined. Default: the mean.
        mode: Reduce = Reduce::Mean;
        /// A row that is left out of every bag. In a new layer it is zero.
        padding_idx(usize => Some): Option<usize> = None;
        /// Whether the table's gradient is a COO tensor of just the rows that were read.
        /// Default: false.
        sparse: bool = false;
        /// Whether the offsets end with the number of indices, as in CSR. Default: false.
        include_last_offset: bool = false;
        /// How a new layer's table starts. Default: standard normal.
        weight_init: Init = Init::Normal(0., 1.);
    }
}

/// For each bag of `indices`, the mean of its rows of `weight`. An empty bag gives zeros.
///
/// Without `offsets`, the rows of the matrix `indices` are the bags. With them, `indices` is a
/// vector and they say where each bag starts.
///
/// ```
/// # use rushlight::{Device, Tensor, nn};
/// let table = Tensor::new([[1f32], [3.], [8.]], Device::Cpu)?;
/// let indices = Tensor::new([0i64, 1, 2], Device::Cpu)?;
/// let offsets = Tensor::new([0i64, 2], Device::Cpu)?;
/// assert_eq!(nn::embedding_bag(&indices, &table, Some(&offsets))?.to_vec::<f32>()?, [2., 8.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn embedding_bag(
    indices: &Tensor,
    weight: &Tensor,
    offsets: Option<&Tensor>,
) -> Result<Tensor> {
    embedding_bag_with(indices, weight, offsets, None, EmbeddingBagOptions::new())
}

/// [`embedding_bag`] with options. `per_sample_weights` have the shape of `indices`, and need the
/// mode [`Reduce::Sum`].
#[track_caller]
pub fn embedding_bag_with(
    indices: &Tensor,
    weight: &Tensor,
    offsets: Option<&Tensor>,
    per_sample_weights: Option<&Tensor>,
    options: EmbeddingBagOptions,
) -> Result<Tensor> {
    let inputs: Vec<_> = [weight].into_iter().chain(per_sample_weights).collect();
    op("embedding_bag", "EmbeddingBagBackward0", &inputs, || {
        let rows = checked_rows(indices, weight, options.padding_idx)?;
        let bounds = bag_bounds(indices, offsets, options.include_last_offset)?;
        let (kept, rows) = unpadded(&rows, options.padding_idx)?;
        let (bags, places) = (bounds.len() - 1, kept.sources());
        let bag =
            rule!([bounds, bags, places], |entry| bounds.search(1, bags, places.at(entry) + 1) - 1);
        let owners = IndexMap::new(
            Indices::map(places.len(), Extent::Below(bags), bag)?.assume_sorted(),
            bags,
        );

        let checked = |factors| checked_factors(factors, indices, weight, options.mode);
        let (given, bags) = (per_sample_weights.map(checked).transpose()?, Grouping::new(owners)?);
        let (dtype, device) = (weight.dtype().widened(), weight.device());
        let factors = match (given, options.mode) {
            (Some(given), _) => given.gather_by(&kept, 0)?,
            (None, Reduce::Sum) => Tensor::ones([places.len(), 1], dtype, device)?,
            // A sum that is divided afterwards could overflow.
            (None, Reduce::Mean) => {
                check_float(weight)?;
                bags.shares(dtype, device)?
            }
            (None, extreme) => {
                return bags.reduce(&look_up(weight, &rows, None, options.sparse)?, extreme);
            }
        };
        weighted_sums(weight, &rows, &bags, &factors, &options)?.to_dtype(weight.dtype())
    })
}

/// A sparse product with the distinct `rows` of `weight`, so that none is copied for each use.
/// It has at least 32 bits.
fn weighted_sums(
    weight: &Tensor,
    rows: &IndexMap,
    bags: &Grouping,
    factors: &Tensor,
    options: &EmbeddingBagOptions,
) -> Result<Tensor> {
    let (len, width, bags) = (rows.targets(), weight.shape()[1], bags.owners());
    let read = Pattern::from_coordinates(vec![rows.sources().clone()], len, &[rows.bound()]);
    let distinct = read.project(&[0])?;
    let table = look_up(weight, &distinct.pattern.positions_in(&[0])?, None, options.sparse)?;
    let lists = vec![bags.sources().clone(), distinct.map.sources().clone()];
    let uses = Pattern::from_coordinates(lists, len, &[bags.bound(), distinct.map.bound()]);
    let table = table.widen()?.view_as(&[distinct.map.bound(), 1, width])?;
    spmm(&uses.matrix(&[0], &[1])?, &factors.widen()?, &table, None)?
        .view_as(&[bags.bound(), width])
}

/// A user's `per_sample_weights`, as a column.
fn checked_factors(
    factors: &Tensor,
    indices: &Tensor,
    weight: &Tensor,
    mode: Reduce,
) -> Result<Tensor> {
    ensure!(mode == Reduce::Sum, Argument, "per_sample_weights need the mode Sum, got {mode:?}");
    check_shape("per_sample_weights", factors, indices.shape())?;
    check_alike(weight, factors)?;
    factors.view_as(&[factors.dense()?.numel(), 1])
}

/// Where each bag starts among the `indices`, and where the last one ends.
fn bag_bounds(indices: &Tensor, offsets: Option<&Tensor>, has_end: bool) -> Result<Indices> {
    let (len, offsets) = match (indices.shape(), offsets) {
        (&[bags, size], None) => {
            Indices::check_len(bags)?;
            let bound = rule!([size], |bag| bag * size).near(indices.device());
            return Indices::map(bags + 1, Extent::Below(bags * size + 1), bound);
        }
        (&[len], Some(offsets)) if offsets.dim() == 1 => (len, offsets),
        (given, _) => bail!(
            Shape,
            "needs a matrix of indices, or a vector of them and one of offsets; got indices of \
             shape {given:?} and {}",
            offsets.map_or("no offsets".into(), |list| format!("offsets of {:?}", list.shape()))
        ),
    };
    let dtype = offsets.dense()?.dtype();
    ensure!(
        matches!(dtype, DType::I32 | DType::I64),
        DType,
        "offsets must be i32 or i64, got {dtype}"
    );
    let mut bounds = offsets.to_vec::<i64>()?;
    if !has_end {
        rushlight_dense::memory::try_reserve(&mut bounds, 1)?;
        bounds.push(len as i64);
    }
    let ends = (bounds.first(), bounds.last());
    ensure!(
        ends == (Some(&0), Some(&(len as i64))),
        Index,
        "the bags must cover the indices from 0 to {len}; check the first and the last offset"
    );
    if let Some(bag) = bounds.windows(2).position(|pair| pair[0] > pair[1]) {
        let (start, end) = (bounds[bag], bounds[bag + 1]);
        bail!(Index, "offsets must not fall, but bag {bag} starts at {start} and ends at {end}");
    }
    Indices::from_fn(bounds.len(), len + 1, |bag| bounds[bag] as usize)
}

table_layer! {
    /// [`embedding_bag`] with the parameter `weight`. As a [`Module`] it takes a matrix of indices.
    EmbeddingBag, EmbeddingBagOptions
}

impl EmbeddingBag {
    /// The bags of a vector of `indices` that start at `offsets`, or weighted bags; see
    /// [`embedding_bag_with`].
    #[track_caller]
    pub fn forward_with(
        &self,
        indices: &Tensor,
        offsets: Option<&Tensor>,
        per_sample_weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        embedding_bag_with(indices, &self.weight, offsets, per_sample_weights, self.options.clone())
    }
}

impl Module for EmbeddingBag {
    fn forward(&self, indices: &Tensor) -> Result<Tensor> {
        self.forward_with(indices, None, None)
    }
}
