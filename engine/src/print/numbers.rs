//! Writes the numbers of one array in one style and width.

use super::PrintOptions;

/// The text of each shown element, and the width of a column.
pub(super) struct Cells {
    pub(super) texts: Vec<String>,
    pub(super) width: usize,
}

impl Cells {
    pub(super) fn of_integers(values: impl Iterator<Item = impl ToString>) -> Self {
        let texts: Vec<_> = values.map(|value| value.to_string()).collect();
        Self { width: texts.iter().map(String::len).max().unwrap_or(1), texts }
    }

    /// Only numbers that are finite and not zero decide the style and the width.
    pub(super) fn of_floats(values: &[f64], options: &PrintOptions) -> Self {
        let counts = |value: &f64| value.is_finite() && *value != 0.;
        let sizes = || values.iter().copied().filter(counts).map(f64::abs);
        let (smallest, largest) =
            (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0., f64::max));
        let is_wide = largest / smallest > 1e3 || largest > 1e8 || smallest < 1e-4;
        let scientific = largest > 0. && options.sci_mode.unwrap_or(is_wide);
        let whole = sizes().all(|size| size.fract() == 0.);

        let precision = options.precision;
        let write = |value: &f64| match *value {
            _ if value.is_nan() => "nan".into(),
            _ if value.is_infinite() => value.to_string(),
            _ if scientific => with_exponent(*value, precision),
            _ if whole => format!("{value:.0}."),
            _ => format!("{value:.precision$}"),
        };
        let texts: Vec<String> = values.iter().map(write).collect();
        let widths = values
            .iter()
            .zip(&texts)
            .filter(|(value, _)| counts(value))
            .map(|(_, text)| text.len());
        Self { width: widths.max().unwrap_or(1), texts }
    }
}

/// Scientific notation as C writes it: the exponent has a sign and at least two digits.
fn with_exponent(value: f64, precision: usize) -> String {
    let text = format!("{value:.precision$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}
