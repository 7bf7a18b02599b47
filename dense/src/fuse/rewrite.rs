//! Rearranges the elements within each row of an expression, by doing so to the arrays that it reads.

use std::sync::Arc;

use smallvec::smallvec;

use super::Lazy;
use super::lazy::NARROW;
use super::node::{Expression, Input, Node, Op};
use crate::array::{View, walk};
use crate::pointwise::{Operand, formulas};
use crate::{Array, Dims, Result, Scalar, shape};

/// Each element of a row is checked, so longer rows are stored instead.
const MAX_WIDTH: usize = 1 << 14;

/// The expression of `shape` that reads `change(array, rows)` in place of each array, which has that
/// many rows. Gives `None` if `change` does, or if a gather has other rows.
fn rewritten(
    root: &Arc<Node>,
    shape: &[usize],
    change: impl Fn(&Array, usize) -> Result<Option<Array>>,
) -> Result<Option<Arc<Node>>> {
    let mut done: Vec<Input> = Vec::new();
    for visit in &Expression::of(root).0 {
        let stored = |array: &Array| change(array, shape[0]).map(|array| array.map(Input::Stored));
        let op = match visit.op.as_deref() {
            None => {
                let result = visit.node.result().map(stored).transpose()?.flatten();
                let Some(result) = result else { return Ok(None) };
                done.push(result);
                continue;
            }
            Some(Op::Gather { table, list }) if list.len() == shape[0] => {
                change(table, table.shape()[0])?
                    .map(|table| Op::Gather { table, list: list.clone() })
            }
            Some(Op::Gather { .. }) => None,
            Some(&Op::Map { formula, compute, ref inputs }) => {
                let mut below = visit.below.iter().map(|&place| done[place].clone());
                let input = |input: &Input| match input {
                    Input::Number(_) => Ok(Some(input.clone())),
                    Input::Stored(array) => stored(array),
                    Input::Node(_) => Ok(below.next()),
                };
                let inputs = inputs.iter().map(input).collect::<Result<Option<_>>>()?;
                inputs.map(|inputs| Op::Map { formula, compute, inputs })
            }
        };
        let Some(op) = op else { return Ok(None) };
        let node = Node::new(op, shape, visit.node.dtype, visit.node.device);
        node.account.inherit(&visit.node.account);
        done.push(Input::Node(node));
    }
    Ok(if let Some(Input::Node(node)) = done.pop() { Some(node) } else { None })
}

/// A node with the elements of `view`, if that takes each of its rows from that row of its source.
pub(super) fn viewed(view: &View<Node>) -> Result<Option<Arc<Node>>> {
    let (Some((&rows, sizes)), Some((&width, steps))) =
        (view.shape().split_first(), view.strides().split_first())
    else {
        return Ok(None);
    };
    let (picks, count) = (walk::runs(sizes, steps), view.numel() / rows);
    let column = |position: usize| view.offset() + walk::offset(&picks, position);
    if rows * width != view.source().len() || count > MAX_WIDTH || column(count - 1) >= width {
        return Ok(None);
    }
    rewritten(view.source(), view.shape(), |array, rows| {
        let Some((row_stride, inner)) = array.as_rows(width) else { return Ok(None) };
        // The strides that the first steps suggest hold for all elements, or there are none.
        let place = |position: usize| walk::offset(&inner, column(position));
        let step = |(&size, position): (&usize, usize)| match size {
            1 => Some(0),
            _ => place(position).checked_sub(place(0)),
        };
        let strides = sizes.iter().zip(shape::row_major_strides(sizes)).map(step);
        let Some(strides) = strides.collect::<Option<Dims>>() else { return Ok(None) };
        let runs = walk::runs(sizes, &strides);
        let fits =
            (0..count).all(|position| place(position) == place(0) + walk::offset(&runs, position));
        let (shape, strides) =
            (shape::join(&[&[rows], sizes]), shape::join(&[&[row_stride], &strides]));
        Ok(fits.then(|| array.view(shape, strides, array.offset() + place(0))))
    })
}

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
            || !super::policy::defers(shape::count(&shape::resized(parts[0].shape(), dim, size))?)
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
                if super::policy::counted(compact.stored_bytes()) > self.bytes() / 2 {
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
