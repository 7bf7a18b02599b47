//! Approximate inverses, for the iterative solves.

use std::fmt;
use std::sync::Arc;

use rushlight_dense::ensure;
use rushlight_solve::Incomplete;

use super::Factorization;
use super::checks::{check_one_square, diagonal};
use super::failure::attempt;
use super::host;
use crate::autograd::pull_back;
use crate::modes::{enable_grad, no_grad, user_code};
use crate::tensor::call;
use crate::{DType, Layout, Result, Tensor, sparse};

/// The map, or its transpose, of a vector of `F64`, in a system of the given dtype.
type Apply = dyn Fn(&Tensor, bool, DType) -> Result<Tensor> + Send + Sync;

/// A cheap map near the inverse of a matrix, for [`System::preconditioner`](super::System::preconditioner).
///
/// It changes the iterations and not the solution, so it gets no gradient, and may be kept while the
/// matrix changes a little. CG needs a symmetric positive definite one. Clones share it.
#[derive(Clone)]
pub struct Preconditioner {
    apply: Arc<Apply>,
    /// That of its matrix, if it has one.
    shape: Option<Vec<usize>>,
}

impl Preconditioner {
    /// The incomplete LU factorisation of one matrix, with no fill: ILU(0). Of a symmetric matrix that
    /// is the incomplete Cholesky one. If a pivot is bad, the diagonal is raised until none is.
    ///
    /// It swaps no rows, so it suits a matrix whose large entries are on the diagonal. It is computed
    /// and applied on the host.
    #[track_caller]
    pub fn ilu(a: &Tensor) -> Result<Self> {
        call("Preconditioner::ilu", || {
            check_one_square(a)?;
            let a = if a.is_sparse() { a.detach() } else { a.detach().to_layout(Layout::Csr)? };
            let (pattern, values) = host::entries(&sparse::set_diag(&a, diagonal(&a)?)?)?;
            let matrix = host::matrix(&host::analysis(&pattern)?, &values)?;
            let factors = attempt(|| Incomplete::new(&matrix))?;
            let apply = move |x: &Tensor, transposed, _| {
                let solve = |x: &mut [f64]| {
                    factors.solve(transposed, x);
                    Ok(())
                };
                host::solve_columns(&x.unsqueeze(1)?, solve)?.squeeze(1)
            };
            Ok(Self { apply: Arc::new(apply), shape: Some(a.shape().into()) })
        })
    }

    /// The solves of the factors of a similar matrix, such as that of an earlier time step.
    pub fn from_factors(factors: &Factorization) -> Self {
        let (factors, shape) = (factors.clone(), Some(factors.shape().into()));
        Self { apply: Arc::new(move |x, transposed, _| factors.apply(x, transposed)), shape }
    }

    /// A linear map of vectors like the system's. Backward transposes it by differentiating it, and
    /// takes it as it is if it records no graph.
    pub fn from_fn(f: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        let apply = move |x: &Tensor, transposed: bool, dtype| {
            let x = x.to_dtype(dtype)?;
            let run = |x: &Tensor| run_closure("the preconditioner", &f, x);
            if !transposed {
                return no_grad(|| run(&x))?.detach().to_dtype(DType::F64);
            }
            let variable = x.detach().requires_grad_(true)?;
            let mut y = enable_grad(|| run(&variable))?;
            if y.requires_grad() {
                y = pull_back([(&y, &x)], &[&variable], false)?.remove(0);
            }
            y.detach().to_dtype(DType::F64)
        };
        Self { apply: Arc::new(apply), shape: None }
    }

    /// Division by `divisors`, but for those that are zero.
    pub(super) fn jacobi(divisors: &Tensor) -> Result<Self> {
        let divisors = divisors.eq(0.)?.where_cond(1., divisors)?.compute()?;
        Ok(Self { apply: Arc::new(move |x, _, _| x.div(&divisors)), shape: None })
    }

    pub(super) fn check_fits(&self, shape: &[usize]) -> Result<()> {
        let own = self.shape.as_deref().unwrap_or(shape);
        ensure!(
            own == shape && shape.len() == 2,
            Shape,
            "a preconditioner serves one matrix of its own shape, but got {shape:?} for {own:?}"
        );
        Ok(())
    }

    pub(super) fn apply(&self, x: &Tensor, transposed: bool, dtype: DType) -> Result<Tensor> {
        (self.apply)(x, transposed, dtype)
    }
}

impl fmt::Debug for Preconditioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Preconditioner").finish_non_exhaustive()
    }
}

/// `f(x)` for a user's closure, which must give a vector like `x`.
pub(super) fn run_closure(
    what: &str,
    f: &dyn Fn(&Tensor) -> Result<Tensor>,
    x: &Tensor,
) -> Result<Tensor> {
    let y = user_code(|| what.into(), || f(x))?;
    ensure!(
        (y.shape(), y.dtype(), y.device(), y.layout())
            == (x.shape(), x.dtype(), x.device(), x.layout()),
        Shape,
        "{what} must return a dense {:?} of {} on {}, like its argument; got {:?} of {} on {}",
        x.shape(),
        x.dtype(),
        x.device(),
        y.shape(),
        y.dtype(),
        y.device()
    );
    Ok(y)
}
