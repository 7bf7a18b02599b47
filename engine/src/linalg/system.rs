//! What an iterative solve works on: a matrix or a closure, a preconditioner and a first guess.

use std::fmt;
use std::sync::Arc;

use rushlight_dense::{bail, ensure, shape};

use super::adjoint::{self, NODE, Sides, Solver, checked};
use super::checks::{
    check_dtype, check_finite, check_square, check_symmetric, diagonal, first_true, is_finite,
};
use super::iteration::Iteration;
use super::krylov::{self, Map, Method};
use super::preconditioner::run_closure;
use super::{IterativeOptions, Preconditioner};
use crate::autograd::{Recording, pull_back};
use crate::modes::no_grad;
use crate::ops::check_alike;
use crate::tensor::{call, is_grad_enabled, op};
use crate::{DType, Result, Tensor};

/// A linear system for the iterative solves, with more than [`cg`](super::cg) and its like take.
///
/// ```
/// use rushlight::linalg::{Preconditioner, System};
/// # use rushlight::{Device, Layout, Tensor, check};
/// let a = Tensor::new([[2f64, -1.], [-1., 2.]], Device::Cpu)?.to_layout(Layout::Csr)?;
/// let b = Tensor::new([0f64, 3.], Device::Cpu)?;
/// let x = System::new(&a).preconditioner(&Preconditioner::ilu(&a)?).cg(&b)?;
///
/// // The same with `a + 0.1`, which is never formed, starting from there.
/// let y = System::from_fn(|v| a.matmul(v)?.add(v.sum_all()?.mul(0.1)?)).guess(&x).cg(&b)?;
/// check::assert_close(&y, &x.sub(0.25)?)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[must_use]
pub struct System<'a> {
    operator: Operator<'a>,
    options: IterativeOptions,
    preconditioner: Option<Preconditioner>,
    guess: Option<Tensor>,
}

type Closure<'a> = dyn Fn(&Tensor) -> Result<Tensor> + 'a;

enum Operator<'a> {
    Matrix(Tensor),
    Closure(Box<Closure<'a>>),
}

impl<'a> System<'a> {
    /// That of a square matrix of any layout, or of a batch of them.
    pub fn new(a: &Tensor) -> Self {
        Self::of(Operator::Matrix(a.clone()))
    }

    /// That of a linear map from `[n]` to `[n]`, in the dtype of the right-hand side, `[n]` or `[n, k]`.
    ///
    /// Gradients of any order reach what `f` captures. They come from the graph of one call at the
    /// solution, so backward does not call `f`. For CG, that `f` is symmetric is not checked.
    pub fn from_fn(f: impl Fn(&Tensor) -> Result<Tensor> + 'a) -> Self {
        Self::of(Operator::Closure(Box::new(f)))
    }

    fn of(operator: Operator<'a>) -> Self {
        Self { operator, options: IterativeOptions::new(), preconditioner: None, guess: None }
    }

    /// The tolerance and the like.
    pub fn options(self, options: IterativeOptions) -> Self {
        Self { options, ..self }
    }

    /// Takes the place of the diagonal, in backward too.
    pub fn preconditioner(self, preconditioner: &Preconditioner) -> Self {
        Self { preconditioner: Some(preconditioner.clone()), ..self }
    }

    /// Where to start, in place of zero. It is like the right-hand side, and gets no gradient.
    pub fn guess(self, guess: &Tensor) -> Self {
        Self { guess: Some(guess.detach()), ..self }
    }

    /// The solution for `b` by [`cg`](super::cg).
    #[track_caller]
    pub fn cg(&self, b: &Tensor) -> Result<Tensor> {
        self.solve("linalg::cg", krylov::cg, b, |a| {
            check_symmetric(a, "`linalg::bicgstab`")?;
            match first_true(&diagonal(a)?.le(0.)?)? {
                Some(at) => bail!(
                    Numerical,
                    "the matrix is indefinite or singular: its diagonal is not positive at ({at}, \
                     {at}); use `linalg::bicgstab`"
                ),
                None => Ok(()),
            }
        })
    }

    /// The solution for `b` by [`bicgstab`](super::bicgstab).
    #[track_caller]
    pub fn bicgstab(&self, b: &Tensor) -> Result<Tensor> {
        self.solve("linalg::bicgstab", krylov::bicgstab, b, |_| Ok(()))
    }

    /// The solution for `b` by [`gmres`](super::gmres).
    #[track_caller]
    pub fn gmres(&self, b: &Tensor) -> Result<Tensor> {
        self.solve("linalg::gmres", krylov::gmres, b, |_| Ok(()))
    }

    #[track_caller]
    fn solve(
        &self,
        name: &'static str,
        method: Method,
        b: &Tensor,
        suits: fn(&Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let iteration = Iteration {
            method,
            options: self.options,
            preconditioner: self.preconditioner.clone(),
        };
        match &self.operator {
            Operator::Closure(f) => call(name, || self.solve_closure(iteration, f, b)),
            Operator::Matrix(a) => op(name, NODE, &[a, b], || {
                check_square(a)?;
                let sides = Sides::new(a, b)?;
                self.check(a.shape(), b)?;
                check_finite(a)?;
                suits(&a.detach())?;
                let batch = Batch::new(iteration, a)?;
                let guess = self.guess.as_ref().map(|guess| Sides::new(a, guess)).transpose()?;
                let guess = guess.as_ref().map(|guess| &guess.columns);
                let x = checked(&sides.columns, |b| batch.solve_from(guess, b, false))?;
                sides.restore(&adjoint::record(
                    &(Arc::new(batch) as _),
                    a,
                    &sides.columns,
                    false,
                    &x,
                )?)
            }),
        }
    }

    fn check(&self, shape: &[usize], b: &Tensor) -> Result<()> {
        self.options.check()?;
        self.preconditioner.iter().try_for_each(|it| it.check_fits(shape))?;
        let Some(guess) = &self.guess else { return Ok(()) };
        check_alike(b, guess)?;
        b.slot().check_shape("the guess", guess)?;
        ensure!(is_finite(guess)?, Numerical, "the guess holds a NaN or an infinity");
        Ok(())
    }

    fn solve_closure(&self, mut iteration: Iteration, f: &Closure, b: &Tensor) -> Result<Tensor> {
        let (&[rows] | &[rows, _]) = b.dense()?.shape() else {
            bail!(Shape, "the right-hand side must be [n] or [n, k], got {:?}", b.shape());
        };
        let dtype = b.dtype();
        check_dtype(dtype)?;
        self.check(&[rows, rows], b)?;
        if dtype == DType::F32 {
            iteration.options.tolerance.get_or_insert(1e-5);
        }
        let (f, guess) = (&|x: &Tensor| run_closure("the closure", f, x), self.guess.as_ref());
        match b.shape() {
            [_] => root(&iteration, f, false, b, guess),
            [_, 0] => Ok(b.snapshot()),
            _ => {
                let column = |at: usize| {
                    let guess = guess.map(|guess| guess.select(1, at)).transpose()?;
                    root(&iteration, f, false, &b.select(1, at)?, guess.as_ref())
                };
                Tensor::stack(&(0..b.shape()[1]).map(column).collect::<Result<Vec<_>>>()?, 1)
            }
        }
    }
}

impl fmt::Debug for System<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("System").field("options", &self.options).finish_non_exhaustive()
    }
}

/// The vector `x` with `f(x) = b`. Its gradient is such a root of the backward pass of `f`.
fn root(
    iteration: &Iteration,
    f: Map,
    transposed: bool,
    b: &Tensor,
    guess: Option<&Tensor>,
) -> Result<Tensor> {
    let times = |x: &Tensor| no_grad(|| f(&x.to_dtype(b.dtype())?))?.detach().to_dtype(DType::F64);
    let x = checked(b, |b| iteration.converge(&times, transposed, b, guess))?;
    if !is_grad_enabled() {
        return Ok(x);
    }
    let (recording, iteration) = (Recording::of(|x| f(x)?.sub(b), &x)?, iteration.clone());
    Ok(recording.into_root(NODE, move |Recording { output, variable, .. }, gradient| {
        let back =
            |y: &Tensor| Ok(pull_back([(output, y)], &[variable], is_grad_enabled())?.remove(0));
        root(&iteration, &back, !transposed, gradient, None)
    }))
}

/// Each matrix of a batch, in `F64`, with its iteration.
struct Batch(Vec<(Tensor, Iteration)>);

impl Batch {
    fn new(iteration: Iteration, a: &Tensor) -> Result<Self> {
        let (all, batch) =
            (a.detach().coalesce()?.to_dtype(DType::F64)?, &a.shape()[..a.dim() - 2]);
        let system = |nth: usize| {
            let place = shape::unravel(nth, batch);
            let matrix =
                place.iter().try_fold(all.clone(), |matrices, &at| matrices.select(0, at))?;
            let mut iteration = iteration.clone();
            if iteration.options.jacobi && iteration.preconditioner.is_none() {
                iteration.preconditioner = Some(Preconditioner::jacobi(&diagonal(&matrix)?)?);
            }
            Ok((matrix.compute()?, iteration))
        };
        let count = if a.shape().contains(&0) { 0 } else { shape::count(batch)? };
        (0..count).map(system).collect::<Result<_>>().map(Self)
    }

    fn solve_from(&self, guess: Option<&Tensor>, b: &Tensor, transposed: bool) -> Result<Tensor> {
        if b.numel()? == 0 {
            return Ok(b.clone());
        }
        let ([rows, count], mut solutions) = (b.matrix_shape()?, Vec::new());
        for (nth, (matrix, iteration)) in self.0.iter().enumerate() {
            let matrix = if transposed { matrix.t()? } else { matrix.clone() };
            for side in 0..count {
                let column = |x: &Tensor| {
                    x.view_as(&[self.0.len(), rows, count])?.select(0, nth)?.select(1, side)
                };
                let guess = guess.map(column).transpose()?;
                solutions.push(iteration.converge(
                    &|x| matrix.matmul(x),
                    transposed,
                    &column(b)?,
                    guess.as_ref(),
                )?);
            }
        }
        let solutions = Tensor::stack(&solutions, 0)?.view_as(&[self.0.len(), count, rows])?;
        solutions.transpose(1, 2)?.view_as(b.shape())
    }
}

impl Solver for Batch {
    fn solve(&self, b: &Tensor, transposed: bool) -> Result<Tensor> {
        self.solve_from(None, b, transposed)
    }
}
