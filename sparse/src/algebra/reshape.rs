//! The same entries under other coordinates.

use rushlight_dense::{IndexMap, Indices, Result, ensure, shape};

use super::{Entries, Plan, Transfer};
use crate::{Layout, Pattern};

impl Pattern {
    /// The pattern with dimension `order[i]` as its dimension `i`.
    ///
    /// A COO pattern need not be coalesced, and keeps the order of its entries, as in PyTorch.
    pub fn permute(&self, order: &[usize]) -> Result<Plan> {
        if order.is_sorted() {
            return Ok(Plan::keeping_values(self.clone()));
        }
        let rows = self.batch_dim();
        let transposes = self.layout().is_compressed() && order[rows..] == [rows + 1, rows];
        if transposes && order[..rows].is_sorted() {
            return self.transpose();
        }
        self.derive("permute", order, || {
            let entries = Entries::of(self)?.with_dims(order);
            entries_as(
                entries,
                match self.layout() {
                    layout if transposes => layout.transposed(),
                    layout if order[rows..] == [rows, rows + 1] => layout,
                    layout => layout.unblocked(),
                },
            )
        })
    }

    fn transpose(&self) -> Result<Plan> {
        let pattern = match self.transpose_of() {
            Some(origin) => origin,
            None => self.derive("transpose", &[], || Ok(self.sharing_transpose()))?,
        };
        let [height, width] = self.layout().cell();
        if height == 1 || width == 1 {
            return Ok(Plan::keeping_values(pattern));
        }
        let map = self.view("transposed blocks", &[], || {
            let (len, area) = (self.entries(), height * width);
            let source =
                |entry: usize| entry / area * area + entry % height * width + entry % area / height;
            Ok(IndexMap::injective(Indices::from_fn(len, len, source)?, len))
        })?;
        Ok(Plan { pattern, transfer: Transfer::Gather(map) })
    }

    /// The pattern in another `shape` with as many positions, fewer than 2^128.
    pub fn reshape(&self, shape: &[usize]) -> Result<Plan> {
        if shape == self.shape() {
            return Ok(Plan::keeping_values(self.clone()));
        }
        self.derive("reshape", shape, || {
            let old = self.all_coordinates()?;
            let mut lists = Vec::new();
            // Dimensions that only gain or lose neighbours of size 1 keep their lists.
            let sized = |shape: &[usize]| {
                shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>()
            };
            if sized(shape) == sized(self.shape()) {
                let mut kept = old.iter().zip(self.shape()).filter(|(_, size)| **size != 1);
                for &size in shape {
                    let list =
                        if size == 1 { None } else { kept.next().map(|(list, _)| list.clone()) };
                    lists
                        .push(list.map_or_else(|| Indices::from_fn(self.entries(), 1, |_| 0), Ok)?);
                }
            } else {
                let old: Vec<_> = old.iter().map(Indices::ints).zip(self.shape()).collect();
                for (dim, &size) in shape.iter().enumerate() {
                    let after = shape[dim + 1..].iter().map(|&size| size as u128);
                    let stride = after.fold(1, u128::saturating_mul);
                    lists.push(Indices::from_fn(self.entries(), size, |entry| {
                        let digits =
                            old.iter().map(|(list, size)| (list.at(entry) as u128, **size as u128));
                        let position = digits.fold(0, |position, (at, size)| position * size + at);
                        (position / stride % size as u128) as usize
                    })?);
                }
            }
            let keeps_matrix = shape.last_chunk::<2>() == self.shape().last_chunk::<2>();
            let layout = if keeps_matrix { self.layout() } else { self.layout().unblocked() };
            Entries::new(shape, lists, self.entries(), self.index_dtype()).arrange(layout)
        })
    }

    /// The pattern repeated along its dimensions of size 1, to a `shape` of the same rank.
    pub fn expand(&self, shape: &[usize]) -> Result<Plan> {
        if shape == self.shape() {
            return Ok(Plan::keeping_values(self.clone()));
        }
        self.derive("expand", shape, || {
            let grown: Vec<usize> =
                (0..self.rank()).filter(|&dim| shape[dim] != self.shape()[dim]).collect();
            let mut entries = Entries::of(self)?;
            spread(&mut entries, &grown, &shape::pick(shape, &grown))?;
            entries.arrange(self.layout())
        })
    }

    /// The pattern with more sparse dimensions of these `sizes`, which every entry fills. The plan
    /// takes values that have a row for each old entry and each position in `sizes`.
    pub fn absorb(&self, sizes: &[usize]) -> Result<Plan> {
        self.derive("absorb", sizes, || {
            let mut entries = Entries::of(self)?;
            for _ in sizes {
                entries.lists.push(Indices::from_fn(self.entries(), 1, |_| 0)?);
                entries.shape.push(1);
            }
            let added: Vec<usize> = (self.rank()..self.rank() + sizes.len()).collect();
            spread(&mut entries, &added, sizes)?;
            let Entries { shape, lists, len, .. } = entries;
            Entries::new(&shape, lists, len, self.index_dtype()).arrange(self.layout().unblocked())
        })
    }
}

/// COO keeps the entries' order; any other layout sorts them.
fn entries_as(entries: Entries, layout: Layout) -> Result<Plan> {
    if layout != Layout::Coo {
        return entries.arrange(layout);
    }
    Ok(Plan::keeping_values(Pattern::from_coordinates(entries.lists, entries.len, &entries.shape)))
}

/// Replaces each entry by a copy at every position of `dims`, which take these `sizes`.
fn spread(entries: &mut Entries, dims: &[usize], sizes: &[usize]) -> Result<()> {
    let copies = sizes.iter().fold(1usize, |copies, &size| copies.saturating_mul(size));
    let len = entries.len.saturating_mul(copies);
    ensure!(
        Indices::check_len(len).is_ok(),
        OutOfMemory,
        "repeating {} entries over sizes {sizes:?} would store more than the limit",
        entries.len
    );
    *entries =
        entries.clone().repeat(&Indices::from_fn(len, entries.len, |copy| copy / copies)?)?;
    let mut stride = 1usize;
    for (&dim, &size) in dims.iter().zip(sizes).rev() {
        entries.set(dim, size, |copy| copy / stride % size)?;
        stride = stride.saturating_mul(size);
    }
    Ok(())
}
