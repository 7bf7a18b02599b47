//! Dense matrix products: tiles of the result, each computed by one thread.

mod ahead;
mod cpu;
mod cross;
mod cuda;
mod dots;
mod panel;
mod partial;
mod product;
mod scratch;
mod small;
mod tile;
mod tiny;

pub(crate) use ahead::Ahead;
pub(crate) use dots::Dots;
pub(crate) use panel::{Batch, Panel};
pub(crate) use product::{LANES, Product, ROWS, Rows, STRIP};
pub(crate) use scratch::with_scratch;

use crate::pointwise::formulas;
use crate::{Array, Backend, Dims, Fold, Result, Segments, shape, with_number};

/// Multiply-adds per task. Fewer balance better; more pack the operands less often.
pub(crate) const TASK_WORK: usize = 1 << 19;

/// A result of up to this many elements is shared out by cutting the summed dimension.
const SMALL_RESULT: usize = 1 << 16;

/// The most pieces of that dimension, each of which needs a result of its own.
const MAX_PIECES: usize = 64;

/// The shortest such piece. Shorter ones spend their time adding the results up.
const MIN_PIECE: usize = 512;

impl Array {
    /// The products of `[..., m, k]` and `[..., k, n]`, which agree in batch shape and dtype,
    /// plus a `bias` of shape `[n]`.
    pub fn matmul(&self, other: &Self, bias: Option<&Self>) -> Result<Self> {
        let (batch, &[m, k]) = self.shape().split_last_chunk().expect("a matrix");
        let n = other.shape()[other.rank() - 1];
        let (shape, dtype) = (shape::join(&[batch, &[m, n]]), self.dtype().widened());
        let count = shape::count(&shape)?;
        if count == 0 || k == 0 {
            let mut out = Self::zeros(&shape, self.dtype(), self.device())?;
            bias.map_or(Ok(()), |bias| out.update(&formulas::ADD, &[bias.into()]))?;
            return Ok(out);
        }
        match self.device().backend() {
            Backend::Cpu => {}
            Backend::Cuda => return cuda::matmul(self, other, bias, &shape),
        }
        let piece = (TASK_WORK / count).max(MIN_PIECE).max(k.div_ceil(MAX_PIECES));
        let piece = if count <= SMALL_RESULT { piece.min(k) } else { k };
        let pieces = k.div_ceil(piece);
        let mut out = Self::empty(&[pieces, count], dtype, self.device())?;
        let (a, b) = (prepare(self)?, prepare(other)?);
        let bias = bias.map(|bias| bias.packed(dtype)).transpose()?;
        with_number!(dtype, T => {
            let bias = bias.as_ref().map(|bias| bias.as_slice::<T>());
            cpu::multiply([&a, &b].map(Batch::new), bias, piece, out.as_mut_slice())?;
        });
        if pieces > 1 {
            out = Segments::Even { count: 1, len: pieces }.fold(&out, Fold::Sum)?;
        }
        out.reshape(&shape)?.to_dtype(self.dtype())
    }
}

/// `x` in the widened dtype, with rows or columns that are contiguous.
fn prepare(x: &Array) -> Result<Array> {
    let x = x.to_dtype(x.dtype().widened())?;
    let matrix = x.shape().iter().zip(x.strides()).skip(x.rank() - 2);
    let steps: Dims = matrix.filter(|(size, _)| **size > 1).map(|(_, &stride)| stride).collect();
    if steps.is_empty() || steps.contains(&1) && !steps.contains(&0) { Ok(x) } else { x.copy() }
}
