//! Pruning weights by magnitude, which makes them sparse.

use rushlight_dense::{ensure, shape};

use super::ParamStore;
use crate::options::options;
use crate::tensor::call;
use crate::{DType, Layout, Result, Tensor, sparse};

options! {
    /// The options of [`prune_with`] and [`ParamStore::prune_with`].
    PruneOptions {
        /// Keeps or drops whole blocks of this height and width, and gives BSR. Default: the blocks
        /// that the weight has, if any.
        block([usize; 2] => Some): Option<[usize; 2]> = None;
        /// Whether a store's weights are ranked together, so that the sparsity holds for all of
        /// them and not for each. Default: false.
        global: bool = false;
    }
}

/// Drops the smallest elements of the leaf `weight`, until the share `sparsity` is not stored.
///
/// A dense matrix becomes CSR, any other dense tensor COO, and a sparse one keeps its layout. Its
/// gradient is cleared, and an optimizer keeps its state for the entries that stay. Ties go to the
/// first entry, and a weight that is sparser already loses none.
///
/// ```
/// # use rushlight::{DType, Device, Layout, nn::{self, Linear, ParamStore}};
/// let layer = Linear::new(&ParamStore::new(DType::F32, Device::Cpu), 10, 4)?;
/// nn::prune(layer.weight(), 0.9)?;
/// assert_eq!((layer.weight().layout(), layer.weight().nnz()?), (Layout::Csr, 4));
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn prune(weight: &Tensor, sparsity: f64) -> Result<()> {
    prune_with(weight, sparsity, PruneOptions::new())
}

/// [`prune`] with options. A block ranks by the mean of its absolute values.
#[track_caller]
pub fn prune_with(weight: &Tensor, sparsity: f64, options: PruneOptions) -> Result<()> {
    call("prune", || weight.set_data(&pruned(&[weight], sparsity, options.block)?[0]))
}

impl ParamStore {
    /// [Prunes](prune) each parameter of two or more dimensions whose name is `chosen`. If that
    /// fails for one, none changes.
    #[track_caller]
    pub fn prune(&self, chosen: impl Fn(&str) -> bool, sparsity: f64) -> Result<()> {
        self.prune_with(chosen, sparsity, PruneOptions::new())
    }

    /// [`prune`](Self::prune) with options.
    #[track_caller]
    pub fn prune_with(
        &self,
        chosen: impl Fn(&str) -> bool,
        sparsity: f64,
        options: PruneOptions,
    ) -> Result<()> {
        let named = self.named_parameters();
        let matching = named.iter().filter(|(name, weight)| weight.dim() >= 2 && chosen(name));
        let weights: Vec<_> = matching.map(|(_, weight)| weight).collect();
        call("prune", || {
            ensure!(
                !weights.is_empty(),
                Argument,
                "no parameter of two or more dimensions is chosen; see `named_parameters`"
            );
            let groups = weights.chunks(if options.global { weights.len() } else { 1 });
            let results = groups.map(|group| pruned(group, sparsity, options.block));
            let results = results.collect::<Result<Vec<_>>>()?.concat();
            weights.iter().zip(&results).try_for_each(|(weight, result)| weight.set_data(result))
        })
    }
}

/// The weights with their strongest cells, ranked together. A cell is a block or an element.
fn pruned(weights: &[&Tensor], sparsity: f64, block: Option<[usize; 2]>) -> Result<Vec<Tensor>> {
    check_share("the sparsity", sparsity)?;
    let cells = weights.iter().map(|weight| as_cells(weight, block)).collect::<Result<Vec<_>>>()?;
    let area = |cells: &Tensor| cells.layout().block().map_or(1, |[height, width]| height * width);
    ensure!(
        cells.iter().all(|it| area(it) == area(&cells[0])),
        Argument,
        "weights that are ranked together need blocks of one size; give the option `block`"
    );
    let elements =
        cells.iter().map(|it| it.shape().iter().map(|&size| size as f64).product::<f64>());
    let count = (elements.sum::<f64>() / area(&cells[0]) as f64 * (1. - sparsity)).round() as usize;

    let strengths = cells.iter().map(strengths).collect::<Result<Vec<_>>>()?;
    let lengths: Vec<_> = strengths.iter().map(|it| it.shape()[0]).collect();
    let stays = strongest(&Tensor::cat(&strengths, 0)?, count)?.split_with_sizes(&lengths, 0)?;
    cells.iter().zip(&stays).map(|(cells, stays)| sparse::select_entries(cells, stays)).collect()
}

pub(super) fn check_share(name: &str, share: f64) -> Result<()> {
    ensure!((0.0..=1.).contains(&share), Argument, "{name} must be from 0 to 1, got {share}");
    Ok(())
}

/// The values of the leaf `weight`, coalesced in the layout that it is to have.
pub(super) fn as_cells(weight: &Tensor, block: Option<[usize; 2]>) -> Result<Tensor> {
    let (name, sizes) = (weight.leaf()?.name(), weight.shape());
    let name = name.as_deref().unwrap_or("the weight");
    ensure!(
        weight.dtype().is_float(),
        DType,
        "{name} must be floating-point, got {}",
        weight.dtype()
    );
    ensure!(
        !weight.is_sparse() || weight.sparse_dim() == weight.dim(),
        Layout,
        "{name} must have no batch or dense dimension; use `to_dense` first"
    );
    let layout = match block {
        Some(block @ [height, width]) => {
            let fits = |size: usize, side| side > 0 && size.is_multiple_of(side);
            ensure!(
                matches!(*sizes, [rows, columns] if fits(rows, height) && fits(columns, width)),
                Shape,
                "{name} of shape {sizes:?} is not a matrix of whole {height} x {width} blocks"
            );
            Layout::Bsr(block)
        }
        None if weight.is_sparse() => weight.layout(),
        None if weight.dim() == 2 => Layout::Csr,
        None => Layout::Coo,
    };
    weight.detach().to_layout(layout)?.coalesce()
}

/// The mean absolute value of each cell.
pub(super) fn strengths(cells: &Tensor) -> Result<Tensor> {
    let values = cells.values()?.widen()?.abs()?;
    let within = shape::others(values.dim(), &[0]);
    if within.is_empty() { Ok(values) } else { values.mean(&within[..]) }
}

/// Whether each of the `scores` is among the `count` largest.
pub(super) fn strongest(scores: &Tensor, count: usize) -> Result<Tensor> {
    let (_, places) = scores.topk(count.min(scores.numel()?), 0)?;
    Tensor::zeros(scores.shape(), DType::Bool, scores.device())?.scatter(0, &places, true)
}
