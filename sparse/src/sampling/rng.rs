//! Random numbers for a choice that takes an unknown number of them.

use rushlight_dense::Result;
use rushlight_dense::memory::{try_reserve, try_with_capacity};
use rushlight_dense::random::Stream;

/// A sequence that follows from a stream and a counter, so no thread's order matters.
///
/// It is SplitMix64 (Steele et al. 2014), whose step takes two multiplications to Philox's twenty.
pub struct SplitMix(u64);

impl SplitMix {
    /// The sequence at `counter` of `stream`.
    #[inline]
    pub fn new(stream: Stream, counter: usize) -> Self {
        Self(stream.words(counter as u64)[0])
    }

    #[inline]
    fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number below `bound`. The bias is below `bound / 2^64`.
    #[inline]
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.word()) * bound as u128) >> 64) as usize
    }

    /// A number from 0 up to, but never, 1.
    #[inline]
    pub(super) fn unit(&mut self) -> f64 {
        (self.word() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// The numbers below `len` in a random order.
    pub fn permutation(&mut self, len: usize) -> Result<Vec<usize>> {
        let mut order = try_with_capacity(len)?;
        order.extend(0..len);
        self.shuffle(&mut order);
        Ok(order)
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }

    /// A [`subset`](Self::subset) in one pass over all numbers, by Knuth's selection sampling.
    pub(super) fn select(&mut self, mut count: usize, bound: usize) -> impl Iterator<Item = usize> {
        (0..bound).filter(move |number| {
            let is_chosen = self.below(bound - number) < count;
            count -= usize::from(is_chosen);
            is_chosen
        })
    }

    /// `count` different numbers below `bound`, rising.
    pub(super) fn subset(&mut self, count: usize, bound: usize) -> Result<Vec<usize>> {
        let mut chosen = vec![];
        try_reserve(&mut chosen, count)?;
        if is_dense(count, bound) {
            chosen.extend(self.select(count, bound));
        }
        // At most an eighth of each round's draws are repeats. This sort merges what is in order.
        while chosen.len() < count {
            chosen.resize_with(count, || self.below(bound));
            chosen.sort();
            chosen.dedup();
        }
        Ok(chosen)
    }
}

/// Whether a pass over `bound` numbers costs no more than keeping track of `count` chosen ones.
pub(super) fn is_dense(count: usize, bound: usize) -> bool {
    bound / 8 <= count
}
