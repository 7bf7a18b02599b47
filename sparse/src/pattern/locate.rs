//! Finds positions among a pattern's entries.

use std::cmp::Ordering;
use std::ops::Range;

use rushlight_dense::{Indices, Result};

use super::{Pattern, Storage};

impl Pattern {
    /// For each of `len` positions, the entry of this coalesced pattern that lies there, or
    /// [`Indices::NONE`]. `positions` has a list of coordinates in range for each dimension.
    pub fn locate(&self, positions: &[Indices], len: usize) -> Result<Indices> {
        let wanted: Vec<_> = positions.iter().map(Indices::ints).collect();
        match self.storage() {
            Storage::Coordinates { lists, len: entries, .. } => {
                let lists: Vec<_> = lists.iter().map(Indices::ints).collect();
                Indices::from_fn(len, *entries, |query| {
                    let found = search(0..*entries, |entry| {
                        let orders =
                            lists.iter().zip(&wanted).map(|(a, b)| a.at(entry).cmp(&b.at(query)));
                        orders.into_iter().find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
                    });
                    found.unwrap_or(Indices::NONE)
                })
            }
            Storage::Compressed { offsets, plain, .. } => {
                let (batch, matrix) = self.shape().split_at(self.batch_dim());
                let ([major, minor], cell) = (self.layout().axes(), self.layout().cell());
                let (plain, lines) = (plain.ints(), matrix[major] / cell[major]);
                Indices::from_fn(len, self.entries(), |query| {
                    let at = [0, 1].map(|axis| wanted[batch.len() + axis].at(query));
                    let sizes = batch.iter().zip(&wanted);
                    let matrix =
                        sizes.fold(0, |matrix, (size, list)| matrix * size + list.at(query));
                    let line = offsets.span(matrix * lines + at[major] / cell[major]);
                    let index = at[minor] / cell[minor];
                    search(line, |found| plain.at(found).cmp(&index))
                        .map_or(Indices::NONE, |found| {
                            (found * cell[0] + at[0] % cell[0]) * cell[1] + at[1] % cell[1]
                        })
                })
            }
        }
    }
}

/// A binary search by position, for keys that are spread over several lists.
#[inline]
fn search(mut range: Range<usize>, compare: impl Fn(usize) -> Ordering) -> Option<usize> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        match compare(middle) {
            Ordering::Less => range.start = middle + 1,
            Ordering::Equal => return Some(middle),
            Ordering::Greater => range.end = middle,
        }
    }
    None
}
