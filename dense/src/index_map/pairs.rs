//! The scores of graph attention, without a copy of each end's numbers for every edge.

use super::IndexMap;
use crate::simd::{prefetch, vectorized};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Device, Indices, Real, Result, with_real};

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
                    match width {
                        1 => add_short_rows::<T, 1>(lists, tables, out),
                        4 => add_short_rows::<T, 4>(lists, tables, out),
                        8 => add_short_rows::<T, 8>(lists, tables, out),
                        _ => add_rows(lists, tables, width, out),
                    }
                    apply_slope(out, factors, T::of(slope));
                });
            });
        });
        Ok(out)
    }
}

#[inline(always)]
fn add_short_rows<T: Real, const N: usize>(lists: [&[i32]; 2], tables: [&[T]; 2], out: &mut [T]) {
    let (first, second) = (tables[0].as_chunks::<N>().0, tables[1].as_chunks::<N>().0);
    for (target, out) in out.as_chunks_mut::<N>().0.iter_mut().enumerate() {
        if let Some(&later) = lists[1].get(target + AHEAD) {
            prefetch(second.as_ptr().wrapping_add(later as usize));
        }
        let (mut sums, row) = (first[lists[0][target] as usize], second[lists[1][target] as usize]);
        for at in 0..N {
            sums[at] = sums[at] + row[at];
        }
        *out = sums;
    }
}

#[inline(always)]
fn add_rows<T: Real>(lists: [&[i32]; 2], tables: [&[T]; 2], width: usize, out: &mut [T]) {
    for (target, out) in out.chunks_exact_mut(width).enumerate() {
        let row = |side: usize| &tables[side][lists[side][target] as usize * width..][..width];
        for ((out, &first), &second) in out.iter_mut().zip(row(0)).zip(row(1)) {
            *out = first + second;
        }
    }
}

/// It chooses a factor and not a product, which the compiler does without a branch.
#[inline(always)]
fn apply_slope<T: Real>(sums: &mut [T], factors: Option<&[T]>, slope: T) {
    let slope_at = move |sum: T| if sum > T::ZERO { T::of(1.) } else { slope };
    match factors {
        Some(factors) => {
            for (sum, &factor) in sums.iter_mut().zip(factors) {
                *sum = factor * slope_at(*sum);
            }
        }
        None => {
            for sum in sums {
                *sum = *sum * slope_at(*sum);
            }
        }
    }
}
