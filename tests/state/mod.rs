//! The state around the kernels: seeds, modes, threads, optimizers and shared memory.

mod crew;
#[cfg(feature = "cuda")]
mod gpu;
mod modes;
mod seeds;
mod soundness;
mod tasks;
mod threads;
mod training;

use rayon::{ThreadPool, ThreadPoolBuilder};
use rushlight::nn::ParamStore;
use rushlight::{DType, Tensor};

use crate::common::{device, flat};

fn store() -> ParamStore {
    ParamStore::new(DType::F64, device())
}

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// The names and numbers of a state dict.
fn contents(state: impl IntoIterator<Item = (String, Tensor)>) -> Vec<(String, Vec<f64>)> {
    state.into_iter().map(|(name, tensor)| (name, flat(&tensor))).collect()
}
