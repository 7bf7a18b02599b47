//! LU on the structure of a Cholesky factor, with pivots sought inside each supernode only.
//!
//! faer's LU keeps its factors to itself, and a determinant and the inverse's entries need them.
//! Where the diagonal gives good pivots, as on most meshes, this one also has far less fill.

mod inverse;
mod tree;

use std::sync::Arc;

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut};
use tree::Node;
pub(crate) use tree::Tree;

use crate::blocks::{Lu, lu, multiply};
use crate::vector::{add_multiple, dot};
use crate::{Matrix, Result, filled, largest};

/// The columns of an update that are made at once. More would leave the cache before they are used.
const PANEL: usize = 96;

/// LU factors whose entries are at hand.
pub struct Supernodal {
    tree: Arc<Tree>,
    values: Vec<f64>,
    swaps: Vec<usize>,
    /// The largest multiplier, which partial pivoting would keep to 1.
    pub(crate) growth: f64,
}

impl Supernodal {
    /// The factors, unless a multiplier exceeds `limit` or is no number.
    pub(crate) fn new(tree: &Arc<Tree>, matrix: &Matrix, limit: f64) -> Result<Option<Self>> {
        let (mut values, mut swaps) = (filled(0., tree.storage())?, filled(0, matrix.size())?);
        for (&place, &value) in tree.places.iter().zip(&*matrix.values) {
            values[place] = value;
        }
        let mut update = filled(0., tallest(tree) * PANEL)?;
        let (mut rows, mut growth) = (Vec::new(), 0f64);
        for node in (0..tree.len()).map(|index| tree.node(index)) {
            let (done, rest) = values.split_at_mut(node.values.end);
            let (own, swaps) = (&mut done[node.values.start..], &mut swaps[node.steps.clone()]);
            let [mut square, below, right] = node.blocks_mut(own);
            lu(square.rb_mut(), swaps)?;
            let square = Lu { block: square.rb(), swaps };
            square.solve_upper(true, below.transpose_mut());
            square.solve_lower(false, right.transpose_mut());

            let (width, height) = (node.steps.len(), node.later.len());
            let multiplier = largest(&own[width * width..][..width * height]);
            if multiplier.is_nan() || multiplier > limit {
                return Ok(None);
            }
            growth = growth.max(multiplier);

            let [_, below, right] = node.blocks(own);
            tree.for_each_run(node.later, &mut rows, |owner, run, rows| {
                for first in run.clone().step_by(PANEL) {
                    let panel = first..run.end.min(first + PANEL);
                    // The owner's square and the block below it, then the block to its right.
                    for (block, top, [a, b]) in
                        [(1, run.start, [below, right]), (2, run.end, [right, below])]
                    {
                        let len = height - top;
                        if len == 0 {
                            continue;
                        }
                        let update = &mut update[..len * panel.len()];
                        let out = MatMut::from_column_major_slice_mut(update, len, panel.len());
                        let (a, b) = (a.subrows(top, len), b.subrows(first, panel.len()));
                        multiply(out, Accum::Replace, 1., a, b.transpose());
                        for (&step, column) in
                            node.later[panel.clone()].iter().zip(update.chunks(len))
                        {
                            let starts = owner.columns(step).map(|start| start - node.values.end);
                            let (inside, outside) = column.split_at(run.end - top);
                            for (step, value) in node.later[top..].iter().zip(inside) {
                                rest[starts[0] + step - owner.steps.start] -= value;
                            }
                            let target = &mut rest[starts[block]..];
                            rows.iter().zip(outside).for_each(|(&row, value)| target[row] -= value);
                        }
                    }
                }
            });
        }
        Ok(Some(Self { tree: tree.clone(), values, swaps, growth }))
    }

    /// The factorised square of a supernode, and its two other blocks.
    fn blocks(&self, node: &Node) -> (Lu<'_>, [faer::MatRef<'_, f64>; 2]) {
        let [block, below, right] = node.blocks(&self.values[node.values.clone()]);
        (Lu { block, swaps: &self.swaps[node.steps.clone()] }, [below, right])
    }

    /// Solves in place with the matrix or its transpose.
    pub(crate) fn solve(&self, transposed: bool, sides: &mut [f64]) -> Result<()> {
        let (tree, size) = (&*self.tree, self.swaps.len());
        let (count, flip) = (sides.len() / size, usize::from(transposed));
        // A step's unknowns lie side by side, so that moving them touches little memory.
        let (mut x, mut moved) = (filled(0., sides.len())?, filled(0., tallest(tree) * count)?);
        for (side, values) in sides.chunks(size).enumerate() {
            tree.steps[flip].iter().zip(values).for_each(|(step, &it)| x[step * count + side] = it);
        }
        fn rows(values: &mut [f64], rows: Range, count: usize) -> MatMut<'_, f64> {
            let values = &mut values[rows.start * count..rows.end * count];
            MatMut::from_row_major_slice_mut(values, rows.len(), count)
        }
        type Range = std::ops::Range<usize>;

        for node in (0..tree.len()).map(|index| tree.node(index)) {
            let ((square, blocks), mut own) =
                (self.blocks(&node), rows(&mut x, node.steps.clone(), count));
            match transposed {
                true => square.solve_upper(true, own.rb_mut()),
                false => square.solve_lower(false, own.rb_mut()),
            }
            let out = rows(&mut moved, 0..node.later.len(), count);
            multiply(out, Accum::Replace, 1., blocks[flip], own.rb());
            for (step, moved) in node.later.iter().zip(moved.chunks(count)) {
                x[step * count..].iter_mut().zip(moved).for_each(|(x, moved)| *x -= moved);
            }
        }
        for node in (0..tree.len()).rev().map(|index| tree.node(index)) {
            for (step, moved) in node.later.iter().zip(moved.chunks_mut(count)) {
                moved.iter_mut().zip(&x[step * count..]).for_each(|(moved, x)| *moved = *x);
            }
            let ((square, blocks), mut own) =
                (self.blocks(&node), rows(&mut x, node.steps.clone(), count));
            let known = rows(&mut moved, 0..node.later.len(), count);
            multiply(own.rb_mut(), Accum::Add, -1., blocks[1 - flip].transpose(), known.rb());
            match transposed {
                true => square.solve_lower(true, own),
                false => square.solve_upper(false, own),
            }
        }
        for (side, values) in sides.chunks_mut(size).enumerate() {
            let steps = tree.steps[1 - flip].iter();
            steps.zip(values).for_each(|(step, value)| *value = x[step * count + side]);
        }
        Ok(())
    }

    /// [`solve`](Self::solve) for one vector.
    pub(crate) fn solve_vector(&self, transposed: bool, side: &mut [f64]) -> Result<()> {
        let (tree, flip) = (&*self.tree, usize::from(transposed));
        let (mut x, mut moved) = (filled(0., side.len())?, filled(0., side.len())?);
        tree.steps[flip].iter().zip(&*side).for_each(|(&step, &value)| x[step] = value);
        let forward = (0..tree.len()).map(|index| (index, true));
        for (index, is_forward) in forward.chain((0..tree.len()).rev().map(|index| (index, false)))
        {
            let Node { steps, later, values } = tree.node(index);
            let (width, height, swaps) = (steps.len(), later.len(), &self.swaps[steps.clone()]);
            let (square, blocks) = self.values[values].split_at(width * width);
            let block = &blocks[usize::from(is_forward == transposed) * width * height..];
            let columns =
                |at: usize| (&square[at * width..][..width], &block[at * height..][..height]);
            let moved = &mut moved[..height];
            moved.iter_mut().zip(later).for_each(|(value, &step)| *value = x[step]);
            let own = &mut x[steps];
            if is_forward {
                if !transposed {
                    swaps.iter().enumerate().for_each(|(step, &row)| own.swap(step, row));
                }
                for (at, (inner, outer)) in (0..width).map(columns).enumerate() {
                    let mut known = own[at];
                    if transposed {
                        known = (known - dot(&inner[..at], &own[..at])) / inner[at];
                        own[at] = known;
                    } else {
                        add_multiple(&mut own[at + 1..], -known, &inner[at + 1..]);
                    }
                    add_multiple(moved, -known, outer);
                }
                moved.iter().zip(later).for_each(|(&value, &step)| x[step] = value);
                continue;
            }
            for (at, (inner, outer)) in (0..width).map(columns).enumerate().rev() {
                let rest = own[at] - dot(outer, moved);
                if transposed {
                    own[at] = rest - dot(&inner[at + 1..], &own[at + 1..]);
                } else {
                    own[at] = rest / inner[at];
                    add_multiple(&mut own[..at], -rest / inner[at], &inner[..at]);
                }
            }
            if transposed {
                swaps.iter().enumerate().rev().for_each(|(step, &row)| own.swap(step, row));
            }
        }
        side.iter_mut().zip(&tree.steps[1 - flip]).for_each(|(value, &step)| *value = x[step]);
        Ok(())
    }

    /// The sign of the determinant and the logarithm of its magnitude, for each diagonal block of
    /// `size` rows in a matrix that has no other entries.
    pub fn determinants(&self, size: usize) -> Result<Vec<[f64; 2]>> {
        let [row_steps, column_steps] = &self.tree.steps;
        let mut columns = filled(0, self.swaps.len())?;
        column_steps.iter().enumerate().for_each(|(column, &step)| columns[step] = column);
        let mut results = filled([1., 0.], columns.len() / size)?;
        let nodes = (0..self.tree.len()).map(|index| self.tree.node(index));
        for (pivot, column) in nodes.flat_map(|node| self.blocks(&node).0.pivots()).zip(&columns) {
            let [sign, log] = &mut results[column / size];
            (*sign, *log) = (*sign * pivot.signum(), *log + pivot.abs().ln());
        }
        // Each swap that brings a row back to the column that it was paired with changes the sign.
        let mut partners = crate::collected(row_steps.iter().map(|&step| columns[step]))?;
        for row in 0..partners.len() {
            while partners[row] != row {
                let partner = partners[row];
                partners.swap(row, partner);
                results[row / size][0] *= -1.;
            }
        }
        Ok(results)
    }
}

/// The most later steps that a supernode touches.
fn tallest(tree: &Tree) -> usize {
    (0..tree.len()).map(|index| tree.node(index).later.len()).max().unwrap_or(0)
}
