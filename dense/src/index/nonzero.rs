//! Finds the positions at which a mask or a test holds.

use super::Indices;
use crate::memory::try_filled;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Answer, Array, Backend, DType, Device, Error, Result, fault, rule};

/// The words of bits in a task of [`filter`].
const WORDS: usize = GRAIN / 64;

impl Array {
    /// The row-major positions of the elements that aren't zero.
    pub fn nonzero_positions(&self) -> Result<Indices> {
        let mask = self.packed(DType::Bool)?;
        match self.device().backend() {
            Backend::Cpu => {
                let mask = mask.as_slice::<u8>();
                Indices::filter(mask.len(), |position| mask[position] != 0)
            }
            Backend::Cuda => {
                let mask = as_list(&mask)?;
                Indices::compact(mask.len(), rule!([mask], |position| mask.at(position) != 0))
            }
        }
    }
}

/// Fails with what `explain` makes of the first position at which the bool vector `is_bad` holds,
/// and of the element of `values` there: at once on the host, and on a GPU at its next read.
pub fn check_none(is_bad: &Array, values: &Array, explain: fn(usize, f64) -> Error) -> Result<()> {
    let (answer, values) = (first_set(is_bad)?, values.clone());
    let judge = move |position: usize| {
        if position == values.numel() {
            return Ok(());
        }
        let value = values.narrow(0, position, 1);
        let value = if value.device() == Device::Cpu { value } else { value.downloaded()? };
        Err(explain(position, value.to_vec()?[0]))
    };
    fault::check_later(answer, judge)
}

/// The first position at which the bools of `mask` hold, or else their number.
fn first_set(mask: &Array) -> Result<Answer> {
    match mask.device().backend() {
        Backend::Cpu => {
            Ok(Answer::known(mask.nonzero_positions()?.iter().next().unwrap_or(mask.numel())))
        }
        Backend::Cuda => {
            let mask = as_list(mask)?;
            Answer::first(mask.len(), rule!([mask], |position| mask.at(position) != 0))
        }
    }
}

/// A mask on a GPU, whose rules read elements of any width.
fn as_list(mask: &Array) -> Result<Indices> {
    mask.contiguous()?.reshape(&[mask.numel()]).map(Indices::from_array)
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
