//! From the ids in a file to indices without gaps.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use rushlight_dense::memory::{try_filled, try_reserve};
use rushlight_dense::{MAX_ENTRIES, bail, ensure, error};

use super::EdgeListOptions;
use super::table::{is_failed_formula, is_number};
use crate::io::text::{quoted, whole_number};
use crate::io::try_collect;
use crate::{Device, Error, Result, Tensor};

/// The id that a file has for each node. They rise, so a binary search finds an id's node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeIds {
    /// Integers, which may have gaps.
    Numbers(Vec<i64>),
    /// Text, as it was written.
    Names(Vec<String>),
}

impl NodeIds {
    /// The number of nodes.
    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::Names(names) => names.len(),
        }
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// The nodes that a file has mentioned so far.
pub(super) struct Nodes<'a> {
    /// Each mention: the id itself, or the number that `names` gave it.
    mentions: Vec<i64>,
    names: Option<HashMap<Cow<'a, str>, i64>>,
    keep_ids: bool,
}

impl<'a> Nodes<'a> {
    /// Ids are numbers unless most of `sample` are words. A stray word among them is then an error.
    pub fn like<'s>(sample: impl Iterator<Item = &'s str>, options: &EdgeListOptions) -> Self {
        let lead: isize =
            sample.filter(|id| !id.is_empty()).map(|id| if is_number(id) { 1 } else { -1 }).sum();
        let names = (options.text_ids || lead < 0).then(HashMap::new);
        Self { mentions: Vec::new(), names, keep_ids: options.keep_ids }
    }

    pub fn are_names(&self) -> bool {
        self.names.is_some()
    }

    pub fn push(&mut self, id: Cow<'a, str>) -> Result<()> {
        ensure!(!is_failed_formula(&id), Format, "the id {} is a spreadsheet's error", quoted(&id));
        ensure!(
            !self.keep_ids || !self.are_names() && (0..MAX_ENTRIES as i64).contains(&number(&id)?),
            Format,
            "`keep_ids` needs ids that are numbers from 0 to below {MAX_ENTRIES}, got {}",
            quoted(&id)
        );
        try_reserve(&mut self.mentions, 1)?;
        self.mentions.push(match &mut self.names {
            None => number(&id)?,
            Some(names) => {
                let next = names.len();
                names.try_reserve(1).map_err(|_| no_room_for(next))?;
                *names.entry(id).or_insert(next as i64)
            }
        });
        Ok(())
    }

    /// The ids in rising order, and the position among them of each mention.
    pub fn finish(self) -> Result<(NodeIds, Tensor)> {
        let Self { mut mentions, names, keep_ids } = self;
        let widen = |(low, high): (i64, i64), &id: &i64| (low.min(id), high.max(id));
        let (low, high) = mentions.iter().fold((i64::MAX, i64::MIN), widen);
        let ids = match names {
            Some(names) => NodeIds::Names(rank_names(names, &mut mentions)?),
            None if keep_ids => NodeIds::Numbers(try_collect(0..high + 1)?),
            // A table of all ids in the range is quicker than a sort, and no larger than the list.
            None if high.abs_diff(low) < 2 * mentions.len() as u64 => {
                NodeIds::Numbers(rank_numbers(low..=high, &mut mentions)?)
            }
            None => {
                let unique = Tensor::from_vec(mentions, -1, Device::Cpu)?.unique_with_counts()?;
                return Ok((NodeIds::Numbers(unique.values.to_vec()?), unique.inverse));
            }
        };
        Ok((ids, Tensor::from_vec(mentions, -1, Device::Cpu)?))
    }
}

/// Replaces each of `mentions` by its place among the different ones, which it returns in order.
fn rank_numbers(range: RangeInclusive<i64>, mentions: &mut [i64]) -> Result<Vec<i64>> {
    let (low, len) = (*range.start(), (range.end() - range.start()) as usize + 1);
    let (mut places, mut ids) = (try_filled(0u32, len)?, Vec::new());
    mentions.iter().for_each(|id| places[(id - low) as usize] = 1);
    for (id, place) in range.zip(&mut places).filter(|(_, place)| **place == 1) {
        *place = ids.len() as u32;
        try_reserve(&mut ids, 1)?;
        ids.push(id);
    }
    mentions.iter_mut().for_each(|id| *id = places[(*id - low) as usize].into());
    Ok(ids)
}

/// Like [`rank_numbers`], for mentions of the numbers that `names` gave.
fn rank_names(names: HashMap<Cow<str>, i64>, mentions: &mut [i64]) -> Result<Vec<String>> {
    let mut names = try_collect(names)?;
    names.sort_unstable();
    let mut places = try_filled(0, names.len())?;
    (0..).zip(&names).for_each(|(place, (_, given))| places[*given as usize] = place);
    mentions.iter_mut().for_each(|given| *given = places[*given as usize]);

    let mut copies = try_filled(String::new(), names.len())?;
    for (copy, (name, _)) in copies.iter_mut().zip(&names) {
        if copy.try_reserve_exact(name.len()).is_err() {
            // The message needs memory too.
            drop(copies);
            return Err(no_room_for(names.len()));
        }
        copy.push_str(name);
    }
    Ok(copies)
}

fn no_room_for(names: usize) -> Error {
    error!(OutOfMemory, "out of memory: can't hold the names of {names} nodes")
}

fn number(id: &str) -> Result<i64> {
    if let Ok(number) = id.parse() {
        return Ok(number);
    }
    let Some(number) = whole_number(id) else {
        bail!(
            Format,
            "the id {} is not an integer of 64 bits, as others are; `text_ids` reads all as text",
            quoted(id)
        );
    };
    // `%g` keeps six digits, as spreadsheets do from 12 digits on, and that merges nodes. R writes
    // round numbers like 1.2e+07, and loses nothing.
    let shown = id.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit);
    let (shown, needed) = (shown.count() as u32, number.abs().checked_ilog10().unwrap_or(0) + 1);
    let is_rounded = shown < needed && (shown > 3 || needed >= 12);
    ensure!(!is_rounded, Format, "the id {} has lost digits; export the ids as text", quoted(id));
    Ok(number)
}
