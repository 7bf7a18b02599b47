//! Substitution for one vector, in plain loops.
//!
//! Most supernodes are a few columns wide, so setting up faer's kernels for each takes longer than
//! reading the factors does.

use faer::perm::PermRef;
use faer::sparse::linalg::cholesky::supernodal::SupernodalLltRef;

use crate::{Result, collected, filled};

/// `x += factor * column`
#[inline]
pub(crate) fn add_multiple(x: &mut [f64], factor: f64, column: &[f64]) {
    x.iter_mut().zip(column).for_each(|(x, value)| *x += factor * value);
}

/// The dot product of two slices of one length.
#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<4>(), b.as_chunks::<4>(), [0.; 4]);
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let whole = (sums[0] + sums[2]) + (sums[1] + sums[3]);
    a_rest.iter().zip(b_rest).fold(whole, |sum, (a, b)| sum + a * b)
}

/// Solves in place with a Cholesky factor and its transpose, for a matrix that was put in `order`.
pub(crate) fn solve_cholesky(
    lower: SupernodalLltRef<usize, f64>,
    order: PermRef<usize>,
    side: &mut [f64],
) -> Result<()> {
    let (order, steps) = order.arrays();
    let (mut x, mut front) =
        (collected(order.iter().map(|&at| side[at]))?, filled(0., side.len())?);
    let nodes = (0..lower.symbolic().n_supernodes()).map(|index| lower.supernode(index));
    let passes =
        nodes.clone().map(|node| (node, true)).chain(nodes.rev().map(|node| (node, false)));
    for (node, is_forward) in passes {
        let (block, later) = (node.val(), node.pattern());
        let (width, front) = (block.ncols(), &mut front[..block.nrows()]);
        let own = node.start()..node.start() + width;
        let column = |at: usize| block.col(at).try_as_col_major().expect("columns").as_slice();
        front[..width].copy_from_slice(&x[own.clone()]);
        front[width..].iter_mut().zip(later).for_each(|(value, &step)| *value = x[step]);
        if is_forward {
            for (at, column) in (0..width).map(column).enumerate() {
                let known = front[at] / column[at];
                front[at] = known;
                add_multiple(&mut front[at + 1..], -known, &column[at + 1..]);
            }
            front[width..].iter().zip(later).for_each(|(&value, &step)| x[step] = value);
        } else {
            for (at, column) in (0..width).map(column).enumerate().rev() {
                front[at] = (front[at] - dot(&column[at + 1..], &front[at + 1..])) / column[at];
            }
        }
        x[own].copy_from_slice(&front[..width]);
    }
    side.iter_mut().zip(steps).for_each(|(value, &step)| *value = x[step]);
    Ok(())
}
