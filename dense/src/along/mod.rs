//! CPU kernels that read or find positions along a dimension of a dense array.

mod count;
mod places;

pub use places::{Places, ScatterOp};

/// Evaluates `$body` with `$list` as the slice of the contiguous `I32` or `I64` array.
macro_rules! with_ints {
    ($array:expr, $list:ident => $body:expr) => {
        match $crate::Ints::of($array) {
            $crate::Ints::Narrow($list) => $body,
            $crate::Ints::Wide($list) => $body,
        }
    };
}
use with_ints;
