//! Whether entries are in order already.

use super::{Indices, Ints};
use crate::Device;
use crate::threads::{self, GRAIN};

/// Whether the entries are in the order of their keys; if `strictly`, also without equal ones.
/// Of a GPU's lists it tells only what is known.
pub fn is_sorted(keys: &[&Indices], len: usize, strictly: bool) -> bool {
    if Indices::home_of(keys.iter().copied()) != Device::Cpu {
        return len < 2 || !strictly && matches!(keys, [only] if only.is_known_sorted());
    }
    let lists: Vec<_> = keys.iter().map(|list| list.ints()).collect();
    let (pairs, step) = (len.saturating_sub(1), i64::from(strictly));
    // Without early exits within a block, so that the common cases are vectorised.
    let is_broken = |block: usize| {
        let (start, end) = (block * 1024, pairs.min(block * 1024 + 1024));
        match lists[..] {
            [Ints::Narrow(only)] => {
                let pairs = only[start..end].iter().zip(&only[start + 1..]);
                pairs.fold(false, |broken, (&this, &next)| broken | (next - this < step as i32))
            }
            [Ints::Narrow(major), Ints::Narrow(minor)] => {
                let rises = |list: &[i32], entry: usize| list[entry + 1] - list[entry];
                let (major, minor) = (&major[start..=end], &minor[start..=end]);
                (0..end - start).fold(false, |broken, entry| {
                    broken | (rises(major, entry) < i32::from(rises(minor, entry) < step as i32))
                })
            }
            _ => (start..end).any(|entry| {
                let mut rises =
                    lists.iter().map(|list| list.signed(entry + 1) - list.signed(entry));
                rises.find(|&rise| rise != 0).unwrap_or(0) < step
            }),
        }
    };
    // Most lists that are out of order show it at once, and need no second thread.
    let blocks = pairs.div_ceil(1024);
    let parts = || threads::map_ranges(blocks, 4 * GRAIN / 1024, |mut part| part.any(is_broken));
    !((0..blocks.min(8)).any(is_broken) || blocks > 8 && parts().contains(&true))
}
