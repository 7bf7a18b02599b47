//! Random tensors, drawn from the thread's default [`Generator`](crate::Generator).

use rushlight_dense::random::Distribution;
use rushlight_dense::{ensure, shape};

use crate::args::shape_of;
use crate::random::next_stream;
use crate::tensor::call;
use crate::{DType, Device, IntList, Result, Tensor};

impl Tensor {
    /// Random numbers, uniform from 0 up to 1. See [`Generator`](crate::Generator).
    #[track_caller]
    pub fn rand(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("rand", || Self::sample_floats(Distribution::Uniform, shape, dtype, device))
    }

    /// Random numbers from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntList, dtype: DType, device: Device) -> Result<Self> {
        call("randn", || Self::sample_floats(Distribution::Normal, shape, dtype, device))
    }

    /// Random `I64` integers from `low` up to, but without, `high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl IntList, device: Device) -> Result<Self> {
        call("randint", || {
            ensure!(low < high, Argument, "`low` must be below `high`, got {low} and {high}");
            let integers = Distribution::Integers { low, count: high.abs_diff(low) };
            next_stream()
                .sample(integers, &shape_of(shape)?, DType::I64, device)
                .map(Self::constant)
        })
    }

    /// [`rand`](Self::rand) with this dense tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Result<Self> {
        call("rand_like", || Self::rand(self.dense()?.shape(), self.dtype(), self.device()))
    }

    /// [`randn`](Self::randn) with this dense tensor's shape, dtype and device.
    #[track_caller]
    pub fn randn_like(&self) -> Result<Self> {
        call("randn_like", || Self::randn(self.dense()?.shape(), self.dtype(), self.device()))
    }

    /// The integers below `n` in a random order, as `I64`.
    ///
    /// ```
    /// # use rushlight::{Device, Tensor};
    /// # rushlight::manual_seed(0);
    /// let order = Tensor::randperm(4, Device::Cpu)?;
    /// assert_eq!(order.sort(0, false)?.0.to_vec::<i64>()?, [0, 1, 2, 3]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn randperm(n: usize, device: Device) -> Result<Self> {
        call("randperm", || Self::randint(i64::MIN, i64::MAX, [n], device)?.argsort(0, false))
    }

    /// Draws `count` positions along the last dimension, each as likely as its weight here.
    #[track_caller]
    pub fn multinomial(&self, count: usize, replacement: bool) -> Result<Self> {
        call("multinomial", || {
            let (weights, size) =
                (Self::constant(self.array()?.to_dtype(DType::F64)?), self.size(-1)?);
            let is_valid =
                weights.ge(0)?.mul(weights.lt(f64::INFINITY)?)?.all_all()?.item::<bool>()?;
            ensure!(is_valid, Argument, "the weights must be finite and at least 0");
            let needed = if replacement { 1 } else { count.max(1) };
            let has_enough = weights.gt(0)?.sum(-1)?.ge(needed)?.all_all()?.item::<bool>()?;
            ensure!(has_enough, Argument, "each row needs {needed} weights above 0");
            if !replacement {
                // The order in which exponential clocks at these rates ring (Efraimidis and Spirakis).
                let times =
                    weights.rand_like()?.neg()?.log1p()?.neg()?.log()?.sub(weights.log()?)?;
                return Ok(times.topk_with(count, -1, false)?.1);
            }
            let totals = weights.div(weights.amax_keepdim(-1)?)?.cumsum(-1)?;
            let shape = shape::resized(self.shape(), self.dim() - 1, count);
            let targets =
                Self::rand(&shape, DType::F64, self.device())?.mul(totals.narrow(-1, -1, 1)?)?;
            // A binary search for all draws at once, for the first total above each target.
            let mut found = Self::zeros(shape, DType::I64, self.device())?;
            for step in (0..=size.ilog2()).rev().map(|bit| 1usize << bit) {
                let probe = found.add(step - 1)?.clamp_max(size - 1)?;
                found = found.add(totals.gather(-1, &probe)?.le(&targets)?.mul(step)?)?;
            }
            Ok(found)
        })
    }

    fn sample_floats(
        distribution: Distribution,
        shape: impl IntList,
        dtype: DType,
        device: Device,
    ) -> Result<Self> {
        ensure!(
            dtype.is_float(),
            DType,
            "needs a floating-point dtype, got {dtype}; see `randint`"
        );
        next_stream().sample(distribution, &shape_of(shape)?, dtype, device).map(Self::constant)
    }
}
