//! Finding where the edges start, and what a header says about the columns.

use std::collections::HashSet;

use rushlight_dense::ensure;

use super::EdgeListOptions;
use super::table::{Row, is_failed_formula, is_number};
use crate::Result;
use crate::io::text::whole_number;

/// What headers call the columns, as [`plain`] spells them and without an "id" at the end.
pub(super) const SOURCE: &[&str] = &["source", "src", "from", "start", "origin"];
pub(super) const TARGET: &[&str] = &["target", "dst", "to", "end", "dest", "destination"];
const USER: &[&str] = &["user", "customer"];
const ITEM: &[&str] = &["item", "movie", "product"];
pub(super) const WEIGHT: &[&str] =
    &["weight", "w", "value", "rating", "score", "count", "cost", "distance", "length"];

/// The position of the first edge among `rows`, and the header.
pub(super) fn find_start<'a>(
    rows: &[Row<'a>],
    options: &EdgeListOptions,
) -> Result<(usize, Option<Row<'a>>)> {
    if options.header == Some(false) {
        return Ok((0, None));
    }
    let width = |row: &Row| row.filled().count();
    let last = &rows[rows.len() - 1];
    let is_title = |row: &Row| {
        let numbers = row.filled().filter(|(_, cell)| is_number(cell)).count();
        let is_like_last = row.filled_columns().eq(last.filled_columns());
        // Among names, any row of two cells could be an edge. Among numbers, a row of words can't.
        let is_prose =
            last.starts_with_numbers() && numbers < 2 && !is_like_last && named_ends(row).is_none();
        let starts_with_a_word = row.filled().take(1).all(|(_, cell)| !is_number(cell));
        starts_with_a_word && (width(row) <= 1 || is_prose) && row.line != last.line
    };
    let at = rows.iter().take_while(|row| is_title(row)).count();
    for at in at.saturating_sub(1)..=at {
        if has_row_names(&rows[at], &rows[at + 1..], options)? {
            let mut header = rows[at].clone();
            header.cells.insert(0, "".into());
            return Ok((at + 1, Some(header)));
        }
    }
    // Words over only some columns are still a header if pandas left out the first.
    if let Some(row) = rows[..at].last().filter(|row| row.filled_columns().eq(1..width(last))) {
        return Ok((at, Some(row.clone())));
    }
    let is_header = options.header.map_or_else(|| is_header(&rows[at], &rows[at + 1..]), Ok)?;
    Ok((at + usize::from(is_header), is_header.then(|| rows[at].clone())))
}

/// R starts each row with a name of its own, and leaves that column out of the header.
fn has_row_names(header: &Row, below: &[Row], options: &EdgeListOptions) -> Result<bool> {
    let (mut seen, names) = (HashSet::new(), header.cells.len());
    let is_quoted = |row: &Row| row.text.starts_with('"');
    let fits = |row: &Row| {
        row.cells.len() == names + 1
            && (is_number(row.cell(0)) || is_quoted(row) && named_ends(row).is_none())
            && (!is_number(row.cell(2)) || whole_number(row.cell(2)).is_some())
    };
    let is_possible = names >= 2
        && header.filled().filter(|(_, cell)| !is_number(cell)).count() == names
        && !below.is_empty()
        && below.iter().all(|row| fits(row) && seen.insert(row.cell(0)));
    if let Some(ends) = options.columns {
        return Ok(is_possible && !ends.contains(&0));
    }
    ensure!(
        !is_possible || is_quoted(header) && is_quoted(&below[0]),
        Format,
        "line {}: {} has one cell fewer than the rows, so they may start with R's row names; say \
         where the source and the target are with `columns`, or pass a title with `skip_lines`",
        header.line,
        header.quoted()
    );
    Ok(is_possible)
}

fn is_header(row: &Row, below: &[Row]) -> Result<bool> {
    let ids = || row.filled().take(2).map(|(_, id)| id);
    let is_value = |(_, cell)| is_number(cell) || is_failed_formula(cell);
    if row.filled().any(is_value) || ids().all(is_hash) {
        return Ok(false);
    }
    let is_over_numbers =
        |column| !below.is_empty() && below.iter().take(3).all(|row| is_number(row.cell(column)));
    let recurs = below.iter().flat_map(Row::filled).any(|(_, cell)| ids().any(|id| id == cell));
    if named_ends(row).is_some() || !recurs && row.filled_columns().any(is_over_numbers) {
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

/// Whether `id` is hexadecimal, as digests and UUIDs are, and too long to be a column's name.
fn is_hash(id: &str) -> bool {
    id.len() >= 6 && id.trim_start_matches("0x").chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Whether columns of these names hold two kinds of node, or `None` if they may, as `author_id` and
/// `paper_id` do but `user_id` and `friend_id` don't.
pub(super) fn are_two_kinds(names: [&str; 2]) -> Option<bool> {
    let pairs = [names, [names[1], names[0]]];
    if pairs.iter().any(|[a, b]| is_named(a, USER) && is_named(b, ITEM)) {
        return Some(true);
    }
    let starts = |name, words: &[&str]| words.iter().any(|word| plain(name).starts_with(word));
    let [a, b] = names.map(|name| plain(name).replace(char::is_numeric, ""));
    let are_roles = a == b || pairs.iter().any(|[a, b]| starts(a, SOURCE) && starts(b, TARGET));
    let is_kind =
        |name| plain(name).ends_with("id") || is_named(name, USER) || is_named(name, ITEM);
    (are_roles || !names.into_iter().any(is_kind)).then_some(false)
}

/// The columns of the source and the target, if `row` names both.
pub(super) fn named_ends(row: &Row) -> Option<[usize; 2]> {
    let both = |[source, target]: [_; 2]| Some([named(row, source)?, named(row, target)?]);
    both([SOURCE, TARGET]).or_else(|| both([USER, ITEM]))
}

/// The first column that `header` gives one of these names.
pub(super) fn named(header: &Row, names: &[&str]) -> Option<usize> {
    header.filled().find(|(_, cell)| is_named(cell, names)).map(|(column, _)| column)
}

fn is_named(cell: &str, names: &[&str]) -> bool {
    cell.starts_with(char::is_alphabetic) && names.contains(&plain(cell).trim_end_matches("id"))
}

/// A name in lower case, with only letters and digits, and without the word "node".
fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "").replace("node", "")
}
