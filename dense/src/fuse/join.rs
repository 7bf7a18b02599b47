//! Joins and pads the rows of expressions without storing them.

use smallvec::smallvec;

use super::lazy::{Lazy, NARROW};
use super::node::Input;
use super::policy;
use super::rewrite::{MAX_WIDTH, rewritten};
use crate::array::View;
use crate::pointwise::{Operand, formulas};
use crate::{Array, Dims, Result, Scalar, shape};

impl Lazy {
    /// Whether the gradient of `len` positions along `dim` is best left to [`padded`](Self::padded).
    pub fn pads_lazily(&self, dim: usize, len: usize) -> bool {
        dim > 0 && len >= self.shape()[dim] / NARROW && self.saves_memory()
    }

    /// Joins arrays that agree in dtype, device and all sizes but the one at `dim`.
    pub fn cat(parts: &[Self], dim: usize) -> Result<Self> {
        let size = parts.iter().fold(0usize, |size, part| size.saturating_add(part.shape()[dim]));
        if let Some(joined) = Self::placed(parts, dim, 0, size)? {
            return Ok(joined);
        }
        let arrays = parts.iter().map(Self::array).collect::<Result<Vec<_>>>()?;
        Ok(Array::cat(&arrays, dim)?.into())
    }

    /// The array amid zeros: at `start` of a dimension `dim` that has grown to `size`.
    pub fn padded(&self, dim: usize, start: usize, size: usize) -> Result<Self> {
        match Self::placed(std::slice::from_ref(self), dim, start, size)? {
            Some(padded) => Ok(padded),
            None => Ok(self.array()?.padded(dim, start, size)?.into()),
        }
    }

    /// The `parts` one after another from `start` on, amid zeros, if that saves memory. Each is
    /// computed for the whole `size` and then masked, so only a few are worth it.
    fn placed(parts: &[Self], dim: usize, mut start: usize, size: usize) -> Result<Option<Self>> {
        const MAX_PARTS: usize = 4;
        let is_spare = |part: &Self| part.saves_memory() || part.stored_bytes() < part.bytes();
        if dim == 0
            || size > MAX_WIDTH
            || parts.len() > MAX_PARTS
            || parts.iter().map(|part| part.shape()[dim]).sum::<usize>() < size / NARROW
            || !parts.iter().all(is_spare)
            || !policy::defers(shape::count(&shape::resized(parts[0].shape(), dim, size))?)
        {
            return Ok(None);
        }
        let (dtype, device, mut joined) = (parts[0].dtype(), parts[0].device(), None);
        for part in parts.iter().filter(|part| part.numel() > 0) {
            let Some(stretched) = part.stretched(dim, start, size)? else { return Ok(None) };
            let mut sizes: Dims = smallvec![1; part.shape().len()];
            sizes[dim] = part.shape()[dim];
            let mask = Array::full(&sizes, 1.into(), dtype.widened(), device)?;
            let mask = Self::from(mask.padded(dim, start, size)?);
            let rest = joined.as_ref().map_or(Operand::Scalar(Scalar::Int(0)), Operand::Array);
            let operands = [(&mask).into(), (&stretched).into(), rest];
            joined = Some(Self::map(&formulas::WHERE, &operands, dtype, dtype)?);
            start += sizes[dim];
        }
        Ok(joined)
    }

    /// Like [`padded`](Self::padded), but amid any numbers, and only if nothing large is copied.
    fn stretched(&self, dim: usize, start: usize, size: usize) -> Result<Option<Self>> {
        let (old, new) = (self.shape(), shape::resized(self.shape(), dim, size));
        let change = |array: &Array, rows: usize| {
            let Some(array) = array.try_view(&shape::resized(old, 0, rows))? else {
                return Ok(None);
            };
            let mut compact = array.unexpanded();
            if compact.shape()[dim] > 1 {
                if policy::counted(compact.stored_bytes()) > self.bytes() / 2 {
                    return Ok(None);
                }
                compact = compact.padded(dim, start, size)?;
            }
            compact.expand(&shape::resized(&new, 0, rows)).map(Some)
        };
        Ok(match self.input(old)? {
            Input::Node(node) => {
                rewritten(&node, &new, change)?.map(|node| View::of(node, &new).into())
            }
            Input::Stored(array) => change(&array, old[0])?.map(Self::from),
            Input::Number(_) => None,
        })
    }
}
