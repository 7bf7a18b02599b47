//! The gradients of a few eigenpairs.
//!
//! A vector turns toward the other known ones as in `eigh`. Toward all the rest it turns by the
//! *resolvent*: the inverse of `a - value` outside the known vectors. The map that found the pairs
//! makes that a positive definite system, and its own gradient is made of the same solves.

use std::sync::Arc;

use rushlight_dense::ensure;

use super::adjoint::{checked, outer_on};
use super::basis::Basis;
use super::krylov::{self, Run};
use super::spectral::{RESOLUTION, reached, repeated, within_span};
use super::transform::Transform;
use super::vectors::{norm, plus};
use crate::tensor::record_joint;
use crate::{Result, Tensor};

pub(super) const NODE: &str = "EigshBackward0";

/// What the search for the pairs has left.
pub(super) struct Spectrum {
    pub transform: Transform,
    /// What the matrix was divided by.
    pub unit: f64,
    /// The map's eigenvalue for each pair, and the best one that is left.
    pub mapped: Vec<f64>,
    pub next: f64,
    pub tolerance: f64,
    /// The most iterations of a solve.
    pub allowed: usize,
}

impl Spectrum {
    fn value(&self, mapped: f64) -> f64 {
        self.unit * self.transform.undo(mapped)
    }

    /// The values and `vectors`, as functions of `a`.
    pub fn record(self: Arc<Self>, a: &Tensor, vectors: &Tensor) -> Result<[Tensor; 2]> {
        let values: Vec<_> = self.mapped.iter().map(|&mapped| self.value(mapped)).collect();
        let reach = match self.transform {
            Transform::Plain { .. } => 1.,
            Transform::Inverse { .. } => {
                self.mapped.iter().fold(0., |most: f64, it| most.max(1. / it.abs()))
            }
        };
        let resolution = self.unit * (RESOLUTION + self.tolerance * reach);
        let outputs =
            vec![Tensor::new(values, a.device())?.array()?.into(), vectors.array()?.into()];
        let outputs = record_joint(NODE, &[a], outputs, (&[a], true), move |mut joint| {
            let [a, values, vectors] = [0, 1, 2].map(|at| &joint.saved[at]);
            let used = joint.gradients[0].ne(0.)?.logical_or(&reached(&joint.gradients[1])?)?;
            let next = self.value(self.next);
            if values
                .detach()
                .sub(next)?
                .abs()?
                .le(resolution)?
                .logical_and(&used)?
                .any_all()?
                .item()?
            {
                return Err(repeated("eigenvalue", next));
            }
            joint.saved = &joint.saved[1..];
            let mut left = within_span(&joint, &Tensor::new(resolution, a.device())?)?;
            if joint.arrived[1] {
                left = left.sub(self.resolve([a, values, vectors], &joint.gradients[1])?)?;
            }
            Ok(vec![Some(symmetric_on(a, &left, vectors)?)])
        });
        Ok([outputs[0].clone(), outputs[1].clone()])
    }

    /// Each column of `b` times its pair's resolvent.
    fn resolve(self: &Arc<Self>, [a, values, vectors]: [&Tensor; 3], b: &Tensor) -> Result<Tensor> {
        let x = checked(b, |b| {
            let mut basis = Basis::empty(&b.select(1, 0)?)?;
            basis.push(&vectors.detach().t()?.contiguous()?)?;
            let column = |nth: usize| self.solve(&basis, self.mapped[nth], &b.select(1, nth)?);
            Tensor::stack(&(0..self.mapped.len()).map(column).collect::<Result<Vec<_>>>()?, 1)
        })?;
        let (this, inputs, x) = (self.clone(), [a, values, vectors, b], vec![x.array()?.into()]);
        let mut outputs = record_joint(NODE, &inputs, x, (&inputs, true), move |joint| {
            let ([a, values, vectors, b, x], gradient) =
                ([0, 1, 2, 3, 4].map(|at| &joint.saved[at]), &joint.gradients[0]);
            let y = this.resolve([a, values, vectors], gradient)?;
            let of_vectors = y
                .matmul(&b.t()?.matmul(vectors)?)?
                .add(x.matmul(&gradient.t()?.matmul(vectors)?)?)?;
            let gradients =
                [symmetric_on(a, &y.neg()?, x)?, y.mul(x)?.sum(0)?, of_vectors.neg()?, y];
            Ok(gradients
                .into_iter()
                .zip(joint.needed)
                .map(|(it, needed)| needed.then_some(it))
                .collect())
        });
        Ok(outputs.remove(0))
    }

    fn solve(&self, basis: &Basis, mapped: f64, b: &Tensor) -> Result<Tensor> {
        let outside = |x: &Tensor| Ok(basis.split(x, 0.5)?.rest);
        let scale: f64 = b.abs()?.amax(0)?.item()?;
        if scale == 0. {
            return Ok(b.clone());
        }
        let b = outside(&b.div(scale)?)?;
        // `a - value` is `-sign * (mapped - map)`, or `(a - shift) * (1 - map / mapped)`.
        let (b, [own, of_map]) = match self.transform {
            Transform::Plain { sign, .. } => (b.mul(-sign)?, [mapped, -1.]),
            Transform::Inverse { .. } => (outside(&self.transform.apply(&b)?)?, [1., -1. / mapped]),
        };
        let times = &|x: &Tensor| outside(&plus(&x.mul(own)?, of_map, &self.transform.apply(x)?)?);
        let (goal, iterations_left) = (self.tolerance.max(1e-14) * norm(&b)?, self.allowed);
        let mut run =
            Run { times, precondition: &|x| Ok(x.clone()), goal, iterations_left, restart: 1 };
        let x = krylov::cg(&mut run, b)?;
        ensure!(
            run.iterations_left > 0,
            Numerical,
            "the gradient of an eigenvector did not converge in {iterations_left} iterations; its \
             eigenvalue may be nearly repeated, or raise `max_iterations`"
        );
        x.mul(scale / self.unit)
    }
}

/// The symmetric part of `left @ rightᵀ` at the entries of `a`.
fn symmetric_on(a: &Tensor, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    outer_on(a, left, right)?.add(outer_on(a, right, left)?)?.mul(0.5)
}
