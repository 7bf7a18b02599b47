//! Sharing dense tensors, such as metrics and the order of an epoch.

use rushlight_dense::ensure;

use super::World;
use super::agreement::Facts;
use crate::ops::Reduce;
use crate::tensor::is_grad_enabled;
use crate::{Device, Result, Tensor};

impl World {
    /// Rank 0's `tensor`. *Collective:* all ranks give a dense tensor of one shape and dtype.
    #[track_caller]
    pub fn broadcast(&self, tensor: &Tensor) -> Result<Tensor> {
        self.collective("broadcast", || describe(tensor), || self.version_of(0, tensor))
    }

    /// The sum, mean, maximum or minimum of each element over the ranks, with the same bits on all.
    /// *Collective:* all ranks give a dense tensor of one shape and dtype.
    ///
    /// The result's dtype is that of [`Tensor::sum`] and its kin.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor, distributed::World, sparse::Reduce};
    /// # let world = World::single();
    /// let (correct, seen) = (45i64, 50);
    /// let totals = world.all_reduce(&Tensor::new([correct, seen], Device::Cpu)?, Reduce::Sum)?;
    /// assert_eq!(totals.select(0, 0)?.div(totals.select(0, 1)?)?.item::<f32>()?, 0.9);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn all_reduce(&self, tensor: &Tensor, reduce: Reduce) -> Result<Tensor> {
        let combine = |rows: &Tensor| match reduce {
            Reduce::Sum => rows.sum(0),
            Reduce::Mean => rows.mean(0),
            Reduce::Max => rows.amax(0),
            Reduce::Min => rows.amin(0),
        };
        let dtype =
            || combine(&Tensor::zeros([1], tensor.dtype(), Device::Cpu)?).map(|x| x.dtype());
        self.collective(
            "all_reduce",
            || dtype().and(Ok([describe(tensor)?, vec![format!("Reduce::{reduce:?}")]].concat())),
            || Ok(self.reduce(&[tensor.detach().to_dtype(dtype()?)?], combine)?.remove(0)),
        )
    }

    /// Rank `root`'s version of the dense `tensor`, on this one's device.
    pub(super) fn version_of(&self, root: usize, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.copy_from(root, tensor.shape(), tensor.dtype(), || Ok(tensor.detach()))?;
        copy.to_device(tensor.device())
    }
}

fn describe(tensor: &Tensor) -> Result<Facts> {
    tensor.dense()?;
    ensure!(
        !(tensor.requires_grad() && is_grad_enabled()),
        Autograd,
        "no gradient flows between ranks; `detach` the tensor"
    );
    Ok(vec![format!("a tensor of {} {:?}", tensor.dtype(), tensor.shape())])
}
