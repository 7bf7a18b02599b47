//! What a gradient check that passed has looked at.

use std::fmt;

/// The result of a gradient check that found nothing wrong.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub(super) checked: usize,
    pub(super) kinks: Vec<Kink>,
}

impl Report {
    /// How many of the inputs' stored numbers have a gradient that finite differences confirm.
    pub fn checked(&self) -> usize {
        self.checked
    }

    /// The others, at which the function has no derivative to compare with.
    pub fn kinks(&self) -> &[Kink] {
        &self.kinks
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let total = self.checked + self.kinks.len();
        write!(f, "the gradient is right at {} of {total} entries", self.checked)?;
        for kink in self.kinks.iter().take(SHOWN) {
            write!(f, "\n  {kink}")?;
        }
        match self.kinks.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more kinks"),
        }
    }
}

/// An entry of an input at which the function is not smooth, such as `relu` at 0, a tie in a
/// maximum, or a pattern that changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kink {
    pub(super) input: String,
    pub(super) coordinates: Vec<usize>,
    pub(super) reason: &'static str,
}

impl Kink {
    /// The input, such as `input 0` or `parameter head.weight`.
    pub fn input(&self) -> &str {
        &self.input
    }

    /// The entry's coordinates in the input.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }
}

impl fmt::Display for Kink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kink in {} at {:?}: {}", self.input, self.coordinates, self.reason)
    }
}
