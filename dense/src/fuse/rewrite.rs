//! Rearranges the elements within each row of an expression, by doing so to the arrays that it reads.

use std::sync::Arc;

use super::node::{Expression, Input, Node, Op};
use crate::array::{View, walk};
use crate::{Array, Dims, Result, shape};

/// Each element of a row is checked, so longer rows are stored instead.
pub(super) const MAX_WIDTH: usize = 1 << 14;

/// The expression of `shape` that reads `change(array, rows)` in place of each array, which has that
/// many rows. Gives `None` if `change` does, or if a gather has other rows.
pub(super) fn rewritten(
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
        node.costs.inherit(&visit.node.costs);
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
