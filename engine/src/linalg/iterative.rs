//! The iterative solves for a plain matrix.

use super::{IterativeOptions, System};
use crate::{Result, Tensor};

/// The `x` with `a @ x = b` for a symmetric positive definite `a`, by conjugate gradients.
///
/// Backward is another such solve, so memory does not grow with the iterations. Missing the
/// tolerance is an error that gives the residual.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[2f32, -1.], [-1., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let x = linalg::cg(&a, &Tensor::new([0f32, 3.], Device::Cpu)?)?;
/// assert_eq!(x.to_vec::<f32>()?, [1., 2.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn cg(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    cg_with(a, b, IterativeOptions::new())
}

/// [`cg`] with options.
#[track_caller]
pub fn cg_with(a: &Tensor, b: &Tensor, options: IterativeOptions) -> Result<Tensor> {
    System::new(a).options(options).cg(b)
}

/// The `x` with `a @ x = b`, by the stabilised biconjugate gradient method. See [`cg`].
#[track_caller]
pub fn bicgstab(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    bicgstab_with(a, b, IterativeOptions::new())
}

/// [`bicgstab`] with options.
#[track_caller]
pub fn bicgstab_with(a: &Tensor, b: &Tensor, options: IterativeOptions) -> Result<Tensor> {
    System::new(a).options(options).bicgstab(b)
}

/// The `x` with `a @ x = b`, by restarted GMRES. See [`cg`].
///
/// Its residual never grows, but it can stall if it restarts too soon. It is preconditioned from the
/// right, so that residual is the true one.
#[track_caller]
pub fn gmres(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    gmres_with(a, b, IterativeOptions::new())
}

/// [`gmres`] with options.
#[track_caller]
pub fn gmres_with(a: &Tensor, b: &Tensor, options: IterativeOptions) -> Result<Tensor> {
    System::new(a).options(options).gmres(b)
}
