//! The norm of many arrays as one vector, and scaling them all, each in one pass.

mod cpu;
mod cuda;

use crate::{Array, Backend, Device, Result};

/// Keeps the factor finite when all arrays are zero. PyTorch adds the same.
const NORM_EPS: f64 = 1e-6;

/// The Euclidean norm of all elements of the floating-point `arrays` on `device`, as an `F64` scalar.
pub fn joint_norm(arrays: &[Array], device: Device) -> Result<Array> {
    match device.backend() {
        Backend::Cpu => cpu::joint_norm(arrays),
        Backend::Cuda => cuda::joint_norm(arrays, device),
    }
}

/// Scales the `arrays` so that their `norm`, an `F64` scalar on their device, is at most `max_norm`.
/// If it fails for lack of memory, no number has changed.
pub fn clip_to_norm(arrays: Vec<&mut Array>, norm: &Array, max_norm: f64) -> Result<()> {
    match norm.device().backend() {
        Backend::Cpu => cpu::clip_to_norm(arrays, norm, max_norm),
        Backend::Cuda => cuda::clip_to_norm(arrays, norm, max_norm),
    }
}
