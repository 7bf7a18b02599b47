//! Shares out work over segments of any lengths, with no plan from the host and no atomics.
//!
//! A *team* within a block takes one segment: its *lanes* lie across the columns, and its *slots*
//! take turns with the entries. A segment longer than a *piece* is cut wherever an entry's number is
//! a multiple of the piece's length. A first pass gives each such piece a team, which finds its
//! segment by bisection. The segment's own team then merges their results, always in one order.

use super::Segments;
use crate::cuda::{BLOCK, Launch, WARP};
use crate::{Array, DType, Device, Result};

/// Entries per thread in a piece. Fewer shorten the wait for a hub's team; more save scratch memory.
const PIECE_STEPS: usize = 128;

/// The most pieces, which bounds the scratch memory. It is about twice the warps that a card runs at
/// once, so a piece takes no longer than each warp's share of all entries.
const MAX_PIECES: usize = 1 << 14;

/// Entries per thread to aim for in an average segment. More waste fewer slots on short ones.
const STEPS: usize = 4;

/// Fewer teams would leave most of a card idle, so they may grow beyond a warp.
const FEW_TEAMS: usize = 2048;

/// [`STEPS`] and [`PIECE_STEPS`] for those, whose merges cost more and whose pieces are fewer.
const WIDE_STEPS: usize = 8;
const WIDE_PIECE_STEPS: usize = 32;

/// As in `split.cuh`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Pieces,
    Segments,
    Spread,
}

/// Launches kernels whose last parameter is a `Split`.
pub struct Split {
    bounds: Option<Array>,
    count: usize,
    /// The length of even segments.
    len: usize,
    columns: usize,
    lanes: usize,
    slots: usize,
    piece_len: usize,
    /// None, if no segment is long.
    pieces: usize,
    scratch: Option<Array>,
}

impl Split {
    /// The most bytes of what a thread accumulates, as in `split.cuh`.
    pub const STATE_BYTES: usize = 48;

    /// The split of `segments`, which cover at most `entries` rows of `columns` each.
    pub fn new(
        segments: &Segments,
        entries: usize,
        columns: usize,
        device: Device,
    ) -> Result<Self> {
        let (bounds, len, longest) = match segments {
            Segments::Even { len, .. } => (None, *len, *len),
            Segments::Ragged(offsets) => {
                (Some(offsets.list().on(device)?), 0, offsets.longest().unwrap_or(entries))
            }
        };
        let (count, lanes) = (segments.count(), columns.min(WARP).next_power_of_two());
        let slots_for = |steps: usize| (entries / count.max(1) / steps).next_power_of_two();
        let in_warp = slots_for(STEPS).min(WARP / lanes);
        let slots = match count * columns.div_ceil(lanes) < FEW_TEAMS {
            true => slots_for(WIDE_STEPS).clamp(in_warp, BLOCK / lanes),
            false => in_warp,
        };
        let least = (PIECE_STEPS * in_warp).max(WIDE_PIECE_STEPS * slots);
        // The square root balances the two passes over huge segments. The cuts decide the order of a
        // sum, so they don't depend on whether the longest segment is known.
        let balanced = (entries / count.max(1)).isqrt();
        let piece_len = least.max(balanced).max(entries.div_ceil(MAX_PIECES));
        let pieces = if longest > piece_len { entries.div_ceil(piece_len) } else { 0 };
        let scratch = || Array::empty(&[pieces, columns, Self::STATE_BYTES], DType::U8, device);
        let scratch = (pieces > 0).then(scratch).transpose()?;
        Ok(Self { bounds, count, len, columns, lanes, slots, piece_len, pieces, scratch })
    }

    /// Runs a kernel that calls `Split::reduce`.
    ///
    /// # Safety
    /// As for [`Launch::run`], given any share of these segments and columns.
    pub unsafe fn reduce(self, launch: Launch<'_>) -> Result<()> {
        // SAFETY: the caller's word.
        unsafe { self.run(launch, &[Pass::Pieces, Pass::Segments]) }
    }

    /// Runs a kernel that calls `Split::spread`.
    ///
    /// # Safety
    /// As for [`reduce`](Self::reduce).
    pub(crate) unsafe fn spread(self, launch: Launch<'_>) -> Result<()> {
        // SAFETY: the caller's word.
        unsafe { self.run(launch, &[Pass::Pieces, Pass::Segments, Pass::Spread]) }
    }

    unsafe fn run(mut self, launch: Launch<'_>, passes: &[Pass]) -> Result<()> {
        let tiles = self.columns.div_ceil(self.lanes);
        let [lane_bits, slot_bits] = [self.lanes, self.slots].map(|count| count.ilog2() as usize);
        let sizes =
            [self.count, self.len, self.columns, tiles, lane_bits, slot_bits, self.piece_len];
        for &pass in passes {
            let launch = launch.clone().group("Split", |fields| {
                let fields =
                    sizes.into_iter().fold(fields.optional(self.bounds.as_ref()), Launch::int);
                match &mut self.scratch {
                    Some(scratch) => fields.int(pass as usize).output(scratch),
                    None => fields.int(pass as usize).optional(None),
                }
            });
            let teams = tiles * if pass == Pass::Segments { self.count } else { self.pieces };
            // SAFETY: the caller's word; the scratch has a state for each piece and column.
            unsafe { launch.run(teams * self.lanes * self.slots) }?;
        }
        Ok(())
    }
}
