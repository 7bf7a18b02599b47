//! Which column is which.

use std::ops::Range;

use rushlight_dense::{bail, ensure};

use super::EdgeListOptions;
use super::header::{SOURCE, TARGET, WEIGHT, are_two_kinds, named, named_ends};
use super::table::{Row, Table, is_number};
use crate::Result;

/// These numbers, whole or not, may count seconds or a finer unit from 1970.
const UNIX_TIMES: Range<f64> = 1e8..1e19;
/// These, if whole, may be years, dates, or seconds from some other start.
const OTHER_TIMES: Range<f64> = 1e3..UNIX_TIMES.start;

pub(super) struct Columns<'a> {
    /// The source and the target.
    pub ends: [usize; 2],
    pub weight: Option<usize>,
    /// The columns that may be filled, in order, unless the caller has picked theirs.
    known: Option<Vec<usize>>,
    /// The first rows that look like headers. Joined files repeat them.
    headers: Vec<Row<'a>>,
}

impl<'a> Columns<'a> {
    /// From the first `edges`, of which there is at least one.
    pub fn find(
        header: Option<&Row<'a>>,
        edges: &[Row<'a>],
        options: &EdgeListOptions,
    ) -> Result<Self> {
        let top = header.unwrap_or(&edges[0]);
        let named = |names| header.and_then(|header| named(header, names));
        let weight = options.weight_column.unwrap_or(named(WEIGHT));
        let mut free: Vec<_> =
            top.filled_columns().filter(|&column| Some(column) != weight).collect();

        let ends = match (options.columns.or(header.and_then(named_ends)), &free[..]) {
            (Some(ends), _) => ends,
            (_, &[a, b, ..])
                if named(SOURCE).unwrap_or(a) == a
                    && named(TARGET).unwrap_or(b) == b
                    && (header.is_some() || b == a + 1) =>
            {
                [a, b]
            }
            _ => bail!(
                Format,
                "can't find a source and a target in {}; say more with `separator`, `columns` or \
                 `skip_lines`",
                top.quoted()
            ),
        };
        // A labelled column of text is no weight.
        let holds_text = |column| edges[0].cell(column).starts_with(char::is_alphabetic);
        free.retain(|column| !(ends.contains(column) || header.is_some() && holds_text(*column)));
        let mostly = |column, test: fn(f64) -> bool| {
            let passing = edges.iter().filter(|row| row.cell(column).parse().is_ok_and(test));
            2 * passing.count() >= edges.len()
        };
        let is_unix_time = |column| mostly(column, |x| UNIX_TIMES.contains(&x));
        let is_weight = |column| {
            let is_time = is_unix_time(column)
                || mostly(column, |x| x.fract() == 0. && OTHER_TIMES.contains(&x));
            // NetworkX's dict gives the weight its name.
            header.is_none() && column > ends[1] && (!is_time || top.text.contains("'weight'"))
        };
        let weight = match free[..] {
            _ if weight.is_some() || options.weight_column.is_some() => weight,
            [] => None,
            [only] if is_weight(only) => Some(only),
            // MovieLens, KONECT and SNAP put the time after the weight.
            [first, second] if is_weight(first) && is_unix_time(second) => Some(first),
            _ => bail!(
                Format,
                "can't tell whether column {}, counted from 0, is a weight or something else, such \
                 as a time, in {}; say which is the weight, or `None`, with `weight_column`",
                free.iter().take(8).map(usize::to_string).collect::<Vec<_>>().join(" or "),
                top.quoted()
            ),
        };
        // pandas and R give the column of row names no name.
        let row_names = header.map(|_| 0);
        let mut known = Vec::from_iter(top.filled_columns().chain(row_names).chain(ends));
        known.sort_unstable();
        let headers = header.into_iter().chain(edges).filter(|row| {
            options.header != Some(false) && named_ends(row).is_some_and(|named| named == ends)
        });
        let known = options.weight_column.is_none().then_some(known);
        Ok(Self { ends, weight, known, headers: headers.cloned().collect() })
    }

    /// Whether the file says that sources and targets are two kinds of node.
    pub fn are_bipartite(&self, table: &Table, header: Option<&Row>, first: &Row) -> Result<bool> {
        let comment = table.commented_header().filter(|row| row.cells.len() == first.cells.len());
        let header = header.or(comment.as_ref());
        match header.map(|header| (header, are_two_kinds(self.ends.map(|end| header.cell(end))))) {
            _ if table.is_marked_bipartite() => Ok(true),
            // Names of two kinds don't collide as numbers do.
            Some((header, None)) if self.ends.iter().all(|&end| is_number(first.cell(end))) => {
                bail!(
                    Format,
                    "{} may name two kinds of node, each with ids of its own; say with `bipartite`",
                    header.quoted()
                )
            }
            kinds => Ok(matches!(kinds, Some((_, Some(true))))),
        }
    }

    /// Fails unless `row` is an edge like the first.
    pub fn check(&self, row: &Row) -> Result<()> {
        let needed = [Some(self.ends[0]), Some(self.ends[1]), self.weight];
        for (name, column) in ["source", "target", "weight"].into_iter().zip(needed) {
            let is_there = column.is_none_or(|column| !row.cell(column).is_empty());
            ensure!(is_there, Format, "{} has no {name}", row.quoted());
        }
        let fits = |known: &Vec<_>| row.filled_columns().all(|it| known.binary_search(&it).is_ok());
        ensure!(
            self.known.as_ref().is_none_or(fits),
            Format,
            "{} has more cells than the first row; `weight_column` ignores the others",
            row.quoted()
        );
        let repeats = |header: &Row| self.ends.iter().all(|&end| header.cell(end) == row.cell(end));
        ensure!(
            !self.headers.iter().any(repeats),
            Format,
            "{} is a header among the edges; remove it, or pass it with `skip_lines`",
            row.quoted()
        );
        Ok(())
    }
}
