//! Solves, spectra, determinants and factorisations, with gradients of any order.
//!
//! | Matrix | Direct, on the host | Iterative, on its device |
//! | --- | --- | --- |
//! | square | [`solve`], [`lu_factor`], [`logdet`] | [`gmres`], [`bicgstab`] |
//! | symmetric positive definite | [`cholesky_factor`] | [`cg`] |
//! | symmetric | | [`eigsh`] |
//! | triangular | [`solve_triangular`] | |
//! | tall or wide | [`lstsq`] | |
//! | dense only | [`inv`], [`cholesky`], [`qr`], [`eigh`], [`svd`] | |
//!
//! [`newton`] and [`least_squares`] solve nonlinear problems that are given as closures.
//!
//! A matrix has any layout and is `F32` or `F64`; the work is done in `F64`. Leading dimensions are a
//! batch. A right-hand side `b` is dense, with the matrix's dtype and device. It is `[n]`, or a vector
//! for each matrix, or `[..., n, k]` with a batch that broadcasts. Direct methods copy tensors on a GPU
//! to the host, and their results back. Gradients reach a sparse matrix on its pattern.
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
mod basis;
mod checks;
mod dense;
mod determinant;
mod direct;
mod eigsh;
mod eigsh_gradient;
mod failure;
mod host;
mod iteration;
mod iterative;
mod krylov;
mod lanczos;
mod lstsq;
mod nonlinear;
mod preconditioner;
mod spectral;
mod system;
mod transform;
mod triangular;
mod vectors;

pub use dense::{cholesky, inv, qr};
pub use determinant::{det, logdet, slogdet};
pub use direct::{Factorization, SolveOptions, cholesky_factor, lu_factor, solve, solve_with};
pub use eigsh::{EigshOptions, eigsh, eigsh_with};
pub use iteration::IterativeOptions;
pub use iterative::{bicgstab, bicgstab_with, cg, cg_with, gmres, gmres_with};
pub use lstsq::{LstsqOptions, lstsq, lstsq_with};
pub use nonlinear::{NewtonOptions, least_squares, least_squares_with, newton, newton_with};
pub use preconditioner::Preconditioner;
pub use spectral::{SvdOptions, eigh, eigvalsh, svd, svd_with, svdvals};
pub use system::System;
pub use triangular::{TriangularOptions, solve_triangular, solve_triangular_with};
