//! How often each integer occurs, and where the elements that aren't zero lie.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::with_ints;
use crate::memory::try_filled;
use crate::simd::{bits_of, vectorized, with_known_width};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Device, Fold, Number, Result, Segments, shape, with_number};

/// The words of bits in a task.
const WORDS: usize = GRAIN / 64;

impl Array {
    /// How often each of the `bins` integers from `low` on occurs in this `I32` or `I64` array on
    /// the CPU. Gives `None` if any other occurs.
    pub fn histogram(&self, low: i64, bins: usize) -> Result<Option<Self>> {
        let (x, has_stray) = (self.contiguous()?, AtomicBool::new(false));
        // Counts are exact in any order, so here the threads may decide.
        let tables = (x.numel() / bins.max(GRAIN)).clamp(1, rayon::current_num_threads());
        let mut counts = Self::zeros(&[tables, bins], DType::I64, Device::Cpu)?;
        let (rows, share) =
            (Disjoint::new(counts.as_mut_slice::<i64>()), x.numel().div_ceil(tables));
        threads::for_each_range(x.numel(), share, |range| {
            let first = range.start / share * bins;
            // SAFETY: each share has its own table.
            let table = unsafe { rows.part(first..first + bins) };
            if with_ints!(&x, all => tally(&all[range], low, table)).is_none() {
                has_stray.store(true, Relaxed);
            }
        });
        if tables > 1 {
            counts = Segments::Even { count: 1, len: tables }.fold(&counts, Fold::Sum)?;
        }
        (!has_stray.into_inner()).then(|| counts.reshape(&[bins])).transpose()
    }

    /// The coordinates of the elements of a CPU array that aren't zero, as `[count, rank]`.
    pub fn nonzero_coordinates(&self) -> Result<Self> {
        let is_plain = self.dtype() == self.dtype().widened() && self.is_contiguous();
        let x = self.packed(if is_plain { self.dtype() } else { DType::Bool })?;
        let mut words = try_filled(0u64, x.numel().div_ceil(64))?;
        match is_plain {
            true => with_number!(x.dtype(), T => mark(x.as_slice(), T::ZERO, &mut words)),
            false => mark(x.as_slice(), 0u8, &mut words),
        }
        let mut starts = vec![0];
        for (task, words) in words.chunks(WORDS).enumerate() {
            let count = vectorized(
                #[inline(always)]
                || words.iter().map(|word| word.count_ones() as usize).sum::<usize>(),
            );
            starts.push(starts[task] + count);
        }
        let (sizes, rank) = (self.shape(), self.rank());
        let mut out = Self::empty(&[starts[starts.len() - 1], rank], DType::I64, Device::Cpu)?;
        if out.numel() == 0 {
            return Ok(out);
        }
        let all = Disjoint::new(out.as_mut_slice::<i64>());
        threads::for_each_range(words.len(), WORDS, |range| {
            let task = range.start / WORDS;
            // SAFETY: the starts never fall.
            let out = unsafe { all.part(starts[task] * rank..starts[task + 1] * rank) };
            let (first, words) = (64 * range.start, &words[range]);
            vectorized(
                #[inline(always)]
                || with_known_width!(rank, list(words, first, &sizes[..rank], out), 1 2 3),
            );
        });
        Ok(out)
    }
}

fn tally<I: Copy + Into<i64>>(x: &[I], low: i64, table: &mut [i64]) -> Option<()> {
    for &x in x {
        *table.get_mut(x.into().wrapping_sub(low) as usize)? += 1;
    }
    Some(())
}

/// Sets a bit of `words` for each element that is not `zero`.
fn mark<T: Copy + PartialEq + Sync>(x: &[T], zero: T, words: &mut [u64]) {
    threads::for_each_chunk(words, WORDS, |start, words| {
        vectorized(
            #[inline(always)]
            || {
                for (word, run) in words.iter_mut().zip(x[64 * start..].chunks(64)) {
                    let mut flags = [0; 64];
                    flags.iter_mut().zip(run).for_each(|(flag, &x)| *flag = u8::from(x != zero));
                    *word = bits_of(&flags);
                }
            },
        );
    });
}

/// Writes the coordinates of each set bit. The first bit stands for the element at `first`.
#[inline(always)]
fn list(words: &[u64], first: usize, sizes: &[usize], out: &mut [i64]) {
    let (last, mut out) = (sizes.len() - 1, out.chunks_exact_mut(sizes.len()));
    let mut row = shape::unravel(first, sizes);
    let (row, mut row_start) = (&mut row[..last], first - first % sizes[last]);
    for (base, mut word) in (first..).step_by(64).zip(words.iter().copied()) {
        for out in out.by_ref().take(word.count_ones() as usize) {
            let position = base + word.trailing_zeros() as usize;
            if position - row_start >= sizes[last] {
                let mut carry = (position - row_start) / sizes[last];
                row_start += carry * sizes[last];
                for (at, &size) in row.iter_mut().zip(&sizes[..last]).rev() {
                    let sum = *at + carry;
                    (carry, *at) = if sum < size { (0, sum) } else { (sum / size, sum % size) };
                }
            }
            (0..last).for_each(|dim| out[dim] = row[dim] as i64);
            out[last] = (position - row_start) as i64;
            word &= word - 1;
        }
    }
}
