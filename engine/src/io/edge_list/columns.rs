//! Finding where the edges start, and which column is which.

use rushlight_dense::{bail, ensure};

use super::EdgeListOptions;
use super::table::{Row, is_failed_formula, is_number};
use crate::Result;
use crate::io::within;

/// What headers call the columns: in lower case, with only letters and digits, and without the
/// words "node" and "id".
const SOURCE: &[&str] = &["source", "src", "from", "start", "origin", "user"];
const TARGET: &[&str] = &["target", "dst", "to", "end", "dest", "destination", "item"];
const WEIGHT: &[&str] =
    &["weight", "w", "value", "rating", "score", "count", "cost", "distance", "length"];

pub(super) struct Columns {
    /// How many rows are titles or the header.
    pub first_row: usize,
    /// The source and the target.
    pub ends: [usize; 2],
    pub weight: Option<usize>,
    /// The columns that may be filled, unless the caller has picked theirs.
    known: Option<Vec<usize>>,
}

impl Columns {
    /// From the first rows, of which there is at least one.
    pub fn find(rows: &[Row], options: &EdgeListOptions) -> Result<Self> {
        let (first_row, header) = find_start(rows, options.header)?;
        let Some(first) = rows.get(first_row) else { bail!(Format, "holds no edges") };
        let columns = Self::assign(first_row, first, header, options);
        within(format_args!("line {}", header.unwrap_or(first).line), columns)
    }

    fn assign(
        first_row: usize,
        first: &Row,
        header: Option<&Row>,
        options: &EdgeListOptions,
    ) -> Result<Self> {
        let top = header.unwrap_or(first);
        let named = |names| header.and_then(|header| column_named(header, names));
        let weight = options.weight_column.unwrap_or(named(WEIGHT));
        let mut free: Vec<_> =
            filled_columns(top).filter(|&column| Some(column) != weight).collect();

        let ends = match (options.columns, named(SOURCE), named(TARGET), &free[..]) {
            (Some(ends), ..) => ends,
            (_, Some(source), Some(target), _) => [source, target],
            (_, source, target, &[a, b, ..])
                if source.unwrap_or(a) == a
                    && target.unwrap_or(b) == b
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
        let holds_text = |column| first.cell(column).starts_with(char::is_alphabetic);
        free.retain(|column| !(ends.contains(column) || header.is_some() && holds_text(*column)));
        let weight = match free[..] {
            _ if weight.is_some() || options.weight_column.is_some() => weight,
            [] => None,
            [only] if header.is_none() && only > ends[1] => Some(only),
            _ => bail!(
                Format,
                "can't tell whether a column of {free:?}, counted from 0, holds weights in {}; say \
                 which, or `None`, with `weight_column`",
                top.quoted()
            ),
        };
        // pandas gives its index column no name.
        let unnamed_index = header.map(|_| 0);
        let known = filled_columns(top).chain(unnamed_index).chain(ends).chain(weight).collect();
        Ok(Self {
            first_row,
            ends,
            weight,
            known: options.weight_column.is_none().then_some(known),
        })
    }

    /// Fails unless `row` is an edge like the first.
    pub fn check(&self, row: &Row) -> Result<()> {
        let needed = [Some(self.ends[0]), Some(self.ends[1]), self.weight];
        for (name, column) in ["source", "target", "weight"].into_iter().zip(needed) {
            let is_there = column.is_none_or(|column| !row.cell(column).is_empty());
            ensure!(is_there, Format, "{} has no {name}", row.quoted());
        }
        let fits = |known: &Vec<_>| filled_columns(row).all(|column| known.contains(&column));
        ensure!(
            self.known.as_ref().is_none_or(fits),
            Format,
            "{} has more cells than the first row; `weight_column` ignores the others",
            row.quoted()
        );
        let [source, target] = self.ends.map(|column| row.cell(column));
        ensure!(
            self.known.is_none() || !(is_named(source, SOURCE) && is_named(target, TARGET)),
            Format,
            "{} is a header among the edges; remove it, or pass it with `skip_lines`",
            row.quoted()
        );
        Ok(())
    }
}

/// The position of the first edge among `rows`, and the header.
fn find_start(rows: &[Row], has_header: Option<bool>) -> Result<(usize, Option<&Row>)> {
    if has_header == Some(false) {
        return Ok((0, None));
    }
    let width = |row: &Row| row.filled().count();
    let last = &rows[rows.len() - 1];
    let is_like_last = |row: &Row| filled_columns(row).eq(filled_columns(last));
    // Among names, any row of two cells could be an edge. Among numbers, a row of words can't.
    let has_numbers = last.filled().take(2).all(|(_, cell)| is_number(cell));
    let is_title = |row: &Row| {
        let numbers = row.filled().filter(|(_, cell)| is_number(cell)).count();
        let is_prose = has_numbers && numbers < 2 && !is_like_last(row) && !names_both_ends(row);
        let starts_with_a_word = row.filled().take(1).all(|(_, cell)| !is_number(cell));
        starts_with_a_word && (width(row) <= 1 || is_prose) && !std::ptr::eq(row, last)
    };
    let at = rows.iter().take_while(|row| is_title(row)).count();
    // Words over only some columns are still a header if pandas left out the first.
    if let Some(row) = rows[..at].last().filter(|row| filled_columns(row).eq(1..width(last))) {
        return Ok((at, Some(row)));
    }
    let is_header = match has_header {
        Some(given) => given,
        None => is_header(&rows[at], &rows[at + 1..])?,
    };
    Ok((at + usize::from(is_header), is_header.then_some(&rows[at])))
}

fn is_header(row: &Row, below: &[Row]) -> Result<bool> {
    if row.filled().any(|(_, cell)| is_number(cell) || is_failed_formula(cell)) {
        return Ok(false);
    }
    let has_digit = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let is_over_numbers = |(column, cell): (usize, &str)| {
        !has_digit(cell)
            && !below.is_empty()
            && below.iter().take(3).all(|row| has_digit(row.cell(column)))
    };
    let ids = || row.filled().take(2).map(|(_, id)| id);
    let recurs = below.iter().flat_map(Row::filled).any(|(_, cell)| ids().any(|id| id == cell));
    if names_both_ends(row) || !recurs && row.filled().any(is_over_numbers) {
        return Ok(true);
    }
    ensure!(
        recurs || ids().count() < 2,
        Format,
        "line {}: {} may be a header or an edge; say which with `header`",
        row.line,
        row.quoted()
    );
    Ok(false)
}

fn filled_columns(row: &Row) -> impl Iterator<Item = usize> {
    row.filled().map(|(column, _)| column)
}

fn names_both_ends(row: &Row) -> bool {
    column_named(row, SOURCE).and(column_named(row, TARGET)).is_some()
}

fn column_named(header: &Row, names: &[&str]) -> Option<usize> {
    header.filled().find(|(_, cell)| is_named(cell, names)).map(|(column, _)| column)
}

fn is_named(cell: &str, names: &[&str]) -> bool {
    cell.starts_with(char::is_alphabetic) && {
        let name =
            cell.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "").replace("node", "");
        names.contains(&name.trim_end_matches("id"))
    }
}
