//! Solving `a @ x = b` for a square matrix of any layout, with gradients.
//!
//! | Matrix | On the CPU | On any device |
//! | --- | --- | --- |
//! | any | [`solve`], [`lu_factor`] | [`bicgstab`] |
//! | symmetric positive definite | [`cholesky_factor`] | [`cg`] |
//! | triangular | [`solve_triangular`] | |
//!
//! `b` is a dense `[n]` or `[n, k]` of the matrix's dtype, `F32` or `F64`, and `x` is like it. The
//! work is done in `F64`. Gradients of any order come from solves with the transpose, and reach a
//! sparse matrix on its pattern.
//!
//! ```
//! use rushlight::{Device, Layout, Tensor, linalg};
//!
//! let a = Tensor::new([[2f64, 0.], [0., 4.]], Device::Cpu)?.to_layout(Layout::Csr)?;
//! let a = a.requires_grad_(true)?;
//! let x = linalg::solve(&a, &Tensor::new([2f64, 4.], Device::Cpu)?)?;
//! assert_eq!(x.to_vec::<f64>()?, [1., 1.]);
//!
//! x.sum_all()?.backward()?;
//! assert_eq!(a.grad().unwrap().values()?.to_vec::<f64>()?, [-0.5, -0.25]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod adjoint;
mod checks;
mod direct;
mod host;
mod iterative;
mod krylov;
mod nonlinear;
mod triangular;

pub use direct::{Factorization, SolveOptions, cholesky_factor, lu_factor, solve, solve_with};
pub use iterative::{IterativeOptions, bicgstab, bicgstab_with, cg, cg_with};
pub use nonlinear::{NewtonOptions, newton, newton_with};
pub use triangular::{TriangularOptions, solve_triangular, solve_triangular_with};
