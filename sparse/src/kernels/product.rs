//! The symbolic half of sparse times sparse: which entries the result has.

use rushlight_dense::threads::Disjoint;
use rushlight_dense::{Groups, IndexMap, Indices, Offsets, Result, shape};

use super::Matrix;
use super::spgemm::Scratch;
use crate::algebra::Entries;
use crate::{Pattern, Plan};

/// One of the three matrices of `result = left * right`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// The left operand.
    Left,
    /// The right operand.
    Right,
    /// The result, with its entries in row-major order.
    Result,
}

/// The patterns of a product of sparse matrices.
///
/// They are numbered over the rows and columns that hold an entry, so sizes don't matter.
#[derive(Clone)]
pub struct Product {
    pub(super) left: Matrix,
    pub(super) right: Matrix,
    pub(super) result: Matrix,
    /// From the values of [`Factor::Result`] to a tensor in the left operand's layout.
    pub plan: Plan,
}

impl AsRef<Pattern> for Product {
    fn as_ref(&self) -> &Pattern {
        &self.plan.pattern
    }
}

impl Pattern {
    /// The product of `[..., m, k]` and `[..., k, n]`, both coalesced and with equal batch sizes.
    pub fn product(&self, other: &Self) -> Result<Product> {
        Self::derive_from(&[self, other], "product", &[], || {
            let last = self.rank() - 1;
            let leading = shape::others(last, &[]);
            let (rows, inner) = (self.project(&leading)?, other.project(&leading)?);
            let columns = other.project(&[last])?;

            // Entries of the left operand that meet nothing point at one more, empty row.
            let met = Entries::of(self)?.with_dims(&shape::others(last + 1, &[last - 1]));
            let (met, unmet) = (inner.pattern.locate(&met.lists, met.len)?, inner.map.bound());
            let met = met.ints();
            let met =
                Indices::from_fn(self.entries(), unmet + 1, |entry| met.at(entry).min(unmet))?;
            let left = Matrix::new([rows.map.clone(), IndexMap::new(met, unmet + 1)]);
            let inner = IndexMap::new(inner.map.sources().clone(), unmet + 1);
            let right = Matrix::new([inner, columns.map.clone()]);

            let (offsets, plain) = multiply_patterns(&left, &right)?;
            let row_of = offsets.segment_of_each_entry()?;
            let lists = rows.pattern.all_coordinates()?;
            let mut lists =
                lists.iter().map(|list| list.pick(&row_of)).collect::<Result<Vec<_>>>()?;
            lists.push(columns.pattern.coordinates(0)?.pick(&plain)?);
            let shape = shape::resized(self.shape(), last, other.shape()[last]);
            let entries = Entries::new(&shape, lists, plain.len(), self.index_dtype());

            let whole_blocks = other.layout().block().zip(self.layout().block());
            let whole_blocks =
                whole_blocks.is_some_and(|(right, left)| right[1].is_multiple_of(left[1]));
            let plan = entries.arrange(if whole_blocks {
                self.layout()
            } else {
                self.layout().unblocked()
            })?;
            let row_map = IndexMap::grouped(row_of, Groups { offsets, members: None });
            let result = Matrix::new([row_map, IndexMap::new(plain, right.width())]);
            Ok(Product { left, right, result, plan })
        })
    }
}

/// The compressed rows of the result: one pass counts each row's columns and one lists them.
fn multiply_patterns(left: &Matrix, right: &Matrix) -> Result<(Offsets, Indices)> {
    let (a, b) = (left.rows()?, right.rows()?);
    let (inner, columns) = (a.columns.narrow(), b.columns.narrow());
    let cost = right.entries() / right.height() + 1;
    let for_each_row = |visit: &(dyn Fn(usize, &mut [i32]) + Sync)| {
        // For each column, the last row that reached it; then room for one row's columns.
        let scratch = Scratch::new(-1, 2 * right.width() + 1);
        a.segments().for_each_whole(cost, |task| {
            scratch.with(|scratch| {
                let (seen, found) = scratch.split_at_mut(right.width());
                for row in task.segments.clone() {
                    let mut count = 0;
                    for &k in &inner[a.offsets.span(row)] {
                        for &column in &columns[b.offsets.span(k as usize)] {
                            found[count] = column;
                            count += usize::from(seen[column as usize] != row as i32);
                            seen[column as usize] = row as i32;
                        }
                    }
                    visit(row, &mut found[..count]);
                }
            });
        });
    };

    let counts = Indices::build(left.height(), |counts| {
        let counts = Disjoint::new(counts);
        // SAFETY: each row is visited once.
        for_each_row(&|row, found| unsafe { counts.set(row, found.len() as i32) });
    })?;
    let offsets = Offsets::from_lengths(counts.iter())?;
    let plain = Indices::build(offsets.total(), |plain| {
        let plain = Disjoint::new(plain);
        for_each_row(&|row, found| {
            found.sort_unstable();
            // SAFETY: each row is visited once, and rows don't overlap.
            unsafe { plain.part(offsets.span(row)) }.copy_from_slice(found);
        });
    })?;
    Ok((offsets, plain))
}
