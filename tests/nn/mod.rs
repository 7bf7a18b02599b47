//! Tests of `nn`.

mod attention;
mod cells;
mod dense;
mod edges;
mod embedding;
mod fixtures;
mod functions;
mod graph;
mod hostile;
mod losses;
mod prune;
mod reference;
mod store;
mod tiles;
mod windows;

use rushlight::nn::ParamStore;
use rushlight::{DType, IntList, Tensor};

use crate::common::device;

fn new_store() -> ParamStore {
    ParamStore::new(DType::F64, device())
}

fn random(shape: impl IntList) -> Tensor {
    Tensor::randn(shape, DType::F64, device()).unwrap()
}
