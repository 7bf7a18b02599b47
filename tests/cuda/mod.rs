//! Kernels on `cuda:0` against the CPU. With the feature `cuda`, these need a GPU or a simulator.

#[cfg(feature = "cuda")]
mod budgets;
mod compiling;
#[cfg(feature = "cuda")]
mod device;
#[cfg(feature = "cuda")]
mod graphs;
#[cfg(feature = "cuda")]
mod kernels;
#[cfg(feature = "cuda")]
mod linalg;
#[cfg(feature = "cuda")]
mod patterns;
#[cfg(feature = "cuda")]
mod pointwise;
#[cfg(feature = "cuda")]
mod sparse;

#[cfg(feature = "cuda")]
mod compare;
#[cfg(feature = "cuda")]
mod counts;

#[test]
#[cfg(not(feature = "cuda"))]
fn a_gpu_needs_the_feature() {
    use rushlight::{DType, Device, Tensor};

    let words = ["cuda:0", "feature `cuda`"];
    crate::common::assert_fails(Tensor::zeros([2], DType::F32, Device::Cuda(0)), &words);
    crate::common::assert_fails(Device::Cuda(0).synchronize(), &words);
}
