//! Kernels that find positions: ranks, and elements that aren't zero.

use super::Indices;
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Device, Number, Result, shape, with_number};

impl Array {
    /// The positions along the last dimension of its `k` smallest or largest elements, in order.
    ///
    /// NaN counts as larger than every number, and ties go to the lowest position.
    pub fn top_positions(&self, k: usize, descending: bool) -> Result<Self> {
        let last = self.rank() - 1;
        let len = self.shape()[last];
        let mut out =
            Self::empty(&shape::resized(self.shape(), last, k), DType::I64, self.device())?;
        if out.numel() == 0 {
            return Ok(out);
        }
        if self.device() != Device::Cpu {
            return super::sort_cuda::top_positions(self, out, descending);
        }
        let x = self.packed(self.dtype().widened())?;
        let rows_per_task = (GRAIN / 8 / len).max(1);
        threads::for_each_chunk(out.as_mut_slice::<i64>(), rows_per_task * k, |start, out| {
            let mut items: Vec<u128> = Vec::with_capacity(len);
            for (row, out) in (start / k..).zip(out.chunks_exact_mut(k)) {
                items.clear();
                with_number!(x.dtype(), T => {
                    let keys = x.as_slice::<T>()[row * len..][..len].iter().map(|&x| rank_key(x));
                    let keys = keys.map(|key| if descending { !key } else { key });
                    items.extend(keys.zip(0..).map(|(key, position)| u128::from(key) << 64 | position));
                });
                if k < len {
                    items.select_nth_unstable(k);
                }
                items[..k].sort_unstable();
                out.iter_mut().zip(&items).for_each(|(out, &item)| *out = item as i64);
            }
        });
        Ok(out)
    }

    /// The row-major positions of the elements that aren't zero.
    pub fn nonzero_positions(&self) -> Result<Indices> {
        let mask = self.packed(DType::Bool)?.to_device(Device::Cpu)?;
        let mask = mask.as_slice::<u8>();
        let parts = threads::map_ranges(mask.len(), 4 * GRAIN, |range| {
            range.filter(|&position| mask[position] != 0).collect::<Vec<_>>()
        });
        Indices::from_slice(&parts.concat(), mask.len())
    }
}

/// An unsigned number that sorts as `value` does.
#[inline(always)]
fn rank_key<T: Number>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    let scalar: crate::Scalar = value.into();
    if !T::DTYPE.is_float() {
        return scalar.to_i64() as u64 ^ SIGN;
    }
    // Adding zero turns -0 into +0, so that the two tie.
    match (scalar.to_f64() + 0.).to_bits() {
        _ if value.is_unordered() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    }
}
