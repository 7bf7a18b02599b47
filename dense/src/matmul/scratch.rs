//! Working memory that a thread keeps from one task to the next, so that it stays in its cache.

use std::cell::Cell;

use crate::memory::try_filled;
use crate::simd::CACHE_LINE;
use crate::{Number, Result};

/// The most that a thread keeps.
const KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

/// Runs `body` on slices of stale numbers with these lengths, each of which starts a cache line.
pub(crate) fn with_scratch<T: Number, const N: usize>(
    lens: [usize; N],
    body: impl FnOnce([&mut [T]; N]),
) -> Result<()> {
    let rounded = |len: usize| len.next_multiple_of(CACHE_LINE / size_of::<T>());
    let bytes = lens.map(rounded).iter().sum::<usize>() * size_of::<T>() + CACHE_LINE;
    let mut words = SCRATCH.try_with(Cell::take).unwrap_or_default();
    if size_of_val(&words[..]) < bytes {
        words = try_filled(0, bytes / size_of::<u64>())?;
    }
    let skipped = words.as_ptr().align_offset(CACHE_LINE);
    let mut rest: &mut [T] = bytemuck::cast_slice_mut(&mut words[skipped..]);
    body(lens.map(|len| &mut rest.split_off_mut(..rounded(len)).expect("there is room")[..len]));
    if size_of_val(&words[..]) <= KEPT_BYTES {
        let _ = SCRATCH.try_with(|slot| slot.set(words));
    }
    Ok(())
}
