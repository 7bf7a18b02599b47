//! Training on all ranks of a job. A program that no launcher started is the only rank.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rushlight::distributed::{self, World};
use rushlight::nn::ParamStore;
use rushlight::optim::Optimizer;
use rushlight::sparse::Reduce;
use rushlight::{Device, Error, Result, Tensor};

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// The flag `--device`.
#[derive(Clone, Copy, Debug)]
pub enum DeviceChoice {
    /// `cuda`: the ranks on a machine take its GPUs in turn.
    OwnGpu,
    /// `cpu` or `cuda:N`, for every rank.
    Named(Device),
}

impl DeviceChoice {
    /// The device of the rank that has this number on its machine.
    pub fn for_rank(self, local_rank: usize) -> Device {
        match self {
            Self::OwnGpu => Device::Cuda(local_rank),
            Self::Named(device) => device,
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse()? {
            Device::Cuda(_) if !text.contains(':') => Ok(Self::OwnGpu),
            device => Ok(Self::Named(device)),
        }
    }
}

/// Runs `body` as one rank of the job. Only the first rank [reports](report).
pub fn on_all_ranks<T>(body: impl FnOnce(&World) -> Result<T>) -> Result<T> {
    distributed::run(|world| {
        IS_QUIET.store(world.rank() > 0, Relaxed);
        body(world)
    })
}

/// Prints a line, once for the whole job.
pub fn report(line: impl Display) {
    if !IS_QUIET.load(Relaxed) {
        println!("{line}");
    }
}

/// Takes a step on each batch, and returns their mean loss.
///
/// All ranks give the same batches, whose last dimension lists the samples. Each rank computes the
/// mean loss of its share with `loss_of`.
pub fn train_on_batches<'a>(
    world: &World,
    store: &ParamStore,
    optimizer: &mut impl Optimizer,
    batches: impl IntoIterator<Item = &'a Tensor>,
    loss_of: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (mut total, mut steps) = (Tensor::zeros((), store.dtype(), store.device())?, 0);
    for batch in batches {
        let own = world.shard(batch, -1)?;
        let samples = own.size(-1)?;
        optimizer.zero_grad();
        if samples > 0 {
            let loss = loss_of(&own)?;
            loss.backward()?;
            total = total.add(loss.detach().mul(samples as f64 / batch.size(-1)? as f64)?)?;
        }
        world.average_gradients(store, samples)?;
        optimizer.step()?;
        steps += 1;
    }
    world.all_reduce(&total, Reduce::Sum)?.div(steps)
}

#[test]
fn a_rank_takes_its_own_gpu_unless_one_is_named() {
    let devices =
        ["cuda", "cuda:0", "cpu"].map(|it| it.parse::<DeviceChoice>().unwrap().for_rank(3));
    assert_eq!(devices, [Device::Cuda(3), Device::Cuda(0), Device::Cpu]);
}
