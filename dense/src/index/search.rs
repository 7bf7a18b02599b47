//! Kernels that find positions: ranks, and elements that aren't zero.

use super::Indices;
use crate::memory::try_filled;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Result, shape};

/// The words of bits in a task of [`filter`].
const WORDS: usize = GRAIN / 64;

impl Array {
    /// The positions along the last dimension of its `k` smallest or largest elements, in order.
    ///
    /// NaN counts as larger than every number, and ties go to the lowest position.
    pub fn top_positions(&self, k: usize, descending: bool) -> Result<Self> {
        if self.device() != Device::Cpu && self.numel() > 0 && k > 0 {
            return super::sort_cuda::top_positions(self, k, descending);
        }
        let last = self.rank() - 1;
        let out = Self::empty(&shape::resized(self.shape(), last, k), DType::I64, self.device())?;
        if out.numel() == 0 {
            return Ok(out);
        }
        crate::along::rank::top_positions(self, out, descending)
    }

    /// The row-major positions of the elements that aren't zero.
    pub fn nonzero_positions(&self) -> Result<Indices> {
        let mask = self.packed(DType::Bool)?;
        if self.device() != Device::Cpu {
            return super::primitives::nonzero(&mask);
        }
        let mask = mask.as_slice::<u8>();
        Indices::filter(mask.len(), |position| mask[position] != 0)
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
