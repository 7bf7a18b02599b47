//! An orthonormal basis that grows, for GMRES and the Lanczos method.

use rushlight_dense::Array;

use super::vectors::norm;
use crate::{DType, Result, Tensor};

/// Orthonormal vectors of `F64`, as rows.
#[derive(Clone)]
pub(super) struct Basis(Array);

/// A vector in a basis.
pub(super) struct Split {
    pub coordinates: Vec<f64>,
    /// The part outside the basis, and its norm.
    pub rest: Tensor,
    pub norm: f64,
}

impl Basis {
    /// For vectors like `x`.
    pub fn empty(x: &Tensor) -> Result<Self> {
        Array::empty(&[0, x.numel()?], DType::F64, x.device()).map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.shape()[0]
    }

    pub fn rows(&self) -> Tensor {
        Tensor::constant(self.0.clone())
    }

    /// Adds a vector, or the rows of a matrix.
    pub fn push(&mut self, vectors: &Tensor) -> Result<()> {
        let len = self.0.shape()[1];
        self.0.append(&vectors.array()?.reshape(&[vectors.numel()? / len, len])?)
    }

    /// Keeps the first `len` vectors, and the room of the others.
    pub fn truncate(&mut self, len: usize) {
        self.0 = self.0.narrow(0, 0, len);
    }

    /// Splits `x` by the classical Gram-Schmidt method. If less than the share `enough` of it is left,
    /// rounding has left a part within the basis, and a second pass removes that.
    pub fn split(&self, x: &Tensor, enough: f64) -> Result<Split> {
        let (rows, mut split) = (
            self.rows(),
            Split { coordinates: vec![0.; self.len()], rest: x.compute()?, norm: 0. },
        );
        for _ in 0..2 {
            let within = rows.matmul(&split.rest)?;
            split.rest = split.rest.sub(within.matmul(&rows)?)?.compute()?;
            split.norm = norm(&split.rest)?;
            let within = within.to_vec::<f64>()?;
            split.coordinates.iter_mut().zip(&within).for_each(|(total, part)| *total += part);
            if split.norm >= enough * within.iter().fold(split.norm, |all, &part| all.hypot(part)) {
                break;
            }
        }
        Ok(split)
    }
}
