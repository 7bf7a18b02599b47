//! The same entries under other coordinates.

use rushlight_dense::Extent::Below;
use rushlight_dense::{Device, IndexMap, Indices, Result, ensure, rule, shape};

use super::{Entries, Plan, Transfer};
use crate::pattern::{ravel, unravel};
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
            let source = rule!([area, height, width], |entry| {
                entry / area * area + entry % height * width + entry % area / height
            });
            Ok(IndexMap::injective(Indices::map(len, Below(len), source.near(self.home()))?, len))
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
                    lists.push(
                        list.map_or_else(|| Indices::zeros(self.entries(), self.home()), Ok)?,
                    );
                }
            } else if shape::count(shape).and(shape::count(self.shape())).is_ok() {
                lists = unravel(&ravel(&old, self.shape(), self.entries(), self.home())?, shape)?;
            } else {
                lists = self.huge_coordinates_in(shape)?;
            }
            let keeps_matrix = shape.last_chunk::<2>() == self.shape().last_chunk::<2>();
            let layout = if keeps_matrix { self.layout() } else { self.layout().unblocked() };
            Entries::new(shape, lists, self.entries(), self.index_dtype()).arrange(layout)
        })
    }

    /// The entries' coordinates in a `shape` whose positions need 128 bits, which only the host has.
    fn huge_coordinates_in(&self, shape: &[usize]) -> Result<Vec<Indices>> {
        let old = self.to_device(Device::Cpu)?.all_coordinates()?;
        let old: Vec<_> = old.iter().map(Indices::ints).zip(self.shape()).collect();
        let list = |(dim, &size): (usize, &usize)| {
            let stride =
                shape[dim + 1..].iter().map(|&size| size as u128).fold(1, u128::saturating_mul);
            let list = Indices::from_fn(self.entries(), size, |entry| {
                let digits =
                    old.iter().map(|(list, size)| (list.at(entry) as u128, **size as u128));
                let position = digits.fold(0, |position, (at, size)| position * size + at);
                (position / stride % size as u128) as usize
            });
            list?.to_device(self.home())
        };
        shape.iter().enumerate().map(list).collect()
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
                entries.lists.push(Indices::zeros(self.entries(), self.home())?);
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
    Pattern::from_coordinates(entries.lists, entries.len, &entries.shape)
        .checked()
        .map(Plan::keeping_values)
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
    let original = rule!([copies], |copy| copy / copies).near(entries.home());
    *entries = entries.clone().repeat(&Indices::map(len, Below(entries.len), original)?)?;
    let mut stride = 1usize;
    for (&dim, &size) in dims.iter().zip(sizes).rev() {
        let coordinate = rule!([stride, size], |copy| copy / stride % size).near(entries.home());
        entries.set(dim, size, Indices::map(len, Below(size), coordinate)?);
        stride = stride.saturating_mul(size);
    }
    Ok(())
}
