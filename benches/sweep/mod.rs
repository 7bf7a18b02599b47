//! Every family of dense ops and layers, and whole steps made of them, beside eager PyTorch.

mod ops;
mod steps;

use crate::case::Case;

pub fn cases() -> Vec<Case> {
    ops::cases().into_iter().chain(steps::cases()).collect()
}
