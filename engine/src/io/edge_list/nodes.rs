//! From the ids in a file to indices without gaps.

use std::collections::HashMap;

use rushlight_dense::{bail, ensure};

use super::EdgeListOptions;
use super::table::{is_failed_formula, is_number};
use crate::Result;
use crate::io::text::{quoted, whole_number};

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
pub(super) struct Nodes {
    /// Each mention: the id itself, or the number that `names` gave it.
    mentions: Vec<i64>,
    names: Option<HashMap<String, i64>>,
}

impl Nodes {
    /// Ids are numbers unless most of `sample` are words. A stray word among them is then an error.
    pub fn like<'a>(sample: impl Iterator<Item = &'a str>, options: &EdgeListOptions) -> Self {
        let lead: isize =
            sample.filter(|id| !id.is_empty()).map(|id| if is_number(id) { 1 } else { -1 }).sum();
        Self { mentions: Vec::new(), names: (options.text_ids || lead < 0).then(HashMap::new) }
    }

    pub fn are_names(&self) -> bool {
        self.names.is_some()
    }

    pub fn push(&mut self, id: &str) -> Result<()> {
        ensure!(!is_failed_formula(id), Format, "the id {} is a spreadsheet's error", quoted(id));
        self.mentions.push(match &mut self.names {
            None => number(id)?,
            Some(names) => names.get(id).copied().unwrap_or_else(|| {
                let next = names.len() as i64;
                names.insert(id.into(), next);
                next
            }),
        });
        Ok(())
    }

    /// The ids in rising order, and the position among them of each mention.
    pub fn finish(self) -> (NodeIds, Vec<i64>) {
        let mut mentions = self.mentions;
        let Some(names) = self.names else {
            let mut ids = mentions.clone();
            ids.sort_unstable();
            ids.dedup();
            ids.shrink_to_fit();
            mentions.iter_mut().for_each(|at| *at = ids.partition_point(|id| id < at) as i64);
            return (NodeIds::Numbers(ids), mentions);
        };
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort_unstable();
        let mut positions = vec![0; names.len()];
        (0..).zip(&names).for_each(|(position, (_, given))| positions[*given as usize] = position);
        mentions.iter_mut().for_each(|at| *at = positions[*at as usize]);
        (NodeIds::Names(names.into_iter().map(|(name, _)| name).collect()), mentions)
    }
}

fn number(id: &str) -> Result<i64> {
    let Some(number) = whole_number(id) else {
        bail!(
            Format,
            "the id {} is not an integer of 64 bits, as others are; `text_ids` reads all as text",
            quoted(id)
        );
    };
    // From 12 digits on, a spreadsheet keeps only six, as in 1.23457E+11, which merges nodes.
    let is_rounded = number >= 100_000_000_000 && id.find("E+").is_some_and(|digits| digits <= 7);
    ensure!(!is_rounded, Format, "the id {} has lost digits; export the ids as text", quoted(id));
    Ok(number)
}
