//! Text as rows of cells, without blank lines and comments.

use std::borrow::Cow;

use rushlight_dense::memory::try_reserve;
use rushlight_dense::{bail, ensure};

use super::EdgeListOptions;
use crate::Result;
use crate::io::text::{self, quoted};
use crate::io::within;

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Char(char),
    Spaces,
    /// As in MovieLens.
    DoubleColon,
}

/// In the order of preference: the later ones are more likely to be part of a cell.
const SEPARATORS: [Separator; 6] = {
    use Separator::*;
    [Char('\t'), Char(';'), Char(','), Char('|'), Spaces, DoubleColon]
};

/// What a spreadsheet writes where a formula failed.
const FAILED_FORMULAS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// How many rows decide what the file is like. All later ones are checked against that.
const SAMPLE: usize = 200;

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    text: &'a str,
    skip_lines: usize,
    separator: Separator,
    has_comments: bool,
}

#[derive(Clone, Default)]
pub(super) struct Row<'a> {
    pub line: usize,
    pub text: &'a str,
    pub cells: Vec<Cow<'a, str>>,
}

impl<'a> Table<'a> {
    pub fn new(text: &'a str, options: &EdgeListOptions) -> Result<Self> {
        let (skip_lines, has_comments) = (options.skip_lines, options.comments != Some(false));
        let with = |separator| Self { text, skip_lines, separator, has_comments };
        Ok(match options.separator {
            None => SEPARATORS.map(with).into_iter().rev().max_by_key(Self::score).expect("six"),
            Some(' ') => with(Separator::Spaces),
            Some(mark) if mark.is_ascii() && !matches!(mark, '"' | '\r' | '\n') => {
                with(Separator::Char(mark))
            }
            Some(mark) => {
                bail!(
                    Argument,
                    "the separator must be ASCII, and no quote or line end, got {mark:?}"
                )
            }
        })
    }

    /// Whether the separator splits most lines, and how many then start with two numbers.
    fn score(&self) -> (bool, usize) {
        let (mut row, mut lead, mut numeric) = (Row::default(), 0, 0);
        for (number, text) in self.lines().take(SAMPLE) {
            let line = (number, cut_attributes(text).0);
            let is_split = self.split(line, &mut row).is_ok() && row.filled().count() > 1;
            lead += if is_split { 1 } else { -1 };
            numeric += usize::from(is_split && row.starts_with_numbers());
        }
        (lead >= 0, numeric)
    }

    /// Whether the file is MovieLens's, or says as KONECT's do that it has two kinds of node.
    pub fn is_marked_bipartite(&self) -> bool {
        let is_mark = |comment: &str| comment.split_whitespace().take(2).eq(["%", "bip"]);
        self.separator == Separator::DoubleColon || self.comments().take(1).any(|c| is_mark(c.1))
    }

    /// The comment before the first row, where `numpy.savetxt` puts a header.
    pub fn commented_header(&self) -> Option<Row<'a>> {
        let (first, mut row) = (self.lines().next()?.0, Row::default());
        let above = text::lines(self.text).take(first - 1).last()?.1;
        self.split((first - 1, above.strip_prefix(['#', '%'])?), &mut row).ok().map(|()| row)
    }

    /// The lines that hold cells, with their numbers.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &'a str)> {
        text::lines(self.text).skip(self.skip_lines).filter(|(_, line)| {
            let content = content(line);
            !(content.is_empty() || self.has_comments && is_comment(content))
        })
    }

    fn comments(&self) -> impl Iterator<Item = (usize, &'a str)> {
        let lines = text::lines(self.text).map(|(number, line)| (number, content(line)));
        lines.skip(self.skip_lines).filter(|(_, line)| is_comment(line))
    }

    pub fn sample(&self) -> Result<Vec<Row<'a>>> {
        let split = |line: (usize, &'a str)| {
            let mut row = Row::default();
            within(format_args!("line {}", line.0), self.split(line, &mut row)).map(|()| row)
        };
        self.lines().take(SAMPLE).map(split).collect()
    }

    /// Makes `row` the cells of a line. They borrow from the text, so a long file allocates nothing.
    pub fn split(&self, (line, text): (usize, &'a str), row: &mut Row<'a>) -> Result<()> {
        (row.line, row.text) = (line, text);
        row.cells.clear();
        let (cells, attributes) = cut_attributes(text);
        let is_padding = |c: char| c.is_whitespace() && Separator::Char(c) != self.separator;
        let mut rest = Some(cells.trim_end_matches(is_padding));
        while let Some(start) = rest.map(|rest| rest.trim_start_matches(is_padding)) {
            let quoted_len = quoted_len(start)?;
            let end = match self.separator {
                Separator::Char(mark) => start[quoted_len..].find([mark]).map(|at| (at, 1)),
                Separator::Spaces => {
                    start[quoted_len..].find(char::is_whitespace).map(|at| (at, 0))
                }
                Separator::DoubleColon => start[quoted_len..].find("::").map(|at| (at, 2)),
            };
            rest = end.map(|(at, len)| &start[quoted_len + at + len..]);
            let cell = unquoted(end.map_or(start, |(at, _)| start[..quoted_len + at].trim_end()));
            if self.has_comments && row.cells.len() >= 2 && is_comment(&cell) {
                break;
            }
            try_reserve(&mut row.cells, 1)?;
            row.cells.push(cell);
        }
        row.cells.extend(attributes.map(Cow::from));
        Ok(())
    }

    /// Among names, a line like `#rust,#go` may be an edge.
    pub fn check_no_comment_is_an_edge(&self) -> Result<()> {
        let mut row = Row::default();
        for (line, comment) in self.comments() {
            let is_like_an_edge = comment[1..].starts_with(char::is_alphanumeric)
                && (self.split((line, comment), &mut row).is_err() || row.cells.len() > 1);
            ensure!(
                !is_like_an_edge,
                Format,
                "line {line}: {} may be a comment or an edge; say which with `comments`",
                quoted(comment)
            );
        }
        Ok(())
    }
}

/// A line without what a spreadsheet writes for empty cells at its start.
fn content(line: &str) -> &str {
    line.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '"' | ';' | ',' | '|'))
}

/// A line without the dict that NetworkX ends it in, and the weight in that. A dict that has other
/// keys only is given whole, as they may hold the weight under another name.
fn cut_attributes(line: &str) -> (&str, Option<&str>) {
    let Some((cells, dict)) = line.trim_end().strip_suffix('}').and_then(|it| it.split_once('{'))
    else {
        return (line, None);
    };
    let weight = dict.split_once("'weight': ").and_then(|(_, rest)| rest.split([',', ')']).next());
    let cells = cells.trim_end_matches([',', ';', '\t', '|', ' ']);
    match weight {
        // NumPy's numbers print like `np.float64(0.5)`.
        Some(weight) => (cells, weight.rsplit('(').next()),
        None if dict.is_empty() => (cells, None),
        None if dict.starts_with('\'') => (cells, Some(dict)),
        None => (line, None),
    }
}

/// The length of the part in quotes that `text` starts with, in which `""` stands for a quote.
fn quoted_len(text: &str) -> Result<usize> {
    let mut len = 0;
    while let Some(inside) = text[len..].strip_prefix('"') {
        let Some(close) = inside.find('"') else {
            bail!(Format, "a quote is not closed on its line")
        };
        len += close + 2;
    }
    Ok(len)
}

fn unquoted(cell: &str) -> Cow<'_, str> {
    match cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('"') => inside.trim().replace("\"\"", "\"").into(),
        Some(inside) => inside.trim().into(),
        None => cell.into(),
    }
}

fn is_comment(text: &str) -> bool {
    text.starts_with(['#', '%']) && !is_failed_formula(text)
}

pub(super) fn is_failed_formula(text: &str) -> bool {
    text.starts_with('#') && FAILED_FORMULAS.iter().any(|mark| text.starts_with(mark))
}

pub(super) fn is_number(cell: &str) -> bool {
    cell.parse().is_ok_and(f64::is_finite)
}

impl Row<'_> {
    /// The cell in a column; empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    /// The cells that are not empty, each with its column.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(|cell| &**cell).enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    pub fn filled_columns(&self) -> impl Iterator<Item = usize> {
        self.filled().map(|(column, _)| column)
    }

    pub fn starts_with_numbers(&self) -> bool {
        self.filled().take(2).all(|(_, cell)| is_number(cell))
    }

    /// The row, for a message.
    pub fn quoted(&self) -> String {
        quoted(self.text.trim())
    }
}
