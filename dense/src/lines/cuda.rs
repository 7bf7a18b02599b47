//! Shares out lines among a GPU's threads, with no atomics.
//!
//! A *team* within a block takes a few neighbouring lines: its *lanes* lie across the lines, and its
//! *slots* take turns along them. If there are too few teams to fill the GPU, each line is cut into
//! *pieces*. A first launch then folds the pieces, and in the second every team merges those folds.

use super::Lines;
use crate::cuda::{BLOCK, Launch, WARP};
use crate::{Array, DType, Device, Result, Split};

/// Elements per thread to aim for. More spend less on merging; fewer keep more threads busy.
const STEPS: usize = 8;

/// The `f32` elements that memory gives at once. A smaller team would waste some of each read.
const SECTOR: usize = 8;

/// Elements per thread in a piece. More save the second launch; fewer shorten the longest block.
const PIECE_STEPS: usize = 128;

/// About the blocks that fill a GPU.
const FULL: usize = 1024;

/// The source of the kernels in a file that uses `lines.cuh`.
macro_rules! source {
    ($file:literal) => {
        concat!(include_str!("lines.cuh"), include_str!($file))
    };
}
pub(super) use source;

struct Teams {
    lines: Lines,
    lanes: usize,
    slots: usize,
    /// The teams side by side across `inner`.
    tiles: usize,
    pieces: usize,
    scratch: Option<Array>,
}

impl Teams {
    fn new(lines: Lines, device: Device) -> Result<Self> {
        let lanes = if lines.run > 1 { 1 } else { lines.inner.min(WARP).next_power_of_two() };
        let least = lines.size().min(SECTOR / lanes);
        let slots = lines.size().div_ceil(STEPS).max(least).next_power_of_two().min(BLOCK / lanes);
        let tiles = lines.inner.div_ceil(lanes);
        let mut teams = Self { lines, lanes, slots, tiles, pieces: 1, scratch: None };
        let wanted = FULL.checked_div(teams.blocks()).unwrap_or(0);
        teams.pieces = lines.size().div_ceil(slots * PIECE_STEPS).min(wanted).max(1);
        let shape = [teams.pieces, lines.count(), Split::STATE_BYTES];
        let scratch = (teams.pieces > 1).then(|| Array::empty(&shape, DType::U8, device));
        Ok(Self { scratch: scratch.transpose()?, ..teams })
    }

    fn blocks(&self) -> usize {
        (self.lines.outer * self.tiles * self.pieces * self.lanes * self.slots).div_ceil(BLOCK)
    }
}

/// Runs a kernel whose last parameters are a `Lines` for each of `splits`. Each block belongs to one.
///
/// # Safety
/// As for [`Launch::run`], given any element of these lines.
pub(super) unsafe fn run(launch: Launch<'_>, splits: &[Lines], device: Device) -> Result<()> {
    let all = splits.iter().map(|&lines| Teams::new(lines, device));
    let mut all = all.collect::<Result<Vec<_>>>()?;
    for is_last in [false, true] {
        let (mut launch, mut first) = (launch.clone(), 0);
        for teams in &mut all {
            let end = first + if is_last || teams.pieces > 1 { teams.blocks() } else { 0 };
            let Lines { outer, len, inner, run } = teams.lines;
            let [lane_bits, slot_bits] = [teams.lanes, teams.slots].map(|n| n.ilog2() as usize);
            let sizes = [outer, len, inner, run, teams.tiles, lane_bits, slot_bits, teams.pieces];
            launch = launch.group("Lines", |fields| {
                let numbers = sizes.into_iter().chain([first, end, is_last.into()]);
                let fields = numbers.fold(fields, Launch::int);
                match &mut teams.scratch {
                    Some(scratch) => fields.output(scratch),
                    None => fields.optional(None),
                }
            });
            first = end;
        }
        // SAFETY: the caller's word; the scratch has a state for each piece and line.
        unsafe { launch.run(first * BLOCK) }?;
    }
    Ok(())
}
