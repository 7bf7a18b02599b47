//! Text as rows of cells, without blank lines and comments.

use csv::{ReaderBuilder, StringRecord};
use rushlight_dense::{bail, ensure, error};

use super::EdgeListOptions;
use crate::Result;
use crate::io::text::{self, quoted};

/// In the order of preference: the later ones are more likely to be part of a cell.
const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];

/// What a spreadsheet writes where a formula failed.
const FAILED_FORMULAS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

/// How many rows decide what the file is like. All later ones are checked against that.
const SAMPLE: usize = 200;

pub(super) struct Table<'a> {
    /// The lines that hold cells, and the number that each has in the file.
    body: String,
    numbers: Vec<usize>,
    separator: char,
    has_comments: bool,
    /// The comments, unless the caller said that they are.
    presumed_comments: Vec<(usize, &'a str)>,
}

pub(super) struct Row {
    pub line: usize,
    record: StringRecord,
}

impl<'a> Table<'a> {
    pub fn new(text: &'a str, options: &EdgeListOptions) -> Result<Self> {
        let has_comments = options.comments != Some(false);
        let (mut body, mut numbers, mut comments) = (String::new(), Vec::new(), Vec::new());
        for (number, line) in text::lines(text).skip(options.skip_lines) {
            let is_text = !line.contains('\0');
            ensure!(
                is_text,
                Format,
                "line {number}: holds zero bytes; save the file as UTF-8 text"
            );
            let is_filler = |c: char| c.is_whitespace() || c == '"' || SEPARATORS.contains(&c);
            let content = line.trim_start_matches(is_filler);
            if has_comments && is_comment(content) {
                comments.extend(options.comments.is_none().then_some((number, content)));
            } else if !content.is_empty() {
                body.extend([line, "\n"]);
                numbers.push(number);
            }
        }
        let separator = options.separator.unwrap_or_else(|| likeliest_separator(&body));
        ensure!(
            separator.is_ascii() && !matches!(separator, '"' | '\r' | '\n'),
            Argument,
            "the separator must be ASCII, and no quote or line end, got {separator:?}"
        );
        if separator == ' ' {
            body = body.replace(['\t', '\u{a0}'], " ");
        }
        Ok(Self { body, numbers, separator, has_comments, presumed_comments: comments })
    }

    pub fn sample(&self) -> Result<Vec<Row>> {
        self.rows().take(SAMPLE).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(self.separator as u8).has_headers(false).flexible(true);
        let records = reader.from_reader(self.body.as_bytes()).into_records();
        records.zip(&self.numbers).map(|(record, &line)| {
            let record = record.map_err(|cause| error!(Format, "line {line}: {cause}"))?;
            let is_one_line = !record.as_slice().contains('\n');
            ensure!(is_one_line, Format, "line {line}: a quote is not closed on its line");
            let cells =
                record.iter().map(bare).filter(|cell| self.separator != ' ' || !cell.is_empty());
            // NetworkX ends each line in `{}` for an edge without attributes.
            let is_remark = |cell: &str| cell == "{}" || self.has_comments && is_comment(cell);
            let cells =
                cells.enumerate().take_while(|&(column, cell)| column < 2 || !is_remark(cell));
            Ok(Row { line, record: cells.map(|(_, cell)| cell).collect() })
        })
    }

    /// Among names, a line like `#rust,#go` may be an edge.
    pub fn check_no_comment_is_an_edge(&self) -> Result<()> {
        let is_like_an_edge = |comment: &str| {
            comment[1..].starts_with(char::is_alphanumeric) && comment.contains(self.separator)
        };
        match self.presumed_comments.iter().find(|(_, comment)| is_like_an_edge(comment)) {
            Some((line, comment)) => bail!(
                Format,
                "line {line}: {} may be a comment or an edge; say which with `comments`",
                quoted(comment)
            ),
            None => Ok(()),
        }
    }
}

/// The separator that gives the most lines that start with two numbers, or else the first one that
/// most lines have.
fn likeliest_separator(body: &str) -> char {
    let lines: Vec<_> = body.lines().take(SAMPLE).collect();
    let score = |&separator: &char| {
        let starts = lines.iter().filter_map(|line| {
            let cells =
                line.split(|c: char| c == separator || separator == ' ' && c.is_whitespace());
            let mut cells = cells.map(bare).filter(|cell| !cell.is_empty());
            cells.next().zip(cells.next())
        });
        let numeric = starts.clone().filter(|&(a, b)| is_number(a) && is_number(b)).count();
        (2 * starts.count() >= lines.len(), numeric)
    };
    SEPARATORS.into_iter().rev().max_by_key(score).expect("there are separators")
}

/// A cell without padding, or the quotes that padding hid from the CSV reader.
fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell)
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

impl Row {
    /// The cell in a column; empty past the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or_default()
    }

    /// The cells that are not empty, each with its column.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.record.iter().enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    /// The row, for a message.
    pub fn quoted(&self) -> String {
        quoted(&self.record.iter().collect::<Vec<_>>().join(" "))
    }
}
