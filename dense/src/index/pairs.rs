//! The scores of graph attention, without a copy of each end's numbers for every edge.

use super::{IndexMap, Indices};
use crate::simd::{prefetch, vectorized, with_known_width};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Device, Real, Result, with_real};

/// Rows to fetch ahead. More hide more latency, until they evict each other.
const AHEAD: usize = 16;

/// For each target of two maps, the sum of the rows that they pick from two `[sources, width]` tables.
pub struct PairSums<'a> {
    lists: [&'a Indices; 2],
    tables: [Array; 2],
}

impl<'a> PairSums<'a> {
    /// Gives `None` for a device, dtype or size that has no such kernel.
    pub fn new(maps: &'a [IndexMap; 2], tables: [Array; 2]) -> Result<Option<Self>> {
        let [first, second] = &tables;
        assert!(first.shape()[1..] == second.shape()[1..] && first.dtype() == second.dtype());
        let fits = first.device() == Device::Cpu
            && matches!(first.dtype(), DType::F32 | DType::F64)
            && first.shape()[1] > 0
            && maps.iter().all(|map| Indices::dtype_for(map.bound()) == DType::I32);
        let lists = maps.each_ref().map(IndexMap::sources);
        let pack = || Ok(Self { lists, tables: [first.contiguous()?, second.contiguous()?] });
        fits.then(pack).transpose()
    }

    /// The sums, or else `factors` of their shape, times `slope` where the sum is not positive:
    /// a leaky ReLU, or its gradient.
    pub fn leaky(&self, slope: f64, factors: Option<&Array>) -> Result<Array> {
        let (width, dtype) = (self.tables[0].shape()[1], self.tables[0].dtype());
        let mut out = Array::empty(&[self.lists[0].len(), width], dtype, Device::Cpu)?;
        let factors = factors.map(|factors| factors.packed(dtype)).transpose()?;
        with_real!(dtype, T => {
            let grain = (GRAIN / 2 / width).max(1) * width;
            threads::for_each_chunk(out.as_mut_slice::<T>(), grain, |start, out| {
                let lists = self.lists.map(|list| &list.narrow()[start / width..]);
                let tables = self.tables.each_ref().map(Array::as_slice::<T>);
                let factors = factors.as_ref().map(|factors| &factors.as_slice::<T>()[start..]);
                vectorized(#[inline(always)] || {
                    with_known_width!(width, add_rows(lists, tables, width, out), 1 4 8);
                    let leaky = |x: T, sum: T| if sum > 0. { x } else { x * T::of(slope) };
                    match factors {
                        Some(all) => out.iter_mut().zip(all).for_each(|(sum, &x)| *sum = leaky(x, *sum)),
                        None => out.iter_mut().for_each(|sum| *sum = leaky(*sum, *sum)),
                    }
                });
            });
        });
        Ok(out)
    }
}

#[inline(always)]
fn add_rows<T: Real>(lists: [&[i32]; 2], tables: [&[T]; 2], width: usize, out: &mut [T]) {
    for (target, out) in out.chunks_exact_mut(width).enumerate() {
        if let Some(&later) = lists[1].get(target + AHEAD).filter(|_| width > 1) {
            prefetch(tables[1].as_ptr().wrapping_add(later as usize * width));
        }
        let row = |side: usize| &tables[side][lists[side][target] as usize * width..][..width];
        let (first, second) = (row(0), row(1));
        // Through a local, which the compiler knows to overlap neither table.
        for (nth, out) in out.chunks_mut(8).enumerate() {
            let mut sums = [T::ZERO; 8];
            (0..out.len()).for_each(|at| sums[at] = first[8 * nth + at] + second[8 * nth + at]);
            out.copy_from_slice(&sums[..out.len()]);
        }
    }
}
