//! The pairs of nodes that edges join, and those that none does.
//!
//! A draw picks a rank among the free pairs and searches for it, so none is ever rejected, however
//! full the graph is.

use rushlight_dense::{Array, Indices, Result};

use super::SplitMix;

/// The pairs of nodes that can be links, each of which has a number.
#[derive(Clone, Copy, PartialEq)]
pub enum Pairs {
    /// One of so many sources, and one of so many targets.
    Bipartite(usize, usize),
    /// Two different ones of so many nodes, in order.
    Ordered(usize),
    /// Two different ones of so many nodes, in any order.
    Unordered(usize),
}

impl Pairs {
    fn count(self) -> usize {
        match self {
            Self::Bipartite(sources, targets) => sources * targets,
            Self::Ordered(nodes) => nodes * nodes.saturating_sub(1),
            Self::Unordered(nodes) => Self::Ordered(nodes).count() / 2,
        }
    }

    /// A self-loop has none.
    #[inline]
    fn number(self, source: usize, target: usize) -> Option<usize> {
        match self {
            Self::Bipartite(_, targets) => Some(source * targets + target),
            _ if source == target => None,
            Self::Ordered(nodes) => {
                Some(source * (nodes - 1) + target - usize::from(target > source))
            }
            Self::Unordered(_) => {
                Some(Self::Unordered(source.max(target)).count() + source.min(target))
            }
        }
    }

    fn pair(self, number: usize) -> [usize; 2] {
        match self {
            Self::Bipartite(_, targets) => [number / targets, number % targets],
            Self::Ordered(nodes) => {
                let (source, other) = (number / (nodes - 1), number % (nodes - 1));
                [source, other + usize::from(other >= source)]
            }
            Self::Unordered(_) => {
                let larger = (8 * number + 1).isqrt().div_ceil(2);
                [number - Self::Unordered(larger).count(), larger]
            }
        }
    }
}

/// The pairs that a graph's edges join. Cheap to clone.
#[derive(Clone)]
pub struct Links {
    pairs: Pairs,
    /// Their numbers, rising.
    numbers: Array,
}

rushlight_dense::footprint!(Links: numbers);

impl Links {
    /// The links of the edges with these ends, which are on the host.
    pub fn new(pairs: Pairs, sources: &Indices, targets: &Indices) -> Result<Self> {
        let (ends, len) = ([sources.ints(), targets.ints()], sources.len());
        let number = |edge| pairs.number(ends[0].at(edge), ends[1].at(edge));
        let mut all = Array::from_fn(&[len], |edge| number(edge).map_or(-1, |it| it as i64))?;
        let numbers = all.as_mut_slice::<i64>();
        numbers.sort_unstable();
        let (mut kept, mut last) = (0, -1);
        for at in 0..len {
            if numbers[at] != last {
                (last, numbers[kept]) = (numbers[at], numbers[at]);
                kept += 1;
            }
        }
        Ok(Self { pairs, numbers: all.narrow(0, 0, kept) })
    }

    /// The number of links.
    pub fn count(&self) -> usize {
        self.numbers.numel()
    }

    /// The number of pairs that are no link.
    pub fn free(&self) -> usize {
        self.pairs.count() - self.count()
    }

    /// Which link joins these nodes, if one does.
    pub fn find(&self, source: usize, target: usize) -> Option<usize> {
        let number = self.pairs.number(source, target)? as i64;
        self.numbers.as_slice::<i64>().binary_search(&number).ok()
    }

    /// `count` different free pairs in a random order, as `I64` sources above their targets. There
    /// must be so many.
    pub fn draw_free(&self, count: usize, rng: &mut SplitMix) -> Result<Array> {
        Indices::check_len(count)?;
        let (ranks, taken) = (rng.subset(count, self.free())?, self.numbers.as_slice::<i64>());
        let mut numbers = Array::from_fn(&[count], |draw| {
            free_position(ranks[draw] as u128, taken.len(), |link| taken[link] as u128) as i64
        })?;
        rng.shuffle(numbers.as_mut_slice::<i64>());
        let mut drawn = Array::from_fn(&[2, count], |_| 0i64)?;
        let (sources, targets) = drawn.as_mut_slice::<i64>().split_at_mut(count);
        for (draw, &number) in numbers.as_slice::<i64>().iter().enumerate() {
            let pair = self.pairs.pair(number as usize).map(|node| node as i64);
            let first = if matches!(self.pairs, Pairs::Unordered(_)) { rng.below(2) } else { 0 };
            (sources[draw], targets[draw]) = (pair[first], pair[1 - first]);
        }
        Ok(drawn)
    }
}

/// The number with this `rank` among those that are not `taken(0)` to `taken(len - 1)`, which rise.
#[inline]
pub fn free_position(rank: u128, len: usize, taken: impl Fn(usize) -> u128) -> u128 {
    let (mut passed, mut limit) = (0, len);
    while passed < limit {
        let middle = passed.midpoint(limit);
        let free_before = taken(middle) - middle as u128;
        if free_before <= rank { passed = middle + 1 } else { limit = middle }
    }
    rank + passed as u128
}
