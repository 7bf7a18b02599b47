//! The columns that each row of a product of sparse matrices reaches.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rushlight_dense::{
    Array, Backend, DType, Device, Extent, Indices, Offsets, Result, memory, simd, threads,
};

use super::Matrix;
use super::rows::Lookup;
use super::scratch::Scratch;

/// Up to this many terms are sorted by counting the smaller ones, in a few vectors.
const FEW: usize = 32;

/// Short rows are copied this many columns at a time, since a loop that ends with them is
/// mispredicted.
const CHUNK: usize = 8;

/// The compressed rows of `left * right`.
pub(super) fn multiply_patterns(left: &Matrix, right: &Matrix) -> Result<(Offsets, Indices)> {
    let lists = [left.rows()?, right.rows()?].map(|rows| [rows.offsets.list(), &rows.columns]);
    match Indices::home_of(lists.into_iter().flatten()).backend() {
        Backend::Cpu => {}
        Backend::Cuda => return super::expansion::multiply_patterns(left, right),
    }
    let (a, b) = (left.rows()?, right.rows()?.lookup());
    let (inner, bounds) = (a.columns.narrow(), a.offsets.list().ints());
    let band_height = right.rows()?.band_height.map(|height| height as u32);
    let words = right.width().div_ceil(64);
    let scratch = Scratch::new(0u64, words + words.div_ceil(64));

    // For each task, its first row and its rows' columns.
    let parts = Mutex::new(Ok(Vec::new()));
    let mut lengths = memory::try_filled(0, left.height())?;
    let (all_lengths, total) = (threads::Disjoint::new(&mut lengths), AtomicUsize::new(0));
    a.segments().for_each_whole(8 * (right.entries() / right.height().max(1) + 1), |task| {
        let count_terms = |row| inner[bounds.span(row)].iter().map(|&k| b.row(k).len()).sum();
        let terms: Vec<usize> = task.segments.clone().map(count_terms).collect();
        let found = scratch.with(|scratch| {
            Indices::check_len(total.load(Relaxed))?;
            let room = terms.iter().map(|&terms| terms.min(right.width())).sum::<usize>();
            let mut found = Array::empty(&[room + FEW], DType::I32, Device::Cpu)?;
            let (bits, summary) = scratch.split_at_mut(words);
            let mut merger = Merger { inner, right: b, band_height, bits, summary };
            let (out, mut len) = (found.as_mut_slice(), 0);
            simd::vectorized(
                #[inline(always)]
                || {
                    for (row, &terms) in task.segments.clone().zip(&terms) {
                        let added = merger.merge(bounds.span(row), terms, &mut out[len..]);
                        // SAFETY: each row belongs to one task.
                        unsafe { all_lengths.set(row, added as u32) };
                        len += added;
                    }
                },
            );
            total.fetch_add(len, Relaxed);
            // Many terms may have met, and then the room is worth giving back.
            let found = found.narrow(0, 0, len);
            if len < room / 2 { found.copy() } else { Ok(found) }
        });
        match (found, &mut *parts.lock()) {
            (Ok(found), Ok(parts)) => parts.push((task.segments.start, found)),
            (Err(error), parts) => *parts = Err(error),
            (Ok(_), Err(_)) => {}
        }
    });

    let parts = parts.into_inner()?;
    let offsets = Offsets::from_lengths(lengths.into_iter().map(|len| len as usize))?;
    let plain = Indices::build(offsets.total(), |plain| {
        let plain = threads::Disjoint::new(plain);
        threads::for_each_sized(parts.len(), offsets.total(), |part| {
            let (first_row, found) = &parts[part];
            let start = offsets.span(*first_row).start;
            // SAFETY: the parts hold different rows.
            unsafe { plain.part(start..start + found.numel()) }.copy_from_slice(found.as_slice());
        });
    })?;
    // SAFETY: each is a column of `right`.
    Ok((offsets, unsafe { plain.assume_within(Extent::Below(right.width())) }))
}

/// Merges rows of the `right` operand.
///
/// `bits` has a bit for each column and `summary` one for each word of those. Reading them out in
/// order takes the place of a sort, and leaves them zero again.
struct Merger<'a> {
    /// The row that each entry of the left operand calls for.
    inner: &'a [i32],
    right: Lookup<'a>,
    /// The rows of a band have the same columns, so one of them stands for all.
    band_height: Option<u32>,
    bits: &'a mut [u64],
    summary: &'a mut [u64],
}

impl Merger<'_> {
    /// Writes the distinct columns that these `entries` reach by this many `terms`, in rising
    /// order, and counts them. `out` has [`FEW`] places to spare.
    #[inline(always)]
    fn merge(&mut self, entries: Range<usize>, terms: usize, out: &mut [i32]) -> usize {
        let Self { inner, right, band_height, bits, summary } = self;
        if terms <= FEW {
            let (mut all, mut len) = ([i32::MAX; FEW + CHUNK], 0);
            for entry in entries {
                right.fetch_ahead::<()>(inner, entry, &[]);
                len += right.copy_row::<CHUNK>(inner[entry], &mut all[len..]);
            }
            all[len..][..CHUNK].fill(i32::MAX);
            return match len {
                ..=8 => sort_unique::<8>(&all, len, out),
                9..=16 => sort_unique::<16>(&all, len, out),
                _ => sort_unique::<FEW>(&all, len, out),
            };
        }
        // So few that even the summary takes longer to read.
        if terms <= summary.len() / 4 {
            let mut all: Vec<_> =
                inner[entries].iter().flat_map(|&k| right.row(k)).copied().collect();
            all.sort_unstable();
            all.dedup();
            out[..all.len()].copy_from_slice(&all);
            return all.len();
        }
        // So many that most words are reached anyway.
        let is_crowded = terms > bits.len();
        let band = |entry: usize, height| inner[entry] as u32 / height;
        for entry in entries.clone() {
            let repeats = |height| band(entry, height) == band(entry - 1, height);
            if entry > entries.start && band_height.is_some_and(repeats) {
                continue;
            }
            right.fetch_ahead::<()>(inner, entry, &[]);
            for column in right.row(inner[entry]).iter().map(|&column| column as usize) {
                // SAFETY: there is a bit for each column (see `Rows`).
                *unsafe { bits.get_unchecked_mut(column / 64) } |= 1 << (column % 64);
                if !is_crowded {
                    summary[column / 4096] |= 1 << (column / 64 % 64);
                }
            }
        }
        let mut len = 0;
        for (high, (words, bits)) in summary.iter_mut().zip(bits.chunks_mut(64)).enumerate() {
            let mut reached = match is_crowded {
                true => {
                    (0..).zip(&*bits).fold(0, |all, (low, &word)| all | u64::from(word != 0) << low)
                }
                false => std::mem::take(words),
            };
            while reached != 0 {
                let low = reached.trailing_zeros() as usize;
                reached &= reached - 1;
                let word = std::mem::take(&mut bits[low]);
                len += write_bits(word, (high * 64 + low) as i32 * 64, &mut out[len..]);
            }
        }
        len
    }
}

/// Writes `base` plus the position of each set bit, and counts them. It writes four at a time,
/// since a loop that ends with the bits is mispredicted.
#[inline(always)]
fn write_bits(mut word: u64, base: i32, out: &mut [i32]) -> usize {
    let count = word.count_ones() as usize;
    for first in (0..count).step_by(4) {
        for out in &mut out[first..first + 4] {
            *out = base.wrapping_add(word.trailing_zeros() as i32);
            word &= word.wrapping_sub(1);
        }
    }
    count
}

/// Writes the distinct ones of the first `len` numbers in rising order, and counts them. The rest of
/// the first `N` are larger than all of those. No branch depends on the numbers.
#[inline(always)]
fn sort_unique<const N: usize>(numbers: &[i32], len: usize, out: &mut [i32]) -> usize {
    let (numbers, mut ranks) = (*numbers.first_chunk::<N>().expect("padded"), [0u32; N]);
    for other in numbers {
        ranks.iter_mut().zip(numbers).for_each(|(rank, own)| *rank += u32::from(other < own));
    }
    // Equal numbers share a rank, and leave a gap after it.
    let taken = u64::from(ranks.iter().fold(0u32, |taken, rank| taken | 1 << rank));
    let taken_below = |rank: usize| (taken & ((1 << rank) - 1)).count_ones() as usize;
    let out = out.first_chunk_mut::<FEW>().expect("places to spare");
    for (number, rank) in numbers.into_iter().zip(ranks) {
        out[taken_below(rank as usize) % FEW] = number;
    }
    taken_below(len)
}
