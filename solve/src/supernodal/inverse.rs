//! Selected inversion: the inverse's entries on the pattern of the factors, and no others.
//!
//! With `l = A₂₁ A₁₁⁻¹` and `u = A₁₁⁻¹ A₁₂`, the inverse `Z` has `Z₂₁ = -Z₂₂ l`, `Z₁₂ = -u Z₂₂` and
//! `Z₁₁ = A₁₁⁻¹ - u Z₂₁`. A supernode reads `Z₂₂` only at the steps that it touches, and later
//! supernodes hold all of those. So it costs about two factorisations.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef};

use super::{Supernodal, tallest};
use crate::blocks::multiply;
use crate::{Result, Structure, filled};

impl Supernodal {
    /// The transposed inverse at the entries of the matrix, in the order of the caller's list.
    pub fn inverse_transpose_on(&self, structure: &Structure) -> Result<Vec<f64>> {
        let tree = &*self.tree;
        let nodes = (0..tree.len()).map(|index| tree.node(index));
        let mut inverse = filled(0., tree.storage())?;
        let mut gathered = filled(0., tallest(tree).pow(2))?;
        let sizes = nodes.clone().map(|node| node.steps.len() * node.later.len());
        let (mut copies, mut rows) = (filled(0., 2 * sizes.max().unwrap_or(0))?, Vec::new());
        for node in nodes.rev() {
            let (width, height) = (node.steps.len(), node.later.len());
            let gathered = &mut gathered[..height * height];
            tree.for_each_run(node.later, &mut rows, |owner, run, rows| {
                for column in run.clone() {
                    let [square, below, right] = owner.columns(node.later[column]);
                    for row in run.clone() {
                        gathered[column * height + row] =
                            inverse[square + node.later[row] - owner.steps.start];
                    }
                    for (row, at) in (run.end..).zip(rows) {
                        gathered[column * height + row] = inverse[below + at];
                        gathered[row * height + column] = inverse[right + at];
                    }
                }
            });
            let later = MatRef::from_column_major_slice(gathered, height, height);

            let (square, [below, right]) = self.blocks(&node);
            let copies = &mut copies[..2 * height * width];
            let copies = MatMut::from_column_major_slice_mut(copies, height, 2 * width);
            let (mut l, mut u_transposed) = copies.split_at_col_mut(width);
            l.copy_from(below);
            square.solve_lower(true, l.rb_mut().transpose_mut());
            u_transposed.copy_from(right);
            square.solve_upper(false, u_transposed.rb_mut().transpose_mut());

            let [mut own, mut below, right] = node.blocks_mut(&mut inverse[node.values.clone()]);
            multiply(below.rb_mut(), Accum::Replace, -1., later, l.rb());
            multiply(right, Accum::Replace, -1., later.transpose(), u_transposed.rb());
            (0..width).for_each(|at| own[(at, at)] = 1.);
            square.solve(false, own.rb_mut());
            multiply(own, Accum::Add, -1., u_transposed.rb().transpose(), below.rb());
        }
        let mut entries = filled(0., structure.sources.len())?;
        for ((row, column), &source) in structure.positions().zip(&*structure.sources) {
            entries[source] = inverse[tree.place(tree.steps[1][column], tree.steps[0][row])];
        }
        Ok(entries)
    }
}
