//! LU and Cholesky factorisations.

use std::fmt;
use std::sync::Arc;

use rushlight_dense::Array;
use rushlight_solve::dense::{Kernel, Triangle};
use rushlight_solve::{Analysis, Factors};
use rushlight_sparse::Pattern;

use super::adjoint::{self, NODE, Sides, Solver};
use super::checks::{check_square, check_symmetric};
use super::failure::attempt;
use super::host::{self, from_host, to_host};
use crate::options::options;
use crate::tensor::{call, is_grad_enabled, op};
use crate::{Result, Tensor};

options! {
    /// The options of [`solve_with`] and [`Factorization::new_with`].
    #[derive(Copy)]
    SolveOptions {
        /// Whether to use Cholesky's method, which does less work than LU but needs a symmetric
        /// positive definite matrix, with both triangles stored. Default: false, for LU.
        cholesky: bool = false;
        /// Whether to solve with a matrix that is singular to working precision. The solution is
        /// then that of a matrix within rounding of it, and may be huge, as inverse iteration
        /// wants. Default: false.
        allow_singular: bool = false;
    }
}

/// The `x` with `a @ x = b`, by an LU factorisation that backward uses again.
///
/// The pattern of a sparse `a` remembers its ordering, so new values on it are factorised sooner. A matrix
/// that is singular to working precision is an error.
#[track_caller]
pub fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    solve_with(a, b, SolveOptions::new())
}

/// [`solve`] with options.
#[track_caller]
pub fn solve_with(a: &Tensor, b: &Tensor, options: SolveOptions) -> Result<Tensor> {
    op("linalg::solve", NODE, &[a, b], || {
        check_square(a)?;
        let sides = Sides::new(a, b)?;
        Factorization::new_with(a, options)?.solve_sides(&sides, false)
    })
}

/// The LU factorisation of `a`, to solve with again and again.
///
/// ```
/// # use rushlight::{Device, Layout, Tensor, linalg};
/// let a = Tensor::new([[0f32, 2.], [4., 0.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let lu = linalg::lu_factor(&a)?;
/// let x = lu.solve(&Tensor::new([8f32, 8.], Device::Cpu)?)?;
/// assert_eq!(lu.solve(&x)?.to_vec::<f32>()?, [1., 1.]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn lu_factor(a: &Tensor) -> Result<Factorization> {
    call("linalg::lu_factor", || Factorization::new(a))
}

/// The Cholesky factorisation of the symmetric positive definite `a`, with both triangles stored.
#[track_caller]
pub fn cholesky_factor(a: &Tensor) -> Result<Factorization> {
    call("linalg::cholesky_factor", || {
        Factorization::new_with(a, SolveOptions::new().cholesky(true))
    })
}

/// The factors of a matrix, with the values that it had then. Clones share them.
///
/// The gradients of its solves reach that matrix.
#[derive(Clone)]
pub struct Factorization {
    matrix: Tensor,
    factors: Arc<dyn Solver>,
    options: SolveOptions,
    analysed: Option<(Pattern, Analysis)>,
}

impl Factorization {
    /// The LU factors of `a`, as from [`lu_factor`].
    #[track_caller]
    pub fn new(a: &Tensor) -> Result<Self> {
        Self::new_with(a, SolveOptions::new())
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(a: &Tensor, options: SolveOptions) -> Result<Self> {
        call("Factorization::new", || Self::of(a, options, None))
    }

    /// The factors of another matrix, by the same method. If it has this one's entries, the
    /// ordering and the symbolic analysis are kept, even if its pattern was built anew.
    #[track_caller]
    pub fn refactor(&self, a: &Tensor) -> Result<Self> {
        call("Factorization::refactor", || Self::of(a, self.options, self.analysed.as_ref()))
    }

    fn of(a: &Tensor, options: SolveOptions, known: Option<&(Pattern, Analysis)>) -> Result<Self> {
        check_square(a)?;
        // Not the handle, whose values an optimizer may change.
        let matrix = if is_grad_enabled() { a.snapshot() } else { a.detach() };
        let SolveOptions { cholesky, allow_singular } = options;
        if !a.is_sparse() {
            let kernel = match cholesky {
                true => Kernel::Cholesky { allow_singular },
                false => Kernel::Lu { allow_singular },
            };
            let factors = Arc::new(DenseFactors(host::run(kernel, &[&to_host(a)?])?));
            return Ok(Self { matrix, factors, options, analysed: None });
        }
        let (pattern, values) = host::entries(a)?;
        host::check_enough_entries(&pattern)?;
        if cholesky {
            check_symmetric(a, "LU")?;
        }
        let analysis = match known {
            Some((known, analysis)) if *known == pattern => analysis.clone(),
            _ => host::analysis(&pattern)?,
        };
        let columns = host::matrix(&analysis, &values)?;
        let factorize = if cholesky { Analysis::cholesky } else { Analysis::lu };
        let factors = Arc::new(attempt(|| factorize(&analysis, &columns, allow_singular))?);
        Ok(Self { matrix, factors, options, analysed: Some((pattern, analysis)) })
    }

    /// The `x` with `a @ x = b`.
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        self.solve_as("Factorization::solve", b, false)
    }

    /// The `x` with `a.t() @ x = b`.
    #[track_caller]
    pub fn solve_transposed(&self, b: &Tensor) -> Result<Tensor> {
        self.solve_as("Factorization::solve_transposed", b, true)
    }

    #[track_caller]
    fn solve_as(&self, name: &'static str, b: &Tensor, transposed: bool) -> Result<Tensor> {
        op(name, NODE, &[&self.matrix, b], || {
            self.solve_sides(&Sides::new(&self.matrix, b)?, transposed)
        })
    }

    /// The solution for one vector, outside the graph and with no checks.
    pub(super) fn apply(&self, x: &Tensor, transposed: bool) -> Result<Tensor> {
        self.factors.solve(&x.unsqueeze(1)?, transposed)?.squeeze(1)
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.matrix.shape()
    }

    fn solve_sides(&self, sides: &Sides, transposed: bool) -> Result<Tensor> {
        sides.restore(&adjoint::solve(&self.factors, &self.matrix, &sides.columns, transposed)?)
    }
}

impl fmt::Debug for Factorization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Factorization(size={:?}, dtype={})", self.matrix.shape(), self.matrix.dtype())
    }
}

impl Solver for Factors {
    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor> {
        host::solve_columns(b, |sides| Factors::solve(self, transposed, sides))
    }
}

/// The outputs of the kernel for LU or for Cholesky's method.
struct DenseFactors(Vec<Array>);

impl Solver for DenseFactors {
    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor> {
        let (sides, mut x) = (b.size(-1)?, to_host(b)?);
        if let [lu, swaps] = &self.0[..] {
            x = host::run(Kernel::SolveLu { sides, transposed }, &[lu, swaps, &x])?.remove(0);
        } else {
            let triangle = Triangle { upper: false, unit: false };
            for transposed in [false, true] {
                let kernel = Kernel::Substitute { sides, triangle, transposed };
                x = host::run(kernel, &[&self.0[0], &x])?.remove(0);
            }
        }
        Ok(Tensor::constant(from_host(&x, b)?))
    }
}
