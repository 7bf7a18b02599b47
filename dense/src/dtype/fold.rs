//! The ways to combine many numbers into one.

/// What a fold computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Zero if there are no numbers.
    Sum,
    /// NaN wins. The lowest value if there are no numbers.
    Max,
    /// NaN wins. The highest value if there are no numbers.
    Min,
    /// One if there are no numbers.
    Product,
}
