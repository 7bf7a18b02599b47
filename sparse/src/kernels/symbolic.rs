//! The columns that each row of a product of sparse matrices reaches.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rushlight_dense::{Indices, Offsets, Result, memory, threads};

use super::Matrix;
use super::spgemm::Scratch;

/// The compressed rows of `left * right`.
pub(super) fn multiply_patterns(left: &Matrix, right: &Matrix) -> Result<(Offsets, Indices)> {
    let (a, b) = (left.rows()?, right.rows()?);
    let (inner, columns, bounds) =
        (a.columns.narrow(), b.columns.narrow(), b.offsets.list().ints());
    let words = right.width().div_ceil(64);
    let scratch = Scratch::new(0u64, words + words.div_ceil(64));

    // For each task, its first row, the lengths of its rows, and their columns.
    let parts = Mutex::new(Ok(Vec::new()));
    let total = AtomicUsize::new(0);
    a.segments().for_each_whole(4 * (right.entries() / right.height().max(1) + 1), |task| {
        let (mut lengths, mut found) = (Vec::with_capacity(task.segments.len()), Vec::new());
        let filled: Result<()> = scratch.with(|scratch| {
            let (bits, summary) = scratch.split_at_mut(words);
            task.segments.clone().try_for_each(|row| {
                let reached =
                    inner[a.offsets.span(row)].iter().map(|&k| &columns[bounds.span(k as usize)]);
                let (terms, start) =
                    (reached.clone().map(<[i32]>::len).sum::<usize>(), found.len());
                Indices::check_len(total.load(Relaxed) + start)?;
                memory::try_reserve(&mut found, terms.min(right.width()))?;
                merge(reached, terms, bits, summary, &mut found);
                lengths.push(found.len() - start);
                Ok(())
            })
        });
        total.fetch_add(found.len(), Relaxed);
        match (filled, &mut *parts.lock()) {
            (Ok(()), Ok(parts)) => parts.push((task.segments.start, lengths, found)),
            (Err(error), parts) => *parts = Err(error),
            (Ok(()), Err(_)) => {}
        }
    });

    let mut parts = parts.into_inner()?;
    parts.sort_unstable_by_key(|(first_row, ..)| *first_row);
    let lengths: Vec<usize> = parts.iter().flat_map(|(_, lengths, _)| lengths).copied().collect();
    let offsets = Offsets::from_lengths(lengths.into_iter())?;
    let plain = Indices::build(offsets.total(), |plain| {
        let plain = threads::Disjoint::new(plain);
        threads::for_each_sized(parts.len(), offsets.total(), |part| {
            let (first_row, _, found) = &parts[part];
            let start = offsets.span(*first_row).start;
            // SAFETY: the parts hold different rows.
            unsafe { plain.part(start..start + found.len()) }.copy_from_slice(found);
        });
    })?;
    Ok((offsets, plain))
}

/// Appends the distinct columns of `lists`, which hold `terms` in all, in rising order.
///
/// `bits` has a bit for each column and `summary` one for each word of those. Reading them out in
/// order takes the place of a sort, and leaves them zero again.
fn merge<'a>(
    lists: impl Iterator<Item = &'a [i32]>,
    terms: usize,
    bits: &mut [u64],
    summary: &mut [u64],
    out: &mut Vec<i32>,
) {
    // So few that even the summary takes longer to read.
    if terms * 4 < summary.len() {
        let start = out.len();
        for &column in lists.flatten() {
            let (word, bit) = (&mut bits[column as usize / 64], 1 << (column % 64));
            if std::mem::replace(word, *word | bit) & bit == 0 {
                out.push(column);
            }
        }
        out[start..].sort_unstable();
        return out[start..].iter().for_each(|&column| bits[column as usize / 64] = 0);
    }
    for list in lists {
        for column in list.iter().map(|&column| column as usize) {
            bits[column / 64] |= 1 << (column % 64);
            summary[column / 4096] |= 1 << (column / 64 % 64);
        }
    }
    for (high, words) in summary.iter_mut().enumerate() {
        for word in set_bits(std::mem::take(words)).map(|low| high * 64 + low) {
            set_bits(std::mem::take(&mut bits[word]))
                .for_each(|bit| out.push((word * 64 + bit) as i32));
        }
    }
}

#[inline(always)]
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lowest
    })
}
