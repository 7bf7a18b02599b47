//! Lines and numbers in text files.

use rushlight_dense::bail;

use crate::Result;

/// The lines of `text` with their numbers, whichever system ended them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Joined files have a byte order mark in the middle too, and DOS tools end theirs in Ctrl-Z.
    (1..).zip(lines.map(|line| line.trim_matches(['\u{feff}', '\x1a'])))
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
