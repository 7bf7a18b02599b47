//! Launches the primitives on the C++ form of a rule.

use super::rule::Code;
use super::{Extent, Indices};
use crate::cuda::{BLOCK, Launch};
use crate::{Answer, Array, DType, Fold, Result, ensure};

const SOURCE: &str = include_str!("primitives.cu");

/// The fewest positions for a block. Up to so many, one launch does the work of two.
const MIN_SPAN: usize = 4096;

/// About as many blocks as a card runs at once. Each of them adds up the sums of those before it.
const MAX_SPANS: usize = 1024;

/// The positions that a block takes of `len`, and the number of blocks.
pub(crate) fn spans(len: usize) -> [usize; 2] {
    let span = len.div_ceil(MAX_SPANS).max(1).next_multiple_of(MIN_SPAN);
    [span, len.div_ceil(span).max(1)]
}

impl Code<'_> {
    pub(super) fn map(&self, len: usize, extent: Extent) -> Result<Indices> {
        Indices::check_len(len)?;
        let (bound, stray) = (extent.bound(), if extent.has_none() { Indices::NONE } else { 0 });
        ensure!(len == 0 || bound != stray, Index, "a position is out of range for size 0");
        let mut out = Array::empty(&[len], Indices::dtype_for(bound), self.device)?;
        let arrays = self.arrays()?;
        let launch =
            Launch::new(SOURCE, "map_rule").output(&mut out).int(len).int(bound).int(stray);
        // SAFETY: a thread writes its own element, and one within `extent`.
        unsafe {
            self.add_to(launch, &arrays).run(len)?;
            Ok(Indices::adopt(out, extent))
        }
    }

    /// Each block's fold of the rule's values, or if it `finds`, of the positions where it holds.
    pub(super) fn fold(&self, len: usize, fold: Fold, finds: bool) -> Result<Array> {
        let ([span, blocks], arrays) = (spans(len), self.arrays()?);
        let mut parts = Array::empty(&[blocks], DType::I64, self.device)?;
        let launch = Launch::new(SOURCE, "fold_rule").constant(fold as usize).constant(finds);
        let launch = launch.output(&mut parts).int(len).int(span);
        // SAFETY: a block writes its own part.
        unsafe { self.add_to(launch, &arrays).run(blocks * BLOCK) }?;
        Ok(parts)
    }

    /// What a scan needs of its blocks' sums, and the total: `known`, or else read.
    fn sums(&self, len: usize, known: Option<usize>) -> Result<(Option<Array>, usize)> {
        if let (Some(total), [_, 1]) = (known, spans(len)) {
            return Ok((None, total));
        }
        let parts = self.fold(len, Fold::Sum, false)?;
        let total = known.map_or_else(|| Answer::of_parts(parts.clone(), Fold::Sum).get(), Ok)?;
        Indices::check_len(total)?;
        Ok((Some(parts), total))
    }

    pub(super) fn compact(&self, count: Option<usize>, len: usize) -> Result<Indices> {
        let (parts, count) = match count.filter(|&count| count == 0 || len == 0) {
            Some(_) => (None, 0),
            None => self.sums(len, count)?,
        };
        let mut out = Array::empty(&[count], Indices::dtype_for(len), self.device)?;
        let ([span, blocks], arrays) = (spans(len), self.arrays()?);
        let launch = Launch::new(SOURCE, "compact_rule").output(&mut out).int(count);
        let launch = launch.optional(parts.as_ref()).int(len).int(span);
        // SAFETY: each element is written once, with a position below `len`.
        unsafe {
            self.add_to(launch, &arrays).run(if count == 0 { 0 } else { blocks * BLOCK })?;
            Ok(Indices::adopt(out, Extent::Below(len)).assume_sorted())
        }
    }

    /// The `count + 1` running sums of the rule, and their `total`.
    pub(crate) fn running_sums(
        &self,
        count: usize,
        total: Option<usize>,
    ) -> Result<(Indices, usize)> {
        Indices::check_len(count.saturating_add(1))?;
        let (parts, total) = self.sums(count, total)?;
        let mut bounds = Array::empty(&[count + 1], DType::I32, self.device)?;
        let ([span, blocks], arrays) = (spans(count), self.arrays()?);
        let launch = Launch::new(SOURCE, "bounds_of_lengths").output(&mut bounds);
        let launch = launch.optional(parts.as_ref()).int(count).int(span);
        // SAFETY: each bound is written once, with a sum of at most `total`, which fits in 32 bits.
        unsafe {
            self.add_to(launch, &arrays).run(blocks * BLOCK)?;
            Ok((Indices::adopt(bounds, Extent::Below(total + 1)), total))
        }
    }
}
