//! Factorisations of sparse and dense `f64` matrices.
//!
//! This crate is internal: depend on `rushlight`, whose API is the only one that is promised.
//!
//! faer's generic code is compiled where it is used, and slowly. So it is used here alone, behind
//! plain functions, in a crate that no change to the others rebuilds. It always runs on one thread,
//! as its parallel code cuts sums by the number of threads.

mod blocks;
mod condition;
pub mod dense;
mod factors;
mod incomplete;
mod matrix;
mod qr;
mod supernodal;
mod vector;

pub use factors::{Analysis, Factors};
use faer::dyn_stack::{MemBuffer, StackReq};
pub use incomplete::Incomplete;
pub use matrix::{Matrix, Structure};
pub use qr::{Qr, QrAnalysis};
pub use supernodal::Supernodal;

/// Why a matrix has no factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It is singular, or so nearly that rounding its entries could make it so.
    Singular,
    /// Cholesky's method met a pivot that is not positive.
    Indefinite,
    /// It differs from its transpose by more than rounding explains.
    NotSymmetric,
    /// Its columns are dependent, but for rounding.
    RankDeficient,
    /// It holds a NaN or an infinity.
    NotFinite,
    /// The iteration for its eigenvalues or singular values did not end.
    NotConverged,
    /// The factors don't fit in memory.
    OutOfMemory,
}

type Result<T, E = Failure> = std::result::Result<T, E>;

/// `vec![value; len]`, if the memory can be had.
fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(out_of_memory)?;
    values.resize(len, value);
    Ok(values)
}

/// The items as a `Vec`, if the memory can be had.
fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(items.len()).map_err(out_of_memory)?;
    values.extend(items);
    Ok(values)
}

fn scratch(need: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(need).map_err(out_of_memory)
}

fn out_of_memory<Cause>(_: Cause) -> Failure {
    Failure::OutOfMemory
}

fn largest(values: &[f64]) -> f64 {
    // Magnitudes are ordered as their bits are, and a NaN comes last.
    f64::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}
