//! The pattern of a product of sparse matrices on a GPU: every term is listed, and the list sorted.

use std::ops::Range;

use rushlight_dense::{Answer, Groups, Indices, Offsets, Result, rule};

use super::Matrix;
use crate::Projection;

/// The most terms to list at once, unless one row has more. Each takes about 50 bytes meanwhile.
const MAX_TERMS: usize = 1 << 24;

/// The compressed rows of `left * right`.
pub(super) fn multiply_patterns(left: &Matrix, right: &Matrix) -> Result<(Offsets, Indices)> {
    let mut parts = [Vec::new(), Vec::new()];
    add_rows(left, right, 0..left.height(), &mut parts)?;
    let rows = Indices::cat(&parts[0], left.height())?.assume_sorted();
    let offsets = Groups::by(&rows, left.height(), None)?.0.offsets;
    Ok((offsets, Indices::cat(&parts[1], right.width())?))
}

/// Adds the coordinates of the result's `rows` to `parts`.
fn add_rows(
    left: &Matrix,
    right: &Matrix,
    rows: Range<usize>,
    parts: &mut [Vec<Indices>; 2],
) -> Result<()> {
    let (a, b) = (left.rows()?, right.rows()?);
    let (own, entries) = a.offsets.slice(rows.clone())?;
    let (inner, bounds) = (a.columns.slice(entries), &b.offsets);
    let terms =
        rule!([inner, bounds], |entry| bounds.at(inner.at(entry) + 1) - bounds.at(inner.at(entry)));
    let may_be_many = rows.len() > 1 && inner.len().saturating_mul(right.entries()) > MAX_TERMS;
    if may_be_many && Answer::sum(inner.len(), terms)?.get()? > MAX_TERMS {
        let middle = rows.start.midpoint(rows.end);
        add_rows(left, right, rows.start..middle, parts)?;
        return add_rows(left, right, middle..rows.end, parts);
    }
    let (reached, places) = bounds.select(&inner)?;
    let owners = own.segment_of_each_entry()?.pick(&reached.segment_of_each_entry()?)?;
    let (terms, shape) = ([owners, b.columns.pick(&places)?], [rows.len(), right.width()]);
    let distinct = Projection::of(&terms, places.len(), &shape)?.pattern;
    parts[0].push(distinct.coordinates(0)?.shifted(rows.start, rows.end)?);
    parts[1].push(distinct.coordinates(1)?);
    Indices::check_len(parts[0].iter().map(Indices::len).sum())
}
