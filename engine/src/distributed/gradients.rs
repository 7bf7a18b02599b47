//! Averaging gradients over the ranks.

use rushlight_dense::{ensure, shape};

use super::World;
use super::parameters::storing;
use crate::nn::ParamStore;
use crate::{DType, Device, Result, Scalar, Tensor};

/// The buffers that a forward pass changes, by PyTorch's names. Others may be large and constant.
const STATISTICS: [&str; 3] = ["running_mean", "running_var", "num_batches_tracked"];

/// What a rank has for one parameter. The sum over ranks has the greatest of their forms.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Missing,
    /// A row-sparse gradient of so many rows.
    Rows(usize),
    /// A number for each one that the parameter stores.
    Whole,
}

impl Form {
    fn of(parameter: &Tensor, grad: Option<&Tensor>) -> Result<Self> {
        Ok(match grad {
            None => Self::Missing,
            Some(grad) if grad.is_sparse() && !parameter.is_sparse() => Self::Rows(grad.nnz()?),
            Some(_) => Self::Whole,
        })
    }

    fn to_word(self) -> u64 {
        match self {
            Self::Missing => 0,
            Self::Whole => 1,
            Self::Rows(count) => count as u64 + 2,
        }
    }

    fn from_word(word: u64) -> Self {
        match word {
            0 => Self::Missing,
            1 => Self::Whole,
            _ => Self::Rows(word as usize - 2),
        }
    }
}

impl World {
    /// Replaces each parameter's gradient by its weighted mean over the ranks, with the same bits
    /// on all. *Collective:* the stores must match as in
    /// [`broadcast_parameters`](Self::broadcast_parameters).
    ///
    /// `weight` is what this rank's loss is the mean of, usually its number of samples. The result
    /// is then the gradient of the mean loss of all ranks' samples. A rank with none gives 0, and
    /// its gradients are ignored.
    ///
    /// A missing gradient counts as zeros, and stays missing if it is so on all ranks. A row-sparse
    /// one stays row-sparse, with the rows of all ranks, unless some rank's is dense.
    ///
    /// All ranks also get the running statistics of the first one that has samples, so that they
    /// evaluate alike.
    #[track_caller]
    pub fn average_gradients(&self, store: &ParamStore, weight: impl Into<Scalar>) -> Result<()> {
        let weight = weight.into().to_f64();
        let mut statistics = store.named_tensors();
        statistics
            .retain(|(name, _)| STATISTICS.iter().any(|it| name.rsplit('.').next() == Some(it)));
        let check = || {
            ensure!(
                weight >= 0. && (weight * self.size() as f64).is_finite(),
                Argument,
                "the weight must be finite and at least 0, got {weight}; give the number of samples"
            );
            self.describe(&[store.named_parameters(), statistics.clone()].concat())
        };
        self.collective("average_gradients", check, || {
            let parameters = store.parameters();
            if weight == 0. {
                parameters.iter().for_each(Tensor::zero_grad);
            }
            if self.size() == 1 {
                return Ok(());
            }
            let shares = self.average(&parameters, weight)?;
            self.copy_values(shares.iter().position(|&share| share > 0.).unwrap_or(0), &statistics)
        })
    }

    /// Returns each rank's share of the weight.
    fn average(&self, parameters: &[Tensor], weight: f64) -> Result<Vec<f64>> {
        let coalesced = |parameter: &Tensor| parameter.grad().map(|grad| grad.detach().coalesce());
        let grads = parameters.iter().map(|parameter| coalesced(parameter).transpose());
        let grads = grads.collect::<Result<Vec<_>>>()?;

        let mut report = vec![weight.to_bits()];
        for (parameter, grad) in parameters.iter().zip(&grads) {
            report.push(Form::of(parameter, grad.as_ref())?.to_word());
        }
        let reports = self.gather(&report);
        let of_each_rank = |place: usize| reports.iter().copied().skip(place).step_by(report.len());
        let total: f64 = of_each_rank(0).map(f64::from_bits).sum();
        let shares: Vec<_> = of_each_rank(0).map(|bits| f64::from_bits(bits) / total).collect();

        let (mut whole, mut values) = (vec![], vec![]);
        for (place, (parameter, grad)) in (1..).zip(parameters.iter().zip(grads)) {
            let forms: Vec<_> = of_each_rank(place).map(Form::from_word).collect();
            match forms.iter().max() {
                Some(Form::Whole) => {
                    whole.push(parameter);
                    values.push(stored_values(parameter, grad)?);
                }
                Some(Form::Rows(_)) => {
                    parameter.set_grad(&self.mean_rows(parameter, grad, &forms, &shares)?)?;
                }
                _ => {}
            }
        }

        let column = Tensor::from_slice(&shares, (-1, 1), Device::Cpu)?;
        let means = self.reduce(&values, |rows| {
            let wide = rows.dtype().widened();
            rows.to_dtype(wide)?.mul(column.to_dtype(wide)?)?.sum(0)
        })?;
        let set = |(parameter, mean): (&Tensor, _)| parameter.set_grad(&storing(parameter, mean)?);
        whole.into_iter().zip(means).try_for_each(set)?;
        Ok(shares)
    }

    /// The mean of row-sparse gradients. Every rank gets all rows, and adds them in the same order.
    fn mean_rows(
        &self,
        parameter: &Tensor,
        grad: Option<Tensor>,
        forms: &[Form],
        shares: &[f64],
    ) -> Result<Tensor> {
        let own = || grad.as_ref().expect("a rank sends rows only if it reported them");
        let dtype = parameter.dtype();
        let (mut rows, mut values) = (vec![], vec![]);
        for (rank, (&form, &share)) in forms.iter().zip(shares).enumerate() {
            let Form::Rows(count) = form else { continue };
            let shape = shape::resized(parameter.shape(), 0, count);
            rows.push(self.copy_from(rank, &[1, count], DType::I64, || own().indices())?);
            let sent = self.copy_from(rank, &shape, dtype, || own().values())?;
            values.push(sent.to_dtype(dtype.widened())?.mul(share)?);
        }
        let (rows, values) = (Tensor::cat(&rows, 1)?, Tensor::cat(&values, 0)?);
        Tensor::sparse_coo(&rows, &values, parameter.shape())?.coalesce()
    }
}

/// The gradient of each number that `parameter` stores.
fn stored_values(parameter: &Tensor, grad: Option<Tensor>) -> Result<Tensor> {
    let grad = grad.map_or_else(|| parameter.slot().filled(0.), Ok)?;
    if parameter.is_sparse() { grad.values() } else { grad.to_dense() }
}
