//! Shares out work over segments of any lengths, with no plan from the host and no atomics.
//!
//! A *team* within a warp takes one segment: its *lanes* lie across the columns, and its *slots*
//! take turns with the entries. A segment longer than a *piece* is cut wherever an entry's number is
//! a multiple of the piece's length. A first pass gives each such piece a team, which finds its
//! segment by bisection. The segment's own team then merges their results, always in one order.

use super::{Launch, WARP};
use crate::{Array, DType, Device, Result, Segments};

/// Entries per thread in a piece. Fewer shorten the wait for a hub's team; more save scratch memory.
const PIECE_STEPS: usize = 128;

/// Entries per thread to aim for in an average segment. More waste fewer slots on short ones.
const STEPS: usize = 4;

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
    pub const STATE_BYTES: usize = 32;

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
        let slots = (entries / count.max(1) / STEPS).next_power_of_two().min(WARP / lanes);
        // The square root balances the two passes over one huge segment.
        let piece_len = (PIECE_STEPS * slots).max(longest.isqrt());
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
    pub unsafe fn spread(self, launch: Launch<'_>) -> Result<()> {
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
