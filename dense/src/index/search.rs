//! Kernels that find positions: ranks, and elements that aren't zero.

use super::Indices;
use crate::memory::{Shortage, try_filled, try_with_capacity};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Number, Result, shape, with_number};

/// The fewest candidates to collect between two selections. More select less often, and pass
/// over fewer elements at a glance.
const MIN_CANDIDATES: usize = 1024;

/// The words of bits in a task of [`filter`].
const WORDS: usize = GRAIN / 64;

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
        let (room, shortage) = (len.min(k + k.max(MIN_CANDIDATES)), Shortage::default());
        threads::for_each_chunk(out.as_mut_slice::<i64>(), rows_per_task * k, |start, out| {
            let Some(mut items) = shortage.note(try_with_capacity(room)) else { return };
            for (row, out) in (start / k..).zip(out.chunks_exact_mut(k)) {
                with_number!(x.dtype(), T => {
                    let keys = x.as_slice::<T>()[row * len..][..len].iter().map(|&x| rank_key(x));
                    let keys = keys.map(|key| if descending { !key } else { key });
                    select_lowest(keys, k, room, &mut items);
                });
                items.sort_unstable();
                out.iter_mut().zip(&items).for_each(|(out, &item)| *out = item as i64);
            }
        });
        shortage.check().map(|()| out)
    }

    /// The row-major positions of the elements that aren't zero.
    pub fn nonzero_positions(&self) -> Result<Indices> {
        let mask = self.packed(DType::Bool)?.to_device(Device::Cpu)?;
        let mask = mask.as_slice::<u8>();
        Indices::filter(mask.len(), |position| mask[position] != 0)
    }
}

/// Leaves the `k` lowest keys in `items`, each above its position. It never holds more than `room`.
fn select_lowest(keys: impl Iterator<Item = u64>, k: usize, room: usize, items: &mut Vec<u128>) {
    let keep_lowest = |items: &mut Vec<u128>| {
        let highest = *items.select_nth_unstable(k - 1).1;
        items.truncate(k);
        highest
    };
    let mut all = keys.zip(0..).map(|(key, position)| u128::from(key) << 64 | position);
    items.clear();
    items.extend(all.by_ref().take(room));
    let mut bar = u128::MAX;
    for item in all {
        if item < bar {
            if items.len() == room {
                bar = keep_lowest(items);
            }
            items.push(item);
        }
    }
    if items.len() > k {
        keep_lowest(items);
    }
}

/// The positions below `len` for which `keep` holds. A bit for each tells how many there are.
pub(super) fn filter(len: usize, keep: impl Fn(usize) -> bool + Sync) -> Result<Array> {
    let mut words = try_filled(0u64, len.div_ceil(64))?;
    threads::for_each_chunk(&mut words, WORDS, |start, words| {
        for (first, word) in (64 * start..).step_by(64).zip(words) {
            let bits = (0..64.min(len - first)).map(|bit| u64::from(keep(first + bit)) << bit);
            *word = bits.fold(0, |word, bit| word | bit);
        }
    });
    let mut bounds = vec![0];
    for (task, words) in words.chunks(WORDS).enumerate() {
        bounds.push(
            bounds[task] + words.iter().map(|word| word.count_ones() as usize).sum::<usize>(),
        );
    }
    let total = bounds[bounds.len() - 1];
    Indices::check_len(total)?;
    let mut out = Array::empty(&[total], Indices::dtype_for(len), Device::Cpu)?;
    match out.dtype() {
        DType::I32 => list_bits(&words, &bounds, out.as_mut_slice(), |position| position as i32),
        _ => list_bits(&words, &bounds, out.as_mut_slice(), |position| position as i64),
    }
    Ok(out)
}

/// Writes the position of each set bit. `bounds` says where those of each task start.
fn list_bits<T: Send>(
    words: &[u64],
    bounds: &[usize],
    out: &mut [T],
    convert: impl Fn(usize) -> T + Sync,
) {
    let out = Disjoint::new(out);
    threads::for_each_range(words.len(), WORDS, |range| {
        let task = range.start / WORDS;
        // SAFETY: the bounds never fall.
        let mut out = unsafe { out.part(bounds[task]..bounds[task + 1]) }.iter_mut();
        for (nth, mut word) in range.map(|nth| (nth, words[nth])) {
            for out in out.by_ref().take(word.count_ones() as usize) {
                *out = convert(64 * nth + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    });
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
