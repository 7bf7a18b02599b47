//! Whether numbers lie in a range.

use crate::simd::vectorized;
use crate::threads::{self, GRAIN};
use crate::{Array, Result, with_real};

impl Array {
    /// Whether all elements of this `F32` or `F64` array on the CPU are finite and in `low..=high`.
    pub fn is_within(&self, low: f64, high: f64) -> Result<bool> {
        let all = self.unexpanded().contiguous()?;
        Ok(with_real!(all.dtype(), T => {
            let (all, low, high) = (all.as_slice::<T>(), (low as T).max(T::MIN), (high as T).min(T::MAX));
            let has_stray = |part: usize| vectorized(#[inline(always)] || {
                let part = &all[part * GRAIN..all.len().min((part + 1) * GRAIN)];
                !part.iter().fold(true, |within, &x| within & (low <= x) & (x <= high))
            });
            let parts = all.len().div_ceil(GRAIN);
            !threads::map_ranges(parts, 1, |part| has_stray(part.start)).contains(&true)
        }))
    }
}
