//! Groups entries by a key with few values, by counting.

use parking_lot::Mutex;

use crate::memory::{FirstError, try_filled};
use crate::threads::{self, GRAIN};
use crate::{Device, Indices, Ints, Offsets, Result};

/// Counting writes to one place per key value at once. Beyond this many, those miss the cache and
/// spreading into buckets first is faster.
const MAX_VALUES: usize = 1 << 19;

impl Offsets {
    /// A segment for each number below `count`, and each entry's place in that of its key, in the
    /// order of the entries. Gives `None` for keys that counting does not suit.
    pub fn placing(keys: &Indices, count: usize) -> Result<Option<(Self, Indices)>> {
        if count > MAX_VALUES || keys.home() != Device::Cpu {
            return Ok(None);
        }
        let Ints::Narrow(keys) = keys.ints() else { return Ok(None) };
        // A stable sort has one result however it is cut, so here the threads may decide.
        let grain = keys.len().div_ceil(rayon::current_num_threads()).max(GRAIN / 2).max(count / 2);
        let parts: Vec<_> = keys.chunks(grain).map(|_| Mutex::new(Vec::new())).collect();
        let (mut offsets, failure) = (None, FirstError::default());
        let places = Indices::build(keys.len(), |places| {
            // First each entry's rank among the equal keys of its part.
            threads::for_each_chunk(places, grain, |start, ranks| {
                let Some(mut counts) = failure.note(try_filled(0i32, count)) else { return };
                for (rank, &key) in ranks.iter_mut().zip(&keys[start..]) {
                    let count = &mut counts[key as usize];
                    (*rank, *count) = (*count, *count + 1);
                }
                *parts[start / grain].lock() = counts;
            });
            if let Err(error) = failure.check() {
                offsets = Some(Err(error));
                return;
            }
            let mut parts: Vec<_> = parts.into_iter().map(Mutex::into_inner).collect();
            offsets = Some(starts_from_counts(&mut parts, count));
            threads::for_each_chunk(places, grain, |start, places| {
                let starts = &parts[start / grain][..];
                for (place, &key) in places.iter_mut().zip(&keys[start..]) {
                    *place += starts[key as usize];
                }
            });
        })?;
        Ok(offsets.transpose()?.map(|offsets| (offsets, places.known_permutation())))
    }
}

/// Replaces each part's count of each key by where its entries of that key start.
fn starts_from_counts(parts: &mut [Vec<i32>], count: usize) -> Result<Offsets> {
    let bounds = Indices::build(count + 1, |bounds| {
        bounds.fill(0);
        for part in &*parts {
            bounds[1..].iter_mut().zip(part).for_each(|(total, count)| *total += count);
        }
        // Each bound becomes its segment's start, and then grows to its end.
        let mut total = 0;
        for bound in &mut bounds[1..] {
            (*bound, total) = (total, total + *bound);
        }
        for part in parts {
            for (bound, count) in bounds[1..].iter_mut().zip(part) {
                (*count, *bound) = (*bound, *bound + *count);
            }
        }
    });
    bounds.map(Offsets::new)
}
