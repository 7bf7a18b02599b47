//! The symbolic half of sparse times sparse: which entries the result has.

use rushlight_dense::{Extent, IndexMap, Indices, MAX_ENTRIES, Result, rule, shape};

use super::Matrix;
use super::matrix::Positions::{Compressed, Listed};
use super::symbolic::multiply_patterns;
use crate::algebra::Entries;
use crate::pattern::Storage;
use crate::{Layout, Pattern, Plan};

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
/// Where rows and columns far outnumber entries, only those that hold one are numbered.
#[derive(Clone)]
pub struct Product {
    pub(super) left: Matrix,
    pub(super) right: Matrix,
    pub(super) result: Matrix,
    /// From the values of [`Factor::Result`] to a tensor in the left operand's layout.
    pub plan: Plan,
}

rushlight_dense::footprint!(Product: left, right, result, plan);

impl AsRef<Pattern> for Product {
    fn as_ref(&self) -> &Pattern {
        &self.plan.pattern
    }
}

impl Product {
    /// For each multiplication, the entry of `factor` that takes part in it.
    pub fn terms(&self, factor: Factor) -> Result<IndexMap> {
        let terms = self.plan.pattern.view("terms", &[], || self.list_terms())?;
        Ok(terms[factor as usize].clone())
    }

    fn list_terms(&self) -> Result<[IndexMap; 3]> {
        let (right, result) = (self.right.rows()?, self.result.rows()?);
        let (left_rows, inner) = (self.left.row_map()?, self.left.t().row_map()?);
        let (terms, places) = right.offsets.select(inner.sources())?;
        let (entries, rows, reached) =
            (terms.segment_of_each_entry()?, left_rows.sources(), &right.columns);
        let (bounds, columns) = (&result.offsets, &result.columns);
        let sum = rule!([entries, rows, places, reached, bounds, columns], |term| {
            let row = rows.at(entries.at(term));
            columns.search(bounds.at(row), bounds.at(row + 1), reached.at(places.at(term)))
        });
        let sums = Indices::map(places.len(), Extent::Below(columns.len()), sum)?;
        let of_right = right.order.as_ref().map_or(Ok(places.clone()), |it| it.pick(&places))?;
        Ok([
            IndexMap::new(entries, self.left.entries()),
            IndexMap::new(of_right, self.right.entries()),
            IndexMap::new(sums, self.result.entries()),
        ])
    }
}

impl Pattern {
    /// The product of `[..., m, k]` and `[..., k, n]`, both coalesced and with equal batch sizes.
    pub fn product(&self, other: &Self) -> Result<Product> {
        Self::derive_from(&[self, other], "product", &[], || {
            let largest = self.shape().iter().chain(other.shape()).copied().max().unwrap_or(0);
            let is_compact = largest < MAX_ENTRIES.min(8 * (self.entries() + other.entries()));
            if self.rank() == 2 && is_compact {
                self.plain_product(other)
            } else {
                self.renumbered_product(other)
            }
        })
    }

    fn plain_product(&self, other: &Self) -> Result<Product> {
        let (left, right) = (self.matrix(&[0], &[1])?, other.matrix(&[0], &[1])?);
        let (offsets, plain) = multiply_patterns(&left, &right)?;
        let storage = Storage::Compressed { nnz: plain.len(), offsets, plain };
        let shape = [left.height(), right.width()][..].into();
        let by_rows = Self::new(Layout::Csr, shape, self.index_dtype(), storage);
        let plan = by_rows.fit_to(self.product_layout(other), self.index_dtype())?;
        Ok(Product { left, right, result: by_rows.matrix(&[0], &[1])?, plan })
    }

    /// This layout, with blocks only if those of `other` fill them.
    fn product_layout(&self, other: &Self) -> Layout {
        match (self.layout().block(), other.layout().block()) {
            (Some(left), Some(right)) if right[1].is_multiple_of(left[1]) => self.layout(),
            _ => self.layout().unblocked(),
        }
    }

    fn renumbered_product(&self, other: &Self) -> Result<Product> {
        let last = self.rank() - 1;
        let leading = shape::others(last, &[]);
        let (rows, inner) = (self.project(&leading)?, other.project(&leading)?);
        let columns = other.project(&[last])?;

        // Entries of the left operand that meet nothing point at one more, empty row.
        let met = Entries::of(self)?.with_dims(&shape::others(last + 1, &[last - 1]));
        let (met, unmet) = (inner.pattern.locate(&met.lists, met.len)?, inner.map.bound());
        let row = rule!([met, unmet], |entry| min(met.at(entry), unmet));
        let met = Indices::map(self.entries(), Extent::Below(unmet + 1), row)?;
        let left = Matrix::new([rows.map.clone(), IndexMap::new(met, unmet + 1)].map(Listed));
        let inner = IndexMap::new(inner.map.sources().clone(), unmet + 1);
        let right = Matrix::new([inner, columns.map.clone()].map(Listed));

        let (offsets, plain) = multiply_patterns(&left, &right)?;
        let row_of = offsets.segment_of_each_entry()?;
        let lists = rows.pattern.all_coordinates()?;
        let mut lists = lists.iter().map(|list| list.pick(&row_of)).collect::<Result<Vec<_>>>()?;
        lists.push(columns.pattern.coordinates(0)?.pick(&plain)?);
        let shape = shape::resized(self.shape(), last, other.shape()[last]);
        let entries = Entries::new(&shape, lists, plain.len(), self.index_dtype());

        let plan = entries.arrange(self.product_layout(other))?;
        let result =
            Matrix::new([Compressed(offsets), Listed(IndexMap::new(plain, right.width()))]);
        Ok(Product { left, right, result, plan })
    }
}
