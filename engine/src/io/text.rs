//! Lines and numbers in text files.

use rushlight_dense::bail;

use crate::Result;

/// No shorter line is refused. Readers copy parts of a line without checking for memory.
const LONG_LINE: usize = 1 << 20;

/// The text in a file.
pub(super) fn decode(file: &[u8]) -> Result<&str> {
    let text = str::from_utf8(file)
        .or_else(|fault| str::from_utf8(&file[..fault.valid_up_to()]))
        .expect("the text before the fault is valid");
    let line_at = |at| lines(&text[..text.floor_char_boundary(at)]).count();
    // UTF-16 without a byte order mark can pass for UTF-8, but for its zeros.
    if let Some(at) = text.find('\0').or((text.len() < file.len()).then_some(text.len())) {
        bail!(Format, "line {}: is not UTF-8 text; save the file as UTF-8", line_at(at));
    }
    match file.chunks_exact(LONG_LINE).position(|part| !part.iter().copied().any(ends_line)) {
        Some(part) => bail!(Format, "line {}: is longer than 1 MiB", line_at(part * LONG_LINE)),
        None => Ok(text),
    }
}

/// The lines of `text` with their numbers, whichever system ended them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = Some(text);
    let lines = std::iter::from_fn(move || {
        let text = rest?;
        let (line, end) = text.split_at(text.bytes().position(ends_line).unwrap_or(text.len()));
        // Python's `csv` doubles the carriage return on Windows.
        rest = end.strip_prefix("\r\n").or(end.strip_prefix("\r\r\n")).or(end.get(1..));
        // Joined files have a byte order mark in the middle too, and DOS tools end theirs in Ctrl-Z.
        Some(line.trim_matches(['\u{feff}', '\x1a']))
    });
    (1..).zip(lines)
}

fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The start of a user's text, quoted for a message.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// An integer, also if it is spelled like `3.0` or `3e0`, as `numpy.savetxt` does.
pub(super) fn whole_number(field: &str) -> Option<i64> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    field.parse().ok().or_else(|| {
        let number: f64 = field.parse().ok()?;
        (number.fract() == 0. && number.abs() < EXACT).then_some(number as i64)
    })
}

/// A float, also with Fortran's `D` for the exponent or a typesetter's minus sign.
pub(super) fn real_number(field: &str) -> Result<f64> {
    let respelled = |_| field.replace(['D', 'd'], "e").replace('\u{2212}', "-").parse();
    match field.parse::<f64>().or_else(respelled) {
        Ok(number) if number.is_infinite() && field.contains(|c: char| c.is_ascii_digit()) => {
            bail!(Format, "{} is too large for f64", quoted(field))
        }
        Ok(number) => Ok(number),
        Err(_) => bail!(Format, "{} is not a number", quoted(field)),
    }
}
