//! Moving a sparse weight's weakest entries to where the gradient is largest.

use rushlight_dense::{bail, ensure, shape};

use super::ParamStore;
use super::prune::{as_cells, check_share, strengths, strongest};
use crate::autograd::{self, BackwardOptions};
use crate::modes::enable_grad;
use crate::tensor::{Journal, call, outside_ops, tensors};
use crate::{DType, Result, Tensor, sparse};

/// Drops the share `fraction` of each sparse leaf's entries, the smallest, and stores as many new
/// zeros where the gradient of `loss` is largest, as RigL does (Evci et al. 2020).
///
/// `loss` runs once, and sees the weights as dense tensors, whose memory and that of their
/// gradients it takes for that time. It changes no buffer and no other gradient. Blocks move whole.
/// An optimizer keeps its state for the entries that stay, and starts the new ones from zero.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, nn};
/// let weight = Tensor::new([[0.1f32, 0.], [0., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let (weight, x) = (weight.requires_grad_(true)?, Tensor::new([1f32, 5.], Device::Cpu)?);
/// nn::regrow(&[&weight], 0.5, || weight.matmul(&x)?.sum_all())?;
/// assert_eq!(weight.col_indices()?.to_vec::<i64>()?, [1, 1]);
/// assert_eq!(weight.values()?.to_vec::<f32>()?, [0., 2.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn regrow(
    weights: &[impl AsRef<Tensor>],
    fraction: f64,
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    call("regrow", || {
        check_share("the fraction", fraction)?;
        let weights = tensors(weights);
        ensure!(!weights.is_empty(), Argument, "there is no sparse weight; use `prune` first");
        let cells = weights.iter().map(|weight| weight.expect_sparse().and(as_cells(weight, None)));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let gradients = dense_gradients(&weights, loss)?;
        let results =
            cells.iter().zip(gradients).map(|(cells, grad)| regrown(cells, &grad, fraction));
        let results = results.collect::<Result<Vec<_>>>()?;
        weights.iter().zip(&results).try_for_each(|(weight, result)| weight.set_data(result))
    })
}

impl ParamStore {
    /// [`regrow`] for all sparse parameters that are not frozen.
    #[track_caller]
    pub fn regrow(&self, fraction: f64, loss: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        let mut weights = self.parameters();
        weights.retain(|weight| weight.is_sparse() && weight.requires_grad());
        regrow(&weights, fraction, loss)
    }
}

/// The gradient of `loss` at every position of each weight, stored or not.
fn dense_gradients(
    weights: &[&Tensor],
    loss: impl FnOnce() -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let dense =
        |weight: &&Tensor| weight.detach().to_dense()?.to_leaf(weight.leaf()?.name(), false);
    let substitutes = weights.iter().map(dense).collect::<Result<Vec<_>>>()?;
    let pairs =
        weights.iter().zip(&substitutes).map(|(weight, other)| Ok((weight.leaf()?, other.leaf()?)));
    let journal = Journal::substituting(pairs.collect::<Result<Vec<_>>>()?.into_iter());
    let differentiate =
        || autograd::grad_allow_unused(&[loss()?], &substitutes, BackwardOptions::new());
    let gradients = Journal::scope(Some(journal), || outside_ops(|| enable_grad(differentiate)))?;
    let checked = |(nth, (gradient, weight)): (usize, (Option<Tensor>, &&Tensor))| {
        let name =
            weight.leaf()?.name().map_or_else(|| format!("weight {nth}"), |it| it.to_string());
        let Some(gradient) = gradient else {
            bail!(Autograd, "the loss does not depend on {name}; compute all of it in the closure")
        };
        let gradient = gradient.to_dense()?.widen()?.abs()?;
        let is_finite = gradient.lt(f64::INFINITY)?.all_all()?.item::<bool>()?;
        ensure!(is_finite, Numerical, "the gradient of {name} is not finite");
        Ok(gradient)
    };
    gradients.into_iter().zip(weights).enumerate().map(checked).collect()
}

/// `cells` with a `fraction` of them moved to the free places with the largest `sizes`.
fn regrown(cells: &Tensor, sizes: &Tensor, fraction: f64) -> Result<Tensor> {
    let (shape, layout) = (cells.shape(), cells.layout());
    let (grid, in_cells) = match layout.block() {
        Some([height, width]) => ([shape[0] / height, 1, shape[1] / width, 1], [height, width]),
        None => ([1, 1, shape::count(shape)?, 1], [1, 1]),
    };
    let split = [grid[0], in_cells[0], grid[2], in_cells[1]];
    let by_cell = |x: &Tensor| x.reshape(split)?.sum([1, 3])?.flatten_all();
    let is_taken = by_cell(&Tensor::ones_on(&cells.pattern()?, DType::F32)?.to_dense()?)?.gt(0)?;

    let stored = cells.nnz()?;
    let moved = ((stored as f64 * fraction).round() as usize).min(is_taken.numel()? - stored);
    let survivors = sparse::select_entries(cells, &strongest(&strengths(cells)?, stored - moved)?)?;
    let is_new = strongest(&by_cell(sizes)?.masked_fill(&is_taken, -1)?, moved)?;
    let new = is_new.reshape(grid)?.expand(split)?.reshape(shape)?.to_layout(layout)?.pattern()?;
    survivors.add(Tensor::ones_on(&new, cells.dtype())?.mul(0)?)?.coalesce()
}
